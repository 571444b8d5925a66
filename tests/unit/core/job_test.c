#include "core/base/job.h"

#include <criterion/criterion.h>

struct countdown {
    struct job job;
    uint64_t left, slices;
};

static struct loop loop;

static void set_up(void)
{
    loop_init(&loop);
}

static void tear_down(void)
{
    loop_free(&loop);
}

TestSuite(job, .init = set_up, .fini = tear_down);

static enum job_status step(struct job *job)
{
    return --CONTAINER_OF(job, struct countdown, job)->left ? JOB_AGAIN : JOB_WAIT;
}

static void end_slice(struct job *job)
{
    CONTAINER_OF(job, struct countdown, job)->slices++;
}

static void start(struct countdown *countdown, uint64_t steps)
{
    static const struct job_type type = {step, 1, end_slice};
    *countdown = (struct countdown){job_of(&loop, &type), steps, 0};
    job_wake(&countdown->job);
}

Test(job, a_short_one_ends_in_its_first_turn)
{
    struct countdown countdown;
    start(&countdown, 10);
    loop_run(&loop);
    cr_assert_eq(countdown.left, 0);
    cr_assert_eq(countdown.slices, 1);
    cr_assert_eq(loop_idle_time(&loop), UINT64_MAX);
}

Test(job, those_that_continue_share_one_budget_equally)
{
    struct countdown all[8];
    for (size_t i = 0; i < LENGTH(all); i++)
        start(&all[i], 100 * LOOP_BUDGET);
    loop_run(&loop);
    uint64_t before = all[0].left;
    loop_run(&loop);
    for (size_t i = 0; i < LENGTH(all); i++) {
        cr_assert_eq(before - all[i].left, LOOP_BUDGET / LENGTH(all));
        task_cancel(&all[i].job.task);
    }
}
