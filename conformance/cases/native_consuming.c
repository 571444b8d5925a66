/* The native stream protocol: subscriptions, credit, filters, and groups with a single active consumer. */
#include <time.h>

#include "harness/native_case.h"

static const char member[] = "single-active-consumer=true name=group";

static void expect_credit_refused(struct native *n, int subscription, int code)
{
    TELL(n, KEY_CREDIT, "12", subscription, 1);
    amqp_bytes_t in = native_await(n, KEY_CREDIT | KEY_RESPONSE)->fields;
    CHECK_EQUAL(wire_number(&in, 2), code);
    CHECK_EQUAL(wire_number(&in, 1), subscription);
}

static struct native *subscriber(struct subscription subscription)
{
    struct native *n = native_open();
    CHECK_OK(subscription_start(n, subscription));
    return n;
}

#define SUBSCRIBER(...) subscriber((struct subscription){.stream = __VA_ARGS__})

NATIVE_CASE(native_consuming, first_replays_and_then_follows)
{
    stream_write(n, s, "a b");
    CHECK_OK(SUBSCRIBE(n, s, .id = 200));
    struct chunk chunk = expect_chunks(n, "a");
    CHECK_EQUAL(chunk.subscription, 200);
    CHECK_EQUAL(chunk.version, 1);
    CHECK_EQUAL(chunk.first, 0);
    CHECK(chunk.timestamp / 1000 > time(NULL) - 600 && chunk.timestamp / 1000 < time(NULL) + 600);
    stream_write(n, s, "c");
    CHECK_EQUAL(expect_chunks(n, "b c").first, 2);
}

NATIVE_CASE(native_consuming, last_starts_at_the_last_chunk_and_next_after_it)
{
    stream_write(n, s, "a b");
    struct native *last = SUBSCRIBER(s, .from = FROM_LAST), *next = SUBSCRIBER(s, .from = FROM_NEXT);
    stream_write(n, s, "c");
    expect_chunks(last, "b c");
    expect_chunks(next, "c");
}

NATIVE_CASE(native_consuming, every_start_waits_on_an_empty_stream)
{
    for (int from = FROM_FIRST; from <= FROM_TIME; from++)
        CHECK_OK(SUBSCRIBE(n, s, .id = from, .from = from));
    stream_write(native_open(), s, "a");
    int served = 0;
    for (int from = FROM_FIRST; from <= FROM_TIME; from++)
        served |= 1 << expect_chunks(n, "a").subscription;
    CHECK_EQUAL(served, 0x3e);
}

NATIVE_CASE(native_consuming, an_offset_starts_at_the_chunk_that_holds_it)
{
    stream_write(n, s, "a");
    stream_write_entry(n, s, batch_of(UNCOMPRESSED, 3, entries_of("b c d")));
    stream_write(n, s, "e");
    CHECK_EQUAL(chunk_receive(SUBSCRIBER(s, .from = FROM_OFFSET, .at = 2)).first, 1);
    CHECK_EQUAL(expect_chunks(SUBSCRIBER(s, .from = FROM_OFFSET, .at = 4), "e").first, 4);
}

NATIVE_CASE(native_consuming, an_offset_or_a_time_beyond_the_end_is_next)
{
    stream_write(n, s, "a");
    struct native *by_offset = SUBSCRIBER(s, .from = FROM_OFFSET, .at = 1000);
    struct native *by_time = SUBSCRIBER(s, .from = FROM_TIME, .at = (uint64_t)(time(NULL) + 3600) * 1000);
    stream_write(n, s, "b");
    expect_chunks(by_offset, "b");
    expect_chunks(by_time, "b");
}

NATIVE_CASE(native_consuming, a_time_starts_at_the_first_chunk_that_is_not_older)
{
    stream_write(n, s, "a");
    clock_sleep_ms(50);
    stream_write(n, s, "b c");
    CHECK_OK(SUBSCRIBE(n, s));
    uint64_t early = (uint64_t)expect_chunks(n, "a").timestamp, late = (uint64_t)expect_chunks(n, "b").timestamp;
    expect_chunks(SUBSCRIBER(s, .from = FROM_TIME, .at = late), "b c");
    expect_chunks(SUBSCRIBER(s, .from = FROM_TIME, .at = early + 1), "b c");
    expect_chunks(SUBSCRIBER(s, .from = FROM_TIME, .at = 0), "a b c");
}

