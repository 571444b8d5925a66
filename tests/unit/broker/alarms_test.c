#include "broker/stats/alarms.h"

#include <criterion/criterion.h>

#include "core/base/logger.h"

enum { LIMIT = 1000 };

static struct loop loop;
static struct mesh mesh;
static struct alarms alarms;
static uint64_t in_use, freed, releases; /* What is freed stays resident until it is released. */

static struct resource_usage probe(void *context)
{
    return (struct resource_usage){.memory_used = in_use + freed, .disk_free = UINT64_MAX};
}

static void release(void)
{
    freed = 0;
    releases++;
}

static void set_up(void)
{
    logger_set_level(LOGGER_NONE);
    loop_init(&loop);
    mesh_init(&mesh, &loop, &(struct node_identity){.id = 1}, NULL);
    alarms_init(&alarms, &mesh,
                &(struct alarm_options){.memory_high.bytes = LIMIT, .probe = probe, .release_memory = release});
}

static void tear_down(void)
{
    alarms_close(&alarms);
    mesh_free(&mesh);
    loop_free(&loop);
}

TestSuite(alarms, .init = set_up, .fini = tear_down);

static void pass_a_second(void)
{
    loop.now += 1000;
    loop_run(&loop);
}

Test(alarms, the_memory_alarm_clears_once_its_cause_is_freed)
{
    in_use = 2 * LIMIT;
    pass_a_second();
    cr_assert_eq(alarms.raised, ALARM_MEMORY);
    freed = in_use;
    in_use = 0;
    pass_a_second();
    cr_assert_eq(alarms.raised, 0);
}

Test(alarms, freed_memory_raises_no_alarm)
{
    freed = 2 * LIMIT;
    pass_a_second();
    cr_assert(alarms.raised == 0 && alarms.usage.memory_used == 0);
}

Test(alarms, memory_is_released_only_above_the_limit_and_once_a_second)
{
    in_use = LIMIT;
    pass_a_second();
    cr_assert_eq(releases, 0);
    in_use++;
    alarms_check(&alarms);
    alarms_check(&alarms);
    cr_assert_eq(releases, 1);
}
