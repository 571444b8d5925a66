/* What a stream keeps by name: its publishers' sequences and its consumers' offsets. */
#include <stdio.h>

#include "support/fixture.h"
#include "support/publish_batches.h"

static struct test_sender sender;

static void set_up(void)
{
    fixture_begin();
    test_sender_open(&sender, &node);
    node_declare(&node, queue_spec_of("s", QUEUE_STREAM,
                                      TABLE(ENTRY("x-stream-max-segment-size-bytes", field_long(64 * KIB)),
                                            ENTRY("x-max-length-bytes", field_long(128 * KIB)))));
}

static void tear_down(void)
{
    test_sender_close(&sender);
    fixture_end();
}

TestSuite(tracking, .init = set_up, .fini = tear_down);

static void publish(const char *reference, uint64_t first, uint64_t end)
{
    batches_publish(&sender, node_queue(&node, "s"), reference, (struct range){first, end}, 100);
}

static void store(const char *name, uint64_t offset)
{
    batches_store_offset(node_queue(&node, "s"), name, offset);
}

static int64_t ask(enum query_kind kind, const char *name)
{
    struct query query;
    batches_ask(&query, node_queue(&node, "s"), kind, name);
    node_settle(&node);
    return batches_take_answer(&query);
}

static void expect_from(uint64_t offset, const char *text)
{
    struct chunk_sink chunk_sink;
    node_settle(&node);
    chunk_sink_open(&chunk_sink, &node, "s", FROM_OFFSET(offset));
    node_settle(&node);
    assert_chunks_read(&chunk_sink, text);
    chunk_sink_close(&chunk_sink);
}

Test(tracking, only_a_named_publishers_own_repeats_are_dropped)
{
    publish("a", 0, 3);
    publish("b", 0, 2);
    publish("a", 1, 5);
    publish("", 7, 8);
    publish("", 7, 8);
    publish("a", 9, 10);
    publish("a", 6, 7);
    expect_from(0, "0-2 0-1 3-4 7 7 9");
    cr_assert_eq(sender.confirmed, 7);
    cr_assert_eq(node_queue(&node, "s")->losses->duplicates, 3);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert(ask(QUERY_SEQUENCE, "a") == 9 && ask(QUERY_SEQUENCE, "b") == 1);
    cr_assert(ask(QUERY_SEQUENCE, "") == NOT_TRACKED && ask(QUERY_OFFSET, "a") == NOT_TRACKED);
}

static void track_some(void)
{
    publish("relay", 0, 5);
    publish("zero", 0, 1);
    store("reader", 4);
    store("reader", 2);
    store("zero", 0);
    node_settle(&node);
}

/* Each restart begins with what the one before has left, so the first meets the entries or the snapshot of the test. */
static void expect_to_last(enum restart first)
{
    for (unsigned i = 0; i < RESTART_KIND_COUNT; i++) {
        node_restart(&node, (first + i) % RESTART_KIND_COUNT);
        cr_assert(ask(QUERY_SEQUENCE, "relay") == 4 && ask(QUERY_SEQUENCE, "zero") == 0);
        cr_assert(ask(QUERY_OFFSET, "reader") == 2 && ask(QUERY_OFFSET, "zero") == 0);
        uint64_t confirmed = sender.confirmed;
        publish("relay", 3, 5);
        publish("zero", 0, 1);
        node_settle(&node);
        cr_assert(sender.confirmed == confirmed + 2 && node_queue(&node, "s")->losses->duplicates == 3);
    }
}

Test(tracking, outlasts_a_clean_restart)
{
    track_some();
    expect_to_last(RESTART_CLEAN);
}

Test(tracking, outlasts_a_power_cut)
{
    track_some();
    expect_to_last(RESTART_POWER_CUT);
    publish("relay", 3, 7);
    expect_from(0, "0-4 0 5-6");
}

Test(tracking, outlasts_a_kill)
{
    track_some();
    expect_to_last(RESTART_KILL);
}

