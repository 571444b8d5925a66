/* How much of the disk the store uses, and what it does when there is no more. */
#include "store/internal.h"
#include "support/fixture.h"

NODE_SUITE(space);

static uint64_t segment_usage(void)
{
    return sim_disk_usage(node.disk, "segments/*");
}

TEST_ON_EVERY_TYPE(space, a_declaration_makes_no_file_and_a_deletion_leaves_none)
{
    fixture_declare("q", type);
    cr_assert_eq(sim_disk_count(node.disk, "segments/*"), 0);
    traffic_fill(&node, "q", (struct range){0, 200}, 2 * KIB);
    cr_assert_geq(sim_disk_count(node.disk, "segments/*"), 5);
    node_delete(&node, "q");
    cr_assert_eq(sim_disk_count(node.disk, "segments/*"), 0);
}

TEST_ON_EVERY_TYPE(space, a_deletion_may_overtake_a_write)
{
    struct queue *queue = fixture_declare("q", type);
    traffic_fill(&node, "q", (struct range){0, 1}, 30 * KIB);
    struct test_sender sender;
    test_sender_open(&sender, &node);
    node.disk->stalled[DISK_WRITES] = true;
    test_sender_publish(&sender, queue, (struct numbered){.number = 1, .size = 30 * KIB});
    node_delete(&node, "q");
    node.disk->stalled[DISK_WRITES] = false;
    node_settle(&node);
    cr_assert_eq(sim_disk_count(node.disk, "segments/*"), 0);
    cr_assert_eq(sender.confirmed, 1);
    test_sender_close(&sender);
}

TEST_ON_EVERY_TYPE(space, bulk_data_is_written_once)
{
    node.segment_size = 16 * MIB;
    fixture_declare("q", type);
    uint64_t before = node.disk->counts.bytes_written;
    traffic_fill(&node, "q", (struct range){0, 100}, 100 * KIB);
    cr_assert_lt(node.disk->counts.bytes_written - before, 110 * 100 * KIB);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_str_eq(fixture_numbers("q"), "0-99");
}

TEST_ON_CLASSIC_AND_QUORUM(space, what_is_settled_promptly_never_reaches_a_segment)
{
    node.limits.tail_budget = 512 * KIB;
    node.segment_size = MIB;
    node_restart(&node, RESTART_CLEAN);
    fixture_declare("q", type);
    struct sink sink;
    sink_open(&sink, &node, "q", 10);
    for (uint64_t number = 0; number < 500; number++) {
        traffic_fill(&node, "q", (struct range){number, number + 1}, 8 * KIB);
        sink_settle(&sink, (struct range){number, number + 1}, OUTCOME_ACK);
    }
    cr_assert_str_eq(sink_text(&sink), "0-499");
    cr_assert_eq(node.disk->counts.files_made[DISK_WRITES], 0);
    cr_assert_gt(node_checkpoints(&node), 2);
    cr_assert_lt(sim_disk_usage(node.disk, "journal.*"), 4 * MIB);
    sink_close(&sink);
}

TEST_ON_CLASSIC_AND_QUORUM(space, a_busy_log_uses_the_journal_while_it_is_drained_and_segments_for_a_backlog)
{
    node.limits = STORE_DEFAULT_LIMITS;
    node.segment_size = 16 * MIB;
    node_restart(&node, RESTART_CLEAN);
    fixture_declare("q", type);
    struct sink sink;
    sink_open(&sink, &node, "q", 10);
    for (uint64_t number = 0; number < 120; number++) {
        if (number == 60) {
            node_pass_time(&node, QUIET_TIME);
            node.disk->counts.files_made[DISK_WRITES] = 0;
        }
        traffic_fill(&node, "q", (struct range){number, number + 1}, 100 * KIB);
        sink_settle(&sink, (struct range){number, number + 1}, OUTCOME_ACK);
    }
    cr_assert_eq(node.disk->counts.files_made[DISK_WRITES], 0);
    sink_close(&sink);

    traffic_fill(&node, "q", (struct range){120, 200}, 100 * KIB);
    uint64_t before = node.disk->counts.bytes_written;
    traffic_fill(&node, "q", (struct range){200, 240}, 100 * KIB);
    cr_assert_lt(node.disk->counts.bytes_written - before, 44 * 100 * KIB);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_str_eq(fixture_numbers("q"), "120-239");
}

