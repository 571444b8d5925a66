/* Reading streams: where a reader starts, and what it may not do. */
#include <time.h>

#include "harness/case.h"

static struct channel *read_from(const struct queue *q, amqp_field_value_t offset)
{
    struct channel *reader = channel_connect();
    consumer_start_with(reader, q, 100, TABLE1("x-stream-offset", offset));
    return reader;
}

static void expect_bad_offset(struct channel *ch, const struct queue *q)
{
    expect_channel_error(ch, METHOD_basic_consume, 406, "PRECONDITION_FAILED - invalid arg 'x-stream-offset' for %s...",
                         q->label);
}

CASE_ON_STREAM(streams, first_starts_at_the_oldest_message)
{
    queue_fill(ch, q, "a b c");
    expect_deliveries(read_from(q, STRING("first")), "a b c");
}

CASE_ON_STREAM(streams, last_starts_at_the_last_write)
{
    queue_fill(ch, q, "a b c");
    struct channel *reader = read_from(q, STRING("last"));
    queue_fill(ch, q, "d");
    expect_deliveries(reader, "c d");
}

CASE_ON_STREAM(streams, next_starts_after_the_last_message)
{
    queue_fill(ch, q, "a b");
    struct channel *reader = read_from(q, STRING("next"));
    queue_fill(ch, q, "c");
    expect_deliveries(reader, "c");
}

CASE_ON_STREAM(streams, no_offset_means_next)
{
    queue_fill(ch, q, "a b");
    consumer_start_with(ch, q, 10, NO_FIELDS);
    queue_fill(ch, q, "c");
    expect_deliveries(ch, "c");
}

CASE_ON_STREAM(streams, every_form_of_offset_waits_on_an_empty_stream)
{
    struct channel *readers[] = {
        read_from(q, STRING("first")), read_from(q, STRING("last")), read_from(q, STRING("next")),
        read_from(q, INTEGER(0)),      read_from(q, TIMESTAMP(1)),   read_from(q, STRING("1h")),
    };
    queue_fill(ch, q, "a");
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        expect_deliveries(readers[i], "a");
}

CASE_ON_STREAM(streams, each_delivery_carries_its_offset_from_0)
{
    queue_fill(ch, q, "a b c");
    consumer_start(ch, q, 10);
    for (int offset = 0; offset < 3; offset++)
        CHECK_EQUAL(message_offset(message_receive(ch)), offset);
}

CASE_ON_STREAM(streams, an_offset_header_from_the_publisher_is_replaced)
{
    PUBLISH(ch, .key = q->name, .headers = TABLE1("x-stream-offset", INTEGER(99)));
    CHECK_TEXT(table_text(message_first(ch, q)->headers), "{x-stream-offset=l:0}");
}

CASE_ON_STREAM(streams, a_number_of_any_width_starts_at_that_offset)
{
    queue_fill(ch, q, "a b c");
    expect_deliveries(read_from(q, INTEGER(1)), "b c");
    expect_deliveries(read_from(q, VALUE(I32, i32, 2)), "c");
    expect_deliveries(read_from(q, VALUE(U8, u8, 0)), "a b c");
}

CASE_ON_STREAM(streams, an_offset_inside_a_burst_starts_exactly_there)
{
    CALL(ch, confirm_select, 0);
    for (int i = 0; i < 200; i++)
        PUBLISH(ch, .key = q->name, .body = text_format("%d", i));
    expect_confirms(ch, 1, 200);
    consumer_start(ch, q, 200);
    for (int i = 0; i < 137; i++)
        message_receive(ch);
    expect_deliveries(read_from(q, INTEGER(message_offset(message_receive(ch)))), "137 138");
}

CASE_ON_STREAM(streams, the_offset_after_the_last_waits_for_its_message)
{
    queue_fill(ch, q, "a b");
    struct channel *reader = read_from(q, INTEGER(2));
    queue_fill(ch, q, "c");
    expect_deliveries(reader, "c");
}

CASE_ON_STREAM(streams, an_offset_beyond_the_end_skips_messages_until_it_is_reached)
{
    queue_fill(ch, q, "a");
    struct channel *reader = read_from(q, INTEGER(3));
    queue_fill(ch, q, "b c d e");
    expect_deliveries(reader, "d e");
}

CASE_ON_STREAM(streams, a_negative_offset_means_first)
{
    queue_fill(ch, q, "a b c");
    expect_deliveries(read_from(q, INTEGER(-1)), "a b c");
}

CASE_ON_STREAM(streams, a_timestamp_starts_at_the_first_message_stored_since)
{
    queue_fill(ch, q, "old");
    /* Timestamps have whole seconds, and time() may trail the broker's clock by a tick. */
    time_t boundary = time(NULL) + 2;
    EVENTUALLY(time(NULL) >= boundary);
    clock_sleep_ms(100);
    queue_fill(ch, q, "new newer");
    expect_deliveries(read_from(q, TIMESTAMP(boundary)), "new newer");
}

CASE_ON_STREAM(streams, a_timestamp_before_the_stream_means_first)
{
    queue_fill(ch, q, "a b");
    expect_deliveries(read_from(q, TIMESTAMP(1)), "a b");
}