NATIVE_CASE(native_consuming, one_credit_is_one_chunk)
{
    stream_write(n, s, "a b c d");
    CHECK_OK(SUBSCRIBE(n, s, .id = 3, .credit = -1));
    native_expect_none(n, KEY_DELIVER);
    TELL(n, KEY_CREDIT, "12", 3, 1);
    expect_chunks(n, "a");
    native_expect_none(n, KEY_DELIVER);
    TELL(n, KEY_CREDIT, "12", 3, 2);
    expect_chunks(n, "b c");
    native_expect_none(n, KEY_DELIVER);
    TELL(n, KEY_CREDIT, "12", 3, 2);
    stream_write(n, s, "e f");
    expect_chunks(n, "d e");
    native_expect_none(n, KEY_DELIVER);
    native_expect_none(n, KEY_CREDIT | KEY_RESPONSE);
}

NATIVE_CASE(native_consuming, a_subscription_id_is_taken_until_it_ends)
{
    CHECK_OK(SUBSCRIBE(n, s, .id = 1));
    CHECK_EQUAL(SUBSCRIBE(n, s, .id = 1), CODE_SUBSCRIPTION_EXISTS);
    CHECK_OK(ASK(n, KEY_UNSUBSCRIBE, "1", 1));
    CHECK_EQUAL(ASK(n, KEY_UNSUBSCRIBE, "1", 1), CODE_NO_SUBSCRIPTION);
    expect_credit_refused(n, 1, CODE_NO_SUBSCRIPTION);
    stream_write(n, s, "a");
    native_expect_none(n, KEY_DELIVER);
    CHECK_OK(SUBSCRIBE(n, s, .id = 1));
    expect_chunks(n, "a");
}

NATIVE_CASE(native_consuming, a_subscription_may_leave_out_its_properties)
{
    stream_write(n, s, "a");
    CHECK_OK(ASK(n, KEY_SUBSCRIBE, "1s22", 0, s->name, FROM_FIRST, 1));
    expect_chunks(n, "a");
}

NATIVE_CASE(native_consuming, a_name_is_short_outside_a_group_too)
{
    CHECK_EQUAL(SUBSCRIBE(n, s, .properties = text_format("name=%s", text_repeat('c', 256))), CODE_PRECONDITION_FAILED);
    CHECK_OK(SUBSCRIBE(n, s, .properties = text_format("name=%s", text_repeat('c', 255))));
}

NATIVE_CASE(native_consuming, version_2_of_a_delivery_names_the_committed_chunk)
{
    stream_write(n, s, "a b c");
    EVENTUALLY(stream_statistic(n, s, "committed_chunk_id") == 2);
    QUERY(n, KEY_COMMAND_VERSIONS, "4222", 1, KEY_DELIVER, 1, 2);
    CHECK_OK(SUBSCRIBE(n, s));
    struct chunk chunk = expect_chunks(n, "a");
    CHECK_EQUAL(chunk.version, 2);
    CHECK_EQUAL(chunk.committed, 2);
}

NATIVE_CASE(native_consuming, a_reader_that_stalls_gets_everything_later_across_segments)
{
    enum { COUNT = 40, SIZE = 300000 };
    s = stream_create(n, "stream-max-segment-size-bytes=1000000");
    struct native *reader = SUBSCRIBER(s);
    for (int i = 0; i < COUNT; i++)
        stream_write_entry(n, s, wire("b", data_section(bytes_of(text_repeat((char)('A' + i), SIZE)))));
    for (int i = 0; i < COUNT; i++)
        CHECK(strcmp(chunk_bodies(chunk_receive(reader)), text_repeat((char)('A' + i), SIZE)) == 0);
}

static void write_colours(struct native *n, const struct queue *s)
{
    stream_write_filtered(n, s, "red", "r1");
    stream_write_filtered(n, s, "green", "g1");
    stream_write_filtered(n, s, NULL, "none");
    stream_write_filtered(n, s, "blue", "b1");
    stream_write(n, s, "plain");
    stream_write_filtered(n, s, "red", "r2");
}