TEST_ON_CLASSIC_AND_QUORUM(space, settled_segments_are_removed)
{
    fixture_declare("q", type);
    traffic_fill(&node, "q", (struct range){0, 100}, 10 * KIB);
    struct sink sink;
    sink_open(&sink, &node, "q", 100);
    sink_settle(&sink, (struct range){0, 50}, OUTCOME_ACK);
    node_pass_time(&node, QUIET_TIME);
    cr_assert(segment_usage() > 400 * KIB && segment_usage() < 650 * KIB);
    sink_settle(&sink, (struct range){50, 100}, OUTCOME_ACK);
    node_pass_time(&node, QUIET_TIME);
    cr_assert_eq(segment_usage(), 0);
    sink_close(&sink);
}

TEST_ON_CLASSIC_AND_QUORUM(space, stuck_messages_pin_little)
{
    node.segment_size = MIB;
    fixture_declare("q", type);
    traffic_fill(&node, "q", (struct range){0, 500}, 10 * KIB);
    struct sink sink;
    sink_open(&sink, &node, "q", 500);
    const struct range settled[] = {{0, 7}, {8, 150}, {152, 333}, {334, 500}};
    for (size_t i = 0; i < LENGTH(settled); i++)
        sink_settle(&sink, settled[i], OUTCOME_ACK);
    node_pass_time(&node, 4 * QUIET_TIME);
    /* The last segment is the one that is never rewritten. */
    cr_assert_lt(segment_usage(), node.segment_size + 100 * KIB);
    sink_close(&sink);
    cr_assert_str_eq(traffic_peek(&node, "q"), "7* 150-151* 333*");
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_str_eq(traffic_drain(&node, "q"), "7* 150-151* 333*");
}

Test(space, the_files_of_a_queue_that_is_not_durable_go_at_the_next_start)
{
    node_declare(&node, (struct queue_spec){.name = BYTES("q")});
    traffic_fill(&node, "q", (struct range){0, 100}, 10 * KIB);
    cr_assert_gt(segment_usage(), 800 * KIB);
    cr_assert_str_eq(traffic_peek(&node, "q"), "0-99");
    node_restart(&node, RESTART_KILL);
    node_settle(&node);
    cr_assert_eq(segment_usage(), 0);
}

static void publish_burst(struct test_sender *sender, struct sink *sink, uint64_t pause)
{
    enum { BURST = 5 };
    uint64_t first = sink->received.count;
    for (uint64_t number = first; number < first + BURST; number++)
        test_sender_publish(sender, node_queue(&node, "q"), (struct numbered){.number = number, .size = 300 * KIB});
    node_pass_time(&node, pause);
    cr_assert_eq(sender->confirmed, first + BURST);
    sink_settle(sink, (struct range){first, first + BURST}, OUTCOME_ACK);
    node_pass_time(&node, pause);
}

TEST_ON_CLASSIC_AND_QUORUM(space, a_journal_that_has_the_whole_disk_makes_room_in_itself)
{
    node.limits = (struct store_limits){.journal_size = 64 * MIB, .tail_budget = MIB, .busy_size = 4 * MIB};
    node_restart(&node, RESTART_CLEAN);
    fixture_declare("q", type);
    struct test_sender sender;
    struct sink sink;
    test_sender_open(&sender, &node);
    sink_open(&sink, &node, "q", 100);
    publish_burst(&sender, &sink, QUIET_TIME);
    node.disk->capacity = sim_disk_usage(node.disk, "*");
    for (int round = 0; round < 10; round++) {
        publish_burst(&sender, &sink, 4 * QUIET_TIME);
        cr_assert_not(store_is_full(node.store), "in round %d", round);
    }
    sink_close(&sink);
    test_sender_close(&sender);
}