CASE_ON_STREAM(streams, a_timestamp_in_the_future_means_next)
{
    queue_fill(ch, q, "a");
    struct channel *reader = read_from(q, TIMESTAMP(time(NULL) + 3600));
    queue_fill(ch, q, "b");
    expect_deliveries(reader, "b");
}

CASE_ON_STREAM(streams, an_interval_in_any_unit_reaches_back_that_far)
{
    queue_fill(ch, q, "a b");
    for (const char **interval = text_words("3600s 60m 1h 1D 1M 1Y"); *interval; interval++)
        expect_deliveries(read_from(q, STRING(*interval)), "a b");
}

CASE_ON_STREAM(streams, an_interval_leaves_out_what_is_older)
{
    queue_fill(ch, q, "old");
    clock_sleep_ms(2000);
    struct channel *reader = read_from(q, STRING("1s"));
    queue_fill(ch, q, "new");
    expect_deliveries(reader, "new");
}

CASE_ON_STREAM(streams, an_interval_with_an_unknown_unit_or_no_length_is_refused)
{
    for (const char **interval = text_words("5x 5 0s"); *interval; interval++) {
        channel_prefetch(ch, 1);
        SEND(ch, basic_consume, .queue = q->id, .arguments = TABLE1("x-stream-offset", STRING(*interval)));
        expect_bad_offset(ch, q);
    }
}

CASE_ON_STREAM(streams, an_unknown_word_as_offset_is_refused)
{
    channel_prefetch(ch, 1);
    SEND(ch, basic_consume, .queue = q->id, .arguments = TABLE1("x-stream-offset", STRING("middle")));
    if (LEVERET_DIFFERS("no-internal-error"))
        expect_bad_offset(ch, q);
    else
        expect_connection_error(ch, METHOD_none, 541, "INTERNAL_ERROR");
}

CASE_ON_STREAM(streams, reading_removes_nothing)
{
    queue_fill(ch, q, "a b");
    expect_contents(ch, q, "a b");
    expect_contents(ch, q, "a b");
}

CASE_ON_STREAM(streams, a_stalled_reader_holds_up_no_other)
{
    struct channel *other = read_from(q, STRING("first"));
    consumer_start(ch, q, 1);
    queue_fill(ch, q, "a b c");
    expect_deliveries(other, "a b c");
    message_ack(ch, expect_deliveries(ch, "a"));
    expect_deliveries(ch, "b");
}

CASE_ON_STREAM(streams, readers_on_one_channel_have_their_own_positions)
{
    queue_fill(ch, q, "a b");
    const char *first = consumer_start(ch, q, 10);
    CHECK_TEXT(expect_deliveries(ch, "a b")->consumer, first);
    const char *second = consumer_start_with(ch, q, 10, TABLE1("x-stream-offset", INTEGER(1)));
    CHECK_TEXT(expect_deliveries(ch, "b")->consumer, second);
}

CASE_ON_STREAM(streams, a_reject_or_nack_frees_prefetch_and_redelivers_nothing)
{
    queue_fill(ch, q, "a b c");
    consumer_start(ch, q, 1);
    message_requeue(ch, expect_deliveries(ch, "a"));
    SEND(ch, basic_nack, .delivery_tag = expect_deliveries(ch, "b")->tag);
    expect_deliveries(ch, "c");
    expect_contents(ch, q, "a b c");
}

CASE_ON_STREAM(streams, a_declaration_counts_messages_but_not_readers)
{
    queue_fill(ch, q, "a b c");
    consumer_start(ch, q, 10);
    EVENTUALLY(queue_ready(ch, q) == 3);
    CHECK_EQUAL(queue_consumers(ch, q), 0);
}

CASE_ON_STREAM(streams, if_unused_and_if_empty_do_not_stop_a_deletion)
{
    queue_fill(ch, q, "a");
    read_from(q, STRING("first"));
    CALL(ch, queue_delete, .queue = q->id, .if_unused = true, .if_empty = true);
    CHECK(!queue_exists(ch->connection, q));
}

CASE_ON_STREAM(streams, a_reader_needs_a_prefetch_limit)
{
    SEND(ch, basic_consume, .queue = q->id);
    expect_channel_error(ch, METHOD_basic_consume, 406,
                         "PRECONDITION_FAILED - consumer prefetch count is not set for stream %s", q->label);
}

CASE_ON_STREAM(streams, reading_without_acks_is_not_implemented)
{
    channel_prefetch(ch, 1);
    SEND(ch, basic_consume, .queue = q->id, .no_ack = true);
    expect_connection_error(ch, METHOD_basic_consume, 540,
                            "NOT_IMPLEMENTED - automatic acknowledgement not supported by stream %s", q->label);
}

CASE_ON_STREAM(streams, get_is_not_implemented)
{
    SEND(ch, basic_get, .queue = q->id);
    expect_connection_error(ch, METHOD_basic_get, 540, "NOT_IMPLEMENTED - basic.get not supported by stream queues %s",
                            q->label);
}

CASE_ON_STREAM(streams, purge_is_not_implemented)
{
    SEND(ch, queue_purge, .queue = q->id);
    expect_connection_error(ch, METHOD_queue_purge, 540,
                            "NOT_IMPLEMENTED - queue.purge not supported by stream queues %s", q->label);
}