NATIVE_CASE(native_filters, only_chunks_with_a_wanted_value_are_sent)
{
    write_colours(n, s);
    expect_chunks(SUBSCRIBER(s, .properties = "filter.0=red"), "r1 r2");
    expect_chunks(SUBSCRIBER(s, .properties = "filter.0=red filter.1=blue match-unfiltered=false"), "r1 b1 r2");
    expect_chunks(SUBSCRIBER(s, .properties = "filter.0=red match-unfiltered=true"), "r1 none plain r2");
    expect_stream(s, "r1 g1 none b1 plain r2");
}

NATIVE_CASE(native_filters, an_empty_value_is_none)
{
    stream_write_filtered(n, s, "", "native");
    CHECK(OFFER(channel_open_confirming(ch->connection), .key = s->name, .body = "amqp",
                .headers = TABLE1("x-stream-filter-value", STRING(""))));
    stream_write_filtered(n, s, "red", "r");
    expect_chunks(SUBSCRIBER(s, .properties = "filter.0=red match-unfiltered=true"), "native amqp r");
    expect_chunks(SUBSCRIBER(s, .properties = "filter.0= filter.1=red"), "r");
}

NATIVE_CASE(native_filters, a_chunk_that_is_passed_over_costs_no_credit)
{
    write_colours(n, s);
    struct native *reader = SUBSCRIBER(s, .credit = 2, .properties = "filter.0=red");
    CHECK_EQUAL(expect_chunks(reader, "r1 r2").first, 5);
}

NATIVE_CASE(native_filters, values_written_over_amqp_are_filtered)
{
    ch = channel_open_confirming(ch->connection);
    for (const char **value = text_words("green red"); *value; value++)
        CHECK(OFFER(ch, .key = s->name, .body = *value, .headers = TABLE1("x-stream-filter-value", STRING(*value))));
    expect_chunks(SUBSCRIBER(s, .properties = "filter.0=red"), "red");
}

/* Returns the correlation id to answer with. */
static int expect_update(struct native *n, int subscription, bool active)
{
    amqp_bytes_t in = native_await(n, KEY_CONSUMER_UPDATE)->fields;
    int correlation = (int)wire_number(&in, 4);
    CHECK_EQUAL(wire_number(&in, 1), subscription);
    CHECK_EQUAL(wire_number(&in, 1), active);
    return correlation;
}

static void answer(struct native *n, int correlation, enum offset_type from, uint64_t at)
{
    TELL(n, KEY_CONSUMER_UPDATE | KEY_RESPONSE, "422r", correlation, CODE_OK, from,
         from >= FROM_OFFSET ? wire("8", at) : RAW(""));
}

static void activate(struct native *n, enum offset_type from, uint64_t at)
{
    answer(n, expect_update(n, 0, true), from, at);
}

NATIVE_CASE(native_groups, a_member_needs_a_short_name)
{
    CHECK_EQUAL(SUBSCRIBE(n, s, .properties = "single-active-consumer=true"), CODE_PRECONDITION_FAILED);
    CHECK_EQUAL(SUBSCRIBE(n, s, .properties = text_format("%s%s", member, text_repeat('g', 251))),
                CODE_PRECONDITION_FAILED);
}

NATIVE_CASE(native_groups, the_first_member_starts_where_its_answer_says)
{
    stream_write(n, s, "a b c");
    CHECK_OK(SUBSCRIBE(n, s, .properties = member));
    int correlation = expect_update(n, 0, true);
    native_expect_none(n, KEY_DELIVER);
    answer(n, correlation, FROM_OFFSET, 1);
    expect_chunks(n, "b c");
}

NATIVE_CASE(native_groups, an_answer_without_an_offset_keeps_that_of_the_subscription)
{
    stream_write(n, s, "a b c");
    CHECK_OK(SUBSCRIBE(n, s, .from = FROM_OFFSET, .at = 2, .properties = member));
    activate(n, FROM_UNCHANGED, 0);
    expect_chunks(n, "c");
}