TEST_ON_CLASSIC_AND_QUORUM(space, the_journal_shrinks_after_a_burst)
{
    node.limits = (struct store_limits){.journal_size = 64 * MIB, .tail_budget = MIB, .busy_size = 4 * MIB};
    node_restart(&node, RESTART_CLEAN);
    fixture_declare("q", type);
    uint64_t before = sim_disk_usage(node.disk, "journal.?");
    traffic_fill(&node, "q", (struct range){0, 1500}, 16 * KIB);
    cr_assert_gt(sim_disk_usage(node.disk, "journal.?"), before + 12 * MIB);
    node_pass_time(&node, 12 * QUIET_TIME);
    cr_assert_lt(sim_disk_usage(node.disk, "journal.?"), before + 8 * MIB);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_str_eq(fixture_numbers("q"), "0-1499");
}

static void settle_all_but_the_first(const char *name, enum queue_type type)
{
    struct sink sink;
    fixture_declare(name, type);
    traffic_fill(&node, name, (struct range){0, 1}, 100);
    traffic_fill(&node, name, (struct range){1, 7}, 100 * KIB);
    sink_open(&sink, &node, name, 7);
    sink_settle(&sink, (struct range){1, 7}, OUTCOME_ACK);
    sink_close(&sink);
    node_settle(&node);
    /* Its batch takes a snapshot along, after which the journal keeps no room for those that are settled. */
    traffic_fill(&node, name, (struct range){7, 8}, 100);
}

/* A start brings back all that follows a live entry, and here that is more than a checkpoint has room for. */
TEST_ON_CLASSIC_AND_QUORUM(space, settled_tails_are_dropped_after_a_restart_on_a_full_disk)
{
    const char *const names[] = {"a", "b", "c", "d", "e"};
    node.limits = (struct store_limits){.journal_size = 64 * MIB, .tail_budget = 8 * MIB, .busy_size = MIB};
    node.segment_size = 16 * MIB;
    node_restart(&node, RESTART_CLEAN);
    for (size_t i = 0; i < LENGTH(names); i++)
        settle_all_but_the_first(names[i], type);
    node_crash(&node, SIM_KILL);
    node.disk->capacity = sim_disk_usage(node.disk, "*");
    node_start(&node);
    node_settle(&node);
    cr_assert(store_is_full(node.store));

    node_pass_time(&node, 4 * QUIET_TIME);
    cr_assert_not(store_is_full(node.store));
    traffic_fill(&node, "a", (struct range){8, 9}, 100 * KIB);
    cr_assert_str_eq(fixture_numbers("a"), "0 7-8");
}

static void delete_after_a_burst_on_a_full_disk(size_t busy, uint64_t burst)
{
    const char *const names[] = {"a", "b", "c"};
    node_free(&node);
    node_init(&node, 1);
    node.limits = (struct store_limits){.journal_size = 64 * MIB, .tail_budget = MIB, .busy_size = 512 * KIB};
    node.segment_size = 16 * MIB;
    node_start(&node);
    for (size_t i = 0; i < LENGTH(names); i++) {
        fixture_declare(names[i], QUEUE_CLASSIC);
        traffic_fill(&node, names[i], (struct range){0, 1}, 260 * KIB);
    }
    while (sim_disk_usage(node.disk, "journal.*") < 6 * MIB)
        node_command(&node, (struct command){.kind = COMMAND_PUT_VHOST, .vhost = BYTES("/")});
    node.disk->capacity = sim_disk_usage(node.disk, "*");
    struct test_sender sender;
    test_sender_open(&sender, &node);
    for (uint64_t number = 1; number <= burst; number++)
        test_sender_publish(&sender, node_queue(&node, names[busy]),
                            (struct numbered){.number = number, .size = 200 * KIB});
    node_pass_time(&node, 4 * QUIET_TIME);
    node_delete(&node, names[busy]);
    cr_assert_null(node_queue(&node, names[busy]));
    test_sender_close(&sender);
}

