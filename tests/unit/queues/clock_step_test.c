/* A broker that has logged times under a wrong clock: ages and windows go on once the clock is corrected. */
#include "queues/arrival_times.h"
#include "support/fixture.h"

NODE_SUITE(clock_step);

enum { SECOND = 1000, MINUTE = 60 * SECOND, DAY = 24 * 60 * MINUTE, SIZE = 10 * 1000, SEGMENT_SIZE = 4 * SIZE };

static void restart_with_step(int64_t step)
{
    node_stop(&node);
    node.loop.wall += (uint64_t)step;
    node_start(&node);
    node_settle(&node);
}

static void fill(uint64_t first, uint64_t end)
{
    traffic_fill(&node, "q", (struct range){first, end}, SIZE);
}

static uint64_t count_ready(void)
{
    return queue_count(node_queue(&node, "q")).ready;
}

static void declare_ahead(enum queue_type type, struct bytes arguments)
{
    restart_with_step(DAY);
    node_declare(&node, queue_spec_of("q", type, arguments));
}

/* Returns whether the queue took it. */
static bool publish_key(uint8_t key)
{
    uint64_t before = count_ready();
    struct test_sender sender;
    test_sender_open(&sender, &node);
    test_sender_publish(&sender, node_queue(&node, "q"), (struct numbered){.size = 100, .key = key});
    node_settle(&node);
    test_sender_close(&sender);
    return count_ready() > before;
}

#define WINDOW                                                                                                         \
    TABLE(ENTRY("x-deduplication-window", field_int(MINUTE)), ENTRY("x-deduplication-header", field_string("key")))

TEST_ON_EVERY_TYPE(clock_step, a_deduplication_window_ends_and_no_restart_begins_it_again)
{
    declare_ahead(type, WINDOW);
    cr_assert(publish_key('a'));
    restart_with_step(-DAY);
    cr_assert_not(publish_key('a'));
    for (enum restart kind = 0; kind < RESTART_KIND_COUNT; kind++) {
        cr_assert(publish_key('b'));
        node_pass_time(&node, MINUTE - SECOND);
        node_restart(&node, kind);
        cr_assert_not(publish_key('b'));
        node_pass_time(&node, 2 * SECOND);
    }
    cr_assert(publish_key('a') && publish_key('b'));
}

TEST_ON_EVERY_TYPE(clock_step, a_deduplication_window_ends_after_a_step_without_a_restart)
{
    declare_ahead(type, WINDOW);
    cr_assert(publish_key('a'));
    node.loop.wall -= DAY;
    cr_assert(publish_key('b'));
    cr_assert_not(publish_key('a') || publish_key('b'));
    node_pass_time(&node, MINUTE + SECOND);
    cr_assert(publish_key('a') && publish_key('b'));
}

TEST_ON_CLASSIC_AND_QUORUM(clock_step, a_time_to_live_counts_from_the_correction_once)
{
    declare_ahead(type, TABLE(ENTRY("x-message-ttl", field_int(MINUTE))));
    fill(0, 2);
    restart_with_step(-DAY);
    node_pass_time(&node, MINUTE / 2);
    fill(2, 3);
    node_restart(&node, RESTART_POWER_CUT);
    node_pass_time(&node, MINUTE / 2 - SECOND);
    cr_assert_eq(count_ready(), 3);
    node_pass_time(&node, 2 * SECOND);
    cr_assert_eq(count_ready(), 1);
    node_pass_time(&node, MINUTE / 2);
    cr_assert_eq(count_ready(), 0);
}

TEST_ON_CLASSIC_AND_QUORUM(clock_step, a_time_to_live_ends_after_a_step_without_a_restart)
{
    declare_ahead(type, TABLE(ENTRY("x-message-ttl", field_int(MINUTE))));
    fill(0, 2);
    node.loop.wall -= DAY;
    node_pass_time(&node, MINUTE - SECOND);
    cr_assert_eq(count_ready(), 2);
    node_pass_time(&node, MINUTE + 2 * SECOND);
    cr_assert_eq(count_ready(), 0);
}

static struct bytes age_limit(enum queue_type type)
{
    return type == QUEUE_STREAM ? TABLE(ENTRY("x-stream-max-segment-size-bytes", field_long(SEGMENT_SIZE)),
                                        ENTRY("x-max-age", field_string("10m")))
                                : TABLE(ENTRY("x-message-ttl", field_int(10 * MINUTE)));
}