NATIVE_CASE(native_groups, members_take_over_in_the_order_that_they_came)
{
    struct native *first = SUBSCRIBER(s, .properties = member), *second = SUBSCRIBER(s, .properties = member);
    struct native *third = SUBSCRIBER(s, .properties = member);
    activate(first, FROM_FIRST, 0);
    stream_write(n, s, "a b c");
    expect_chunks(first, "a b c");
    native_expect_none(second, KEY_DELIVER);

    CHECK_OK(ASK(first, KEY_UNSUBSCRIBE, "1", 0));
    activate(second, FROM_OFFSET, 1);
    expect_chunks(second, "b c");
    native_expect_none(third, KEY_DELIVER);
    native_drop(second);
    activate(third, FROM_LAST, 0);
    expect_chunks(third, "c");
}

NATIVE_CASE(native_groups, credit_for_a_waiting_member_is_refused_but_kept)
{
    stream_write(n, s, "a");
    struct native *first = SUBSCRIBER(s, .properties = member);
    activate(first, FROM_FIRST, 0);
    CHECK_OK(SUBSCRIBE(n, s, .credit = -1, .properties = member));
    expect_credit_refused(n, 0, CODE_PRECONDITION_FAILED);
    native_drop(first);
    activate(n, FROM_FIRST, 0);
    expect_chunks(n, "a");
}

NATIVE_CASE(native_groups, groups_of_other_names_and_plain_consumers_are_apart)
{
    stream_write(n, s, "a");
    for (const char **name = text_words("one two"); *name; name++) {
        struct native *reader = SUBSCRIBER(s, .properties = text_format("%s-%s", member, *name));
        activate(reader, FROM_FIRST, 0);
        expect_chunks(reader, "a");
    }
    expect_chunks(SUBSCRIBER(s, .properties = "name=group-one"), "a");
}

static struct native *join_partition(const char *name, int index)
{
    return SUBSCRIBER(queue_named(STREAM, text_format("%s-%d", name, index)),
                      .properties = text_format("%s super-stream=%s", member, name));
}

NATIVE_CASE(native_groups, a_partition_goes_to_the_member_of_its_index_once_the_holder_has_let_go)
{
    const char *name = super_stream_create(n, 2);
    s = queue_named(STREAM, text_format("%s-1", name));
    struct native *first = join_partition(name, 1);
    activate(first, FROM_FIRST, 0);
    stream_write(n, s, "a");
    expect_chunks(first, "a");

    struct native *second = join_partition(name, 1);
    int correlation = expect_update(first, 0, false);
    stream_write(n, s, "b");
    native_expect_none(second, KEY_CONSUMER_UPDATE);
    TELL(first, KEY_STORE_OFFSET, "ss8", "group", s->name, UINT64_C(0));
    answer(first, correlation, FROM_UNCHANGED, 0);

    correlation = expect_update(second, 0, true);
    CHECK_EQUAL(offset_query(second, "group", s), 0);
    answer(second, correlation, FROM_OFFSET, 1);
    expect_chunks(second, "b");
    native_expect_none(first, KEY_DELIVER);

    native_drop(second);
    activate(first, FROM_OFFSET, 1);
    expect_chunks(first, "b");
}

NATIVE_CASE(native_groups, a_partition_stays_with_the_member_of_its_index)
{
    const char *name = super_stream_create(n, 3);
    struct native *first = join_partition(name, 2);
    activate(first, FROM_FIRST, 0);
    struct native *second = join_partition(name, 2);
    stream_write(n, queue_named(STREAM, text_format("%s-2", name)), "a");
    expect_chunks(first, "a");
    native_expect_none(first, KEY_CONSUMER_UPDATE);
    native_expect_none(second, KEY_DELIVER);

    struct native *third = join_partition(name, 2);
    answer(first, expect_update(first, 0, false), FROM_UNCHANGED, 0);
    activate(third, FROM_FIRST, 0);
    expect_chunks(third, "a");
}

NATIVE_CASE(native_groups, a_holder_that_leaves_instead_of_answering_lets_go)
{
    const char *name = super_stream_create(n, 2);
    struct native *first = join_partition(name, 1);
    activate(first, FROM_FIRST, 0);
    struct native *second = join_partition(name, 1);
    expect_update(first, 0, false);
    CHECK_OK(ASK(first, KEY_UNSUBSCRIBE, "1", 0));
    expect_update(second, 0, true);
}