/* Taken early in a checkpoint, it would be restated later in the same one, where it no longer fits. */
Test(space, a_burst_does_not_wedge_a_checkpoint_on_a_full_disk)
{
    for (uint64_t burst = 5; burst <= 10; burst++)
        for (size_t busy = 0; busy < 3; busy++)
            delete_after_a_burst_on_a_full_disk(busy, burst);
}

/* Publishes, heedless of being told to wait, until a message goes unconfirmed. Returns how many it sent. */
static uint64_t publish_until_stuck(struct test_sender *sender, uint32_t size)
{
    uint64_t sent = 0;
    for (; sender->confirmed == sent; node_pass_time(&node, QUIET_TIME)) {
        cr_assert_lt(sent, 1000);
        test_sender_publish(sender, node_queue(&node, "q"), (struct numbered){.number = sent++, .size = size});
    }
    return sent;
}

static void fill_the_disk_and_free_it(enum queue_type type, uint32_t size)
{
    fixture_declare("q", type);
    node.disk->capacity = sim_disk_usage(node.disk, "*") + 100 * KIB;
    struct test_sender sender;
    struct call room;
    test_sender_open(&sender, &node);
    captured_log_begin();
    uint64_t sent = publish_until_stuck(&sender, size);
    bool may_go_on =
        test_sender_publish(&sender, node_queue(&node, "q"), (struct numbered){.number = sent++, .size = size});
    store_await_room(node.store, &call_begin(&room)->done);
    node_pass_time(&node, QUIET_TIME);
    assert_contains(captured_log_end(), "the disk is full");
    cr_assert(!may_go_on && !room.done);
    cr_assert(sender.confirmed == sent - 2 && sender.refused == 0);

    node.disk->capacity = UINT64_MAX;
    captured_log_begin();
    node_pass_time(&node, QUIET_TIME);
    assert_contains(captured_log_end(), "the disk has space again");
    cr_assert(room.done && sender.confirmed == sent);
    test_sender_close(&sender);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_eq(queue_count(node_queue(&node, "q")).ready, sent);
    cr_assert_null(strchr(fixture_numbers("q"), ' '));
}

TEST_ON_EVERY_TYPE(space, a_full_disk_stops_confirms_of_small_messages_until_there_is_room)
{
    fill_the_disk_and_free_it(type, 10 * KIB);
}

TEST_ON_EVERY_TYPE(space, a_full_disk_stops_confirms_of_large_messages_until_there_is_room)
{
    fill_the_disk_and_free_it(type, 200 * KIB);
}

TEST_ON_CLASSIC_AND_QUORUM(space, consumers_can_empty_a_full_disk)
{
    struct queue *queue = fixture_declare("q", type);
    node.disk->capacity = sim_disk_usage(node.disk, "*") + 2 * MIB;
    struct test_sender sender;
    test_sender_open(&sender, &node);
    uint64_t sent = 0;
    while (test_sender_publish(&sender, queue, (struct numbered){.number = sent++, .size = 30 * KIB}))
        node_settle(&node);
    cr_assert_gt(node.disk->counts.refusals, 0);

    cr_assert_null(strchr(traffic_drain(&node, "q"), ' '));
    node_pass_time(&node, QUIET_TIME);
    cr_assert(!store_congested(node.store) && sender.confirmed == sent);
    cr_assert_eq(queue_count(queue).ready, 0);
    test_sender_close(&sender);
}