TEST_ON_EVERY_TYPE(clock_step, a_start_with_the_clock_in_the_past_removes_nothing_early)
{
    declare_ahead(type, age_limit(type));
    fill(0, 9);
    restart_with_step(-DAY);
    node_pass_time(&node, MINUTE);
    restart_with_step(DAY);
    node_pass_time(&node, MINUTE);
    cr_assert_eq(count_ready(), 9);
}

Test(clock_step, retention_counts_each_segment_from_its_own_arrival)
{
    declare_ahead(QUEUE_STREAM, age_limit(QUEUE_STREAM));
    fill(0, 4);
    restart_with_step(-DAY);
    node_pass_time(&node, 5 * MINUTE);
    fill(4, 9);
    node_pass_time(&node, 4 * MINUTE);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_str_eq(traffic_peek(&node, "q"), "0-8");
    node_pass_time(&node, MINUTE + SECOND);
    cr_assert_str_eq(traffic_peek(&node, "q"), "4-8");
    node_restart(&node, RESTART_CLEAN);
    node_pass_time(&node, 5 * MINUTE);
    cr_assert_str_eq(traffic_peek(&node, "q"), "8");
}

TEST_ON_EVERY_TYPE(clock_step, ages_go_on_without_a_new_record_while_an_older_node_may_read_the_log)
{
    declare_ahead(type, age_limit(type));
    fill(0, 9);
    node.broker->cluster.mesh.feature_version = FEATURE_VERSION_1;
    node_pass_time(&node, SECOND);
    uint64_t index = node_queue(&node, "q")->replica->applied.index;
    node.loop.wall -= DAY;
    node_pass_time(&node, 11 * MINUTE);
    cr_assert_eq(node_queue(&node, "q")->replica->applied.index, index);
    node_pass_time(&node, 10 * MINUTE);
    cr_assert_eq(count_ready(), type == QUEUE_STREAM);
}

static void fail_first_attempt(enum queue_type type, struct sink *sink)
{
    declare_ahead(type, TABLE(ENTRY("x-delayed-retry-type", field_string("all")),
                              ENTRY("x-delayed-retry-min", field_int(MINUTE))));
    fill(0, 1);
    sink_open(sink, &node, "q", 1);
    sink_settle(sink, (struct range){0, 1}, OUTCOME_REQUEUE);
    node_settle(&node);
}

TEST_ON_CLASSIC_AND_QUORUM(clock_step, a_retry_waits_once_more_after_a_restart)
{
    struct sink sink;
    fail_first_attempt(type, &sink);
    sink_close(&sink);
    restart_with_step(-DAY);
    cr_assert_str_eq(traffic_peek(&node, "q"), "");
    node_pass_time(&node, MINUTE - SECOND);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_str_eq(traffic_peek(&node, "q"), "");
    node_pass_time(&node, 2 * SECOND);
    cr_assert_str_eq(traffic_peek(&node, "q"), "0*");
}

TEST_ON_CLASSIC_AND_QUORUM(clock_step, a_step_does_not_change_the_wait_for_a_retry)
{
    struct sink sink;
    fail_first_attempt(type, &sink);
    node.loop.wall -= DAY;
    node_pass_time(&node, MINUTE - SECOND);
    cr_assert_eq(sink.received.count, 1);
    node_pass_time(&node, 2 * SECOND);
    cr_assert_eq(sink.received.count, 2);
    sink_close(&sink);
}

Test(clock_step, many_bounds_are_thinned_out_evenly_and_never_date_a_message_early)
{
    enum { COUNT = 20000 };
    struct arrival_times times = {0};
    for (uint64_t end = 1; end <= COUNT; end++)
        arrival_times_add(&times, end, end);
    cr_assert_leq(sorted_map_count(&times.by_end), 256);
    for (uint64_t offset = 0; offset < COUNT; offset++) {
        uint64_t arrival = arrival_times_clamp(&times, offset, UINT64_MAX, COUNT);
        if (arrival <= offset || arrival > offset + COUNT / 50)
            cr_assert_fail("message %d is dated %d", (int)offset, (int)arrival);
    }
    arrival_times_free(&times);
}
