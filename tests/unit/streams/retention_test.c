/* Streams on a simulated clock: what retention takes, and where readers start. */
#include "support/fixture.h"

NODE_SUITE(retention);

/* Four messages fill a segment. */
enum { SIZE = 10 * 1000, SEGMENT_SIZE = 4 * SIZE, MINUTE = 60 * 1000, PROMISED_TIME = 10 * 1000 };

static void declare_stream(struct table_entry limit)
{
    struct bytes arguments = TABLE(ENTRY("x-stream-max-segment-size-bytes", field_long(SEGMENT_SIZE)), limit);
    node_declare(&node, queue_spec_of("s", QUEUE_STREAM, arguments));
}

static void fill(uint64_t first, uint64_t end)
{
    traffic_fill(&node, "s", (struct range){first, end}, SIZE);
}

static void expect_stream(const char *text, uint64_t count, size_t files)
{
    cr_assert_str_eq(traffic_peek(&node, "s"), text);
    cr_assert_eq(queue_count(node_queue(&node, "s")).ready, count);
    cr_assert_eq(sim_disk_count(node.disk, "segments/*.seg"), files);
}

Test(retention, by_size_takes_whole_segments_and_lasts)
{
    declare_stream(ENTRY("x-max-length-bytes", field_long(11 * SIZE)));
    fill(0, 10);
    node_pass_time(&node, PROMISED_TIME);
    expect_stream("0-9", 10, 2);
    fill(10, 22);
    node_pass_time(&node, PROMISED_TIME);
    expect_stream("12-21", 10, 2);
    node_restart(&node, RESTART_POWER_CUT);
    expect_stream("12-21", 10, 2);
}

Test(retention, by_age_acts_on_an_idle_stream_and_no_sooner_than_it_may)
{
    declare_stream(ENTRY("x-max-age", field_string("10m")));
    fill(0, 4);
    node_pass_time(&node, 5 * MINUTE);
    fill(4, 10);
    node_pass_time(&node, 5 * MINUTE - 1);
    expect_stream("0-9", 10, 2);
    node_pass_time(&node, PROMISED_TIME);
    expect_stream("4-9", 6, 1);
    node_pass_time(&node, 5 * MINUTE);
    expect_stream("8-9", 2, 0);
}

Test(retention, by_age_counts_the_time_that_the_broker_was_down)
{
    declare_stream(ENTRY("x-max-age", field_string("10m")));
    fill(0, 9);
    node_crash(&node, SIM_POWER_CUT);
    node_pass_time(&node, 10 * MINUTE);
    node_start(&node);
    node_pass_time(&node, PROMISED_TIME);
    expect_stream("8", 1, 0);
}

Test(retention, the_newest_segment_stays_and_offsets_go_on)
{
    declare_stream(ENTRY("x-max-age", field_string("1s")));
    fill(0, 8);
    node_pass_time(&node, MINUTE);
    expect_stream("4-7", 4, 1);
    node_restart(&node, RESTART_POWER_CUT);
    fill(8, 9);
    node_pass_time(&node, PROMISED_TIME);
    struct sink sink;
    sink_open(&sink, &node, "s", 10);
    cr_assert_str_eq(sink_text(&sink), "8");
    cr_assert_eq(sink_at(&sink, 0)->offset, 8);
    sink_close(&sink);
}

Test(retention, a_reader_that_is_overtaken_goes_on_at_the_oldest_message)
{
    declare_stream(ENTRY("x-max-length-bytes", field_long(7 * SIZE)));
    fill(0, 5);
    struct sink sink;
    sink_open(&sink, &node, "s", 2);
    fill(5, 22);
    node_pass_time(&node, PROMISED_TIME);
    for (uint64_t id = 0; id < sink.received.count; id++) {
        cr_assert_eq(sink_at(&sink, id)->offset, sink_at(&sink, id)->number);
        sink_settle(&sink, (struct range){id, id + 1}, OUTCOME_ACK);
        node_settle(&node);
    }
    cr_assert_str_eq(sink_text(&sink), "0-1 16-21");
    sink_close(&sink);
}

Test(retention, a_segment_may_go_while_a_read_of_it_waits)
{
    declare_stream(ENTRY("x-max-length-bytes", field_long(7 * SIZE)));
    fill(0, 5);
    struct sink sink;
    node.disk->stalled[DISK_READS] = true;
    sink_open(&sink, &node, "s", 100);
    fill(5, 22);
    node_pass_time(&node, PROMISED_TIME);
    node.disk->stalled[DISK_READS] = false;
    node_settle(&node);
    cr_assert_not(sink.dropped, "%s", sink.cause.text);
    cr_assert_str_eq(sink_text(&sink), "16-21");
    sink_close(&sink);
}

static const char *read_from(struct field start)
{
    struct sink sink;
    sink_open_with(&sink, &node, "s", 100, TABLE(ENTRY("x-stream-offset", start)));
    const char *text = sink_text(&sink);
    sink_close(&sink);
    return text;
}

Test(retention, every_kind_of_start_is_found_after_a_trim_and_a_restart)
{
    declare_stream(ENTRY("x-max-length-bytes", field_long(11 * SIZE)));
    uint64_t began = node.loop.wall / 1000;
    for (uint64_t number = 0; number < 14; number++) {
        fill(number, number + 1);
        node_pass_time(&node, MINUTE);
    }
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_str_eq(read_from(field_string("first")), "4-13");
    cr_assert_str_eq(read_from(field_string("last")), "13");
    cr_assert_str_eq(read_from(field_string("next")), "");
    cr_assert_str_eq(read_from(field_long(1)), "4-13");
    cr_assert_str_eq(read_from(field_long(9)), "9-13");
    cr_assert_str_eq(read_from(field_timestamp(began)), "4-13");
    cr_assert_str_eq(read_from(field_timestamp(began + 6 * 60)), "6-13");
    cr_assert_str_eq(read_from(field_timestamp(began + 6 * 60 + 1)), "7-13");
    cr_assert_str_eq(read_from(field_string("90s")), "13");
}