Test(tracking, outlasts_the_messages_that_retention_takes)
{
    track_some();
    traffic_fill(&node, "s", (struct range){100, 120}, 30 * KIB);
    node_pass_time(&node, 10000);
    cr_assert_lt(queue_count(node_queue(&node, "s")).ready, 10);
    expect_to_last(RESTART_POWER_CUT);
}

Test(tracking, outlasts_checkpoints)
{
    track_some();
    fixture_declare("other", QUEUE_CLASSIC);
    for (uint64_t start = node_checkpoints(&node); node_checkpoints(&node) < start + 2;)
        traffic_fill(&node, "other", (struct range){0, 1}, 100);
    expect_to_last(RESTART_POWER_CUT);
}

Test(tracking, a_duplicate_and_an_answer_wait_until_the_original_is_durable)
{
    struct test_sender second;
    struct query query;
    test_sender_open(&second, &node);
    node.disk->stalled[DISK_JOURNAL] = true;
    publish("relay", 0, 5);
    node_settle(&node);
    batches_publish(&second, node_queue(&node, "s"), "relay", (struct range){0, 5}, 100);
    batches_ask(&query, node_queue(&node, "s"), QUERY_SEQUENCE, "relay");
    node_pass_time(&node, 100);
    cr_assert(sender.confirmed == 0 && second.confirmed == 0 && !batches_is_answered(&query));
    node.disk->stalled[DISK_JOURNAL] = false;
    node_settle(&node);
    cr_assert(sender.confirmed == 1 && second.confirmed == 1 && batches_take_answer(&query) == 4);
    test_sender_close(&second);
    expect_from(0, "0-4");
}

Test(tracking, a_relay_that_sends_all_again_after_a_crash_at_any_write_stores_each_once)
{
    enum { ROUNDS = 24, PER_ROUND = 4 };
    for (uint64_t round = 0; round < ROUNDS; round++) {
        enum sim_crash kind = round % 2 ? SIM_KILL : SIM_POWER_CUT;
        sim_disk_set_fuse(node.disk, 1 + (unsigned)round / 2 % 6, kind);
        for (uint64_t part = 1; part <= PER_ROUND; part++, node_settle(&node))
            publish("relay", 0, round * PER_ROUND + part);
        node_crash(&node, kind);
        node_start(&node);
        cr_assert_eq((uint64_t)(ask(QUERY_SEQUENCE, "relay") + 1), queue_count(node_queue(&node, "s")).ready);
    }
    publish("relay", 0, ROUNDS * PER_ROUND);
    expect_from(0, "0-95");
}

static void track_under(unsigned number)
{
    char name[16];
    snprintf(name, sizeof name, "%u", number);
    batches_publish(&sender, node_queue(&node, "s"), name, (struct range){number + 1, number + 2}, 8);
    store(name, number + 1);
}

static void expect_tracked(const char *name, int64_t value)
{
    cr_assert(ask(QUERY_SEQUENCE, name) == value && ask(QUERY_OFFSET, name) == value, "under %s", name);
}

Test(tracking, at_the_bound_the_longest_unchanged_name_is_forgotten_and_that_is_logged)
{
    for (unsigned number = 0; number < TRACKED_MAX; number++)
        track_under(number);
    publish("0", 50, 51);
    store("0", 50);
    node_pass_time(&node, QUIET_TIME);
    node_restart(&node, RESTART_CLEAN);
    expect_tracked("1", 2);

    captured_log_begin();
    track_under(TRACKED_MAX);
    node_settle(&node);
    assert_contains(captured_log_end(),
                    "keeps at most 32768 publisher references, and forgets the longest unused, '1'");
    for (unsigned restarts = 0; restarts < 2; restarts++) {
        if (restarts)
            node_restart(&node, RESTART_POWER_CUT);
        expect_tracked("0", 50);
        expect_tracked("1", NOT_TRACKED);
        expect_tracked("2", 3);
        expect_tracked("32768", TRACKED_MAX + 1);
    }
}
