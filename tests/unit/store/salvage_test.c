/* What a node that stands alone is left with after a salvage. */
#include "server/data_check.h"
#include "store/internal.h"
#include "support/fixture.h"

NODE_SUITE(salvage);

/* Returns the report. */
static const char *salvage(void)
{
    struct data_check check = {.salvages = true};
    struct error err;
    cr_assert(data_check_run(&check, &node.disk->disk, &err), "%s", err.text);
    cr_assert(check.found_damage);
    buffer_add_u8(&check.report, 0);
    return (const char *)literal_keep(&check.report).data;
}

static const char *current_journal(void)
{
    return node_checkpoints(&node) % 2 ? "journal.1" : "journal.0";
}

/* If it kept that topology, the salvage would succeed and the start would still be refused. */
Test(salvage, a_topology_that_names_another_node_is_set_aside)
{
    fixture_declare("q", QUEUE_CLASSIC);
    node_by_id(node.broker, nodes_own_id(node.broker))->id ^= UINT64_C(1) << 40;
    node_pass_time(&node, QUIET_TIME);
    const char *journal = current_journal();
    node_crash(&node, SIM_KILL);
    sim_disk_flip_bit(node.disk, journal, JOURNAL_BLOCK);

    const char *report = salvage();
    node_start(&node);
    assert_contains(report, "the topology: all of it is lost");
    cr_assert_null(node_queue(&node, "q"));
}

/* Each is written straight to a segment, and three fill one. */
enum { SIZE = 30 * 1024, COUNT = 9 };

TEST_ON_EVERY_TYPE(salvage, a_segment_that_is_listed_twice_is_kept_once)
{
    fixture_declare("q", type);
    traffic_fill(&node, "q", (struct range){0, COUNT}, SIZE);
    fixture_list_segment_twice("q");
    fixture_declare("other", type);
    node_crash(&node, SIM_POWER_CUT);

    assert_contains(salvage(), ".seg twice");
    node_start(&node);
    cr_assert_str_eq(fixture_numbers("q"), "0-8");
    cr_assert_eq(sim_disk_count(node.disk, "damaged/*.seg*"), 1);
}

static void expect_stream(const char *numbers, uint64_t count)
{
    cr_assert_str_eq(fixture_numbers("s"), numbers);
    cr_assert_eq(queue_count(node_queue(&node, "s")).ready, count);
}

static void lose_from_stream(uint64_t number)
{
    fixture_declare("s", QUEUE_STREAM);
    traffic_fill(&node, "s", (struct range){0, COUNT}, SIZE);
    struct sim_path path = fixture_segment("s", number / 3);
    node_stop(&node);
    sim_disk_flip_bit(node.disk, path.text, (uint64_t)sim_disk_search(node.disk, path.text, numbered_mark(number)));
    assert_contains(salvage(), "1 message(s) are lost");
    node_start(&node);
}

Test(salvage, a_stream_does_not_count_a_message_lost_from_its_start)
{
    lose_from_stream(0);
    expect_stream("1-8", COUNT - 1);
}

Test(salvage, a_stream_does_not_count_a_message_lost_from_its_middle)
{
    lose_from_stream(4);
    expect_stream("0-3 5-8", COUNT - 1);
}

Test(salvage, a_stream_does_not_count_a_message_lost_from_its_end)
{
    lose_from_stream(COUNT - 1);
    expect_stream("0-7", COUNT - 1);
    traffic_fill(&node, "s", (struct range){COUNT, COUNT + 1}, 100);
    node_restart(&node, RESTART_POWER_CUT);
    expect_stream("0-7 9", COUNT);
}

Test(salvage, a_stream_does_not_count_a_message_lost_from_the_journal)
{
    fixture_declare("s", QUEUE_STREAM);
    for (uint64_t number = 0; number < COUNT; number++)
        traffic_fill(&node, "s", (struct range){number, number + 1}, 100);
    const char *journal = current_journal();
    node_crash(&node, SIM_KILL);
    sim_disk_flip_bit(node.disk, journal, (uint64_t)sim_disk_search(node.disk, journal, numbered_mark(4)));
    salvage();
    node_start(&node);
    expect_stream("0-3 5-8", COUNT - 1);
}

/* Its snapshot takes another way into the journal than a small one. */
Test(salvage, a_large_topology_is_kept_whole)
{
    enum { QUEUES = 3000 };
    for (unsigned i = 0; i < QUEUES; i++) {
        char *name = xformat("%0200u", i);
        fixture_declare(name, QUEUE_CLASSIC);
        free(name);
    }
    lose_from_stream(4);
    cr_assert_eq(node.broker->queues.count, QUEUES + 1);
}