/* Settlements are logged behind what waits for a segment, so that must fit in the journal. */
TEST_ON_CLASSIC_AND_QUORUM(space, a_disk_that_fills_behind_a_slow_write_can_be_emptied)
{
    node.limits = STORE_DEFAULT_LIMITS;
    node.segment_size = 16 * MIB;
    node_restart(&node, RESTART_CLEAN);
    struct queue *queue = fixture_declare("q", type);
    struct test_sender sender;
    test_sender_open(&sender, &node);
    node.disk->stalled[DISK_WRITES] = true;
    uint64_t sent = 0;
    for (; sent < 40; node_settle(&node))
        test_sender_publish(&sender, queue, (struct numbered){.number = sent++, .size = 100 * KIB});
    node.disk->capacity = sim_disk_usage(node.disk, "*");
    node.disk->stalled[DISK_WRITES] = false;
    node_pass_time(&node, QUIET_TIME);
    cr_assert_eq(sender.confirmed, sent);

    cr_assert_str_eq(traffic_drain(&node, "q"), "0-39");
    node_pass_time(&node, 2 * QUIET_TIME);
    cr_assert_not(store_congested(node.store));
    test_sender_close(&sender);
}

Test(space, publishers_wait_until_the_journal_has_room_for_what_they_sent)
{
    node.limits = STORE_DEFAULT_LIMITS;
    node_restart(&node, RESTART_CLEAN);
    struct queue *queue = fixture_declare("q", QUEUE_CLASSIC);
    struct test_sender sender;
    test_sender_open(&sender, &node);
    node.disk->stalled[DISK_WRITES] = node.disk->stalled[DISK_JOURNAL] = true;
    uint64_t sent = 0;
    while (test_sender_publish(&sender, queue, (struct numbered){.number = sent++, .size = 100 * KIB}))
        node_settle(&node);
    cr_assert_lt(sent * 100 * KIB, sim_disk_usage(node.disk, "journal.0"));

    node.disk->stalled[DISK_JOURNAL] = false;
    node_settle(&node);
    cr_assert_not(store_congested(node.store));
    node.disk->stalled[DISK_WRITES] = false;
    node_settle(&node);
    test_sender_close(&sender);
}

static uint64_t topology_tail_size(void)
{
    const struct log *log = node.broker->topology->replica.log;
    return log_span(log, log_span_count(log) - 1).size;
}

static void change_topology(void)
{
    node_command(&node, (struct command){.kind = COMMAND_PUT_VHOST, .vhost = BYTES("/")});
    node_pass_time(&node, QUIET_TIME);
}

Test(space, the_topology_keeps_the_commands_before_its_snapshot_only_while_there_is_room)
{
    node.segment_size = 32 * KIB;
    fixture_declare("q", QUEUE_CLASSIC);
    change_topology();
    cr_assert_gt(topology_tail_size(), 0);
    node.disk->capacity = sim_disk_usage(node.disk, "*");
    /* It would fill a segment, for which there is no room, so the disk stays full. */
    traffic_fill(&node, "q", (struct range){0, 1}, 40 * KIB);

    uint64_t checkpoints = node_checkpoints(&node);
    change_topology();
    cr_assert(store_is_full(node.store));
    cr_assert_eq(node_checkpoints(&node), checkpoints, "a checkpoint would drop them in any case");
    cr_assert_eq(topology_tail_size(), 0);
}

TEST_ON_CLASSIC_AND_QUORUM(space, a_snapshot_may_come_while_entries_wait_for_their_flush)
{
    node.limits = (struct store_limits){.journal_size = 64 * MIB, .tail_budget = MIB, .busy_size = 24 * KIB};
    node.segment_size = 16 * MIB;
    node_restart(&node, RESTART_CLEAN);
    struct queue *other = fixture_declare("other", type), *queue = fixture_declare("q", type);
    struct test_sender sender;
    test_sender_open(&sender, &node);
    node.disk->stalled[DISK_WRITES] = true;
    test_sender_publish(&sender, other, (struct numbered){.number = 1, .size = 300 * KIB});
    node_settle(&node);
    test_sender_publish(&sender, queue, (struct numbered){.number = 2, .size = 30 * KIB});
    node_settle(&node);
    node.store->wants_checkpoint = true;
    store_schedule(node.store);
    node_settle(&node);
    node.disk->stalled[DISK_WRITES] = false;
    node_pass_time(&node, 10 * QUIET_TIME);
    cr_assert_eq(sender.confirmed, 2);
    test_sender_close(&sender);
}
