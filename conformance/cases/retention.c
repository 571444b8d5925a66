/* A stream's segments, and the limits on size and age that remove them.
 * No case reads across segments while they are being removed: a reader of RabbitMQ's can then stall for good. */
#include <stdlib.h>

#include "harness/case.h"

enum { MESSAGE_BYTES = 1000, SEGMENT_BYTES = 5000 };

static const struct queue *create_segmented(struct channel *ch, amqp_table_t limits)
{
    return queue_create_with(ch, STREAM, table_with(limits, "x-stream-max-segment-size-bytes", INTEGER(SEGMENT_BYTES)));
}

static const struct queue *create_limited(struct channel *ch, const char *key, amqp_field_value_t limit)
{
    return create_segmented(ch, TABLE1(key, limit));
}

/* Each body is its number, padded with zeros. */
static void write_numbered(struct channel *ch, const struct queue *q, int first, int count)
{
    const char *bodies = "";
    for (int number = first; number < first + count; number++)
        bodies = text_append(bodies, text_format("%0*d", MESSAGE_BYTES, number));
    queue_fill(ch, q, bodies);
}

static int number_of(const struct message *message)
{
    return (int)strtol(message->body, NULL, 10);
}

static int oldest(struct channel *ch, const struct queue *q)
{
    return number_of(message_first(ch, q));
}

static void expect_invalid(struct channel *ch, const char *key, amqp_field_value_t value)
{
    const struct queue *q = queue_undeclared(STREAM);
    queue_send_declare(ch, q, TABLE1(key, value));
    expect_channel_error(ch, METHOD_queue_declare, 406, "PRECONDITION_FAILED - invalid arg '%s' for %s: ...", key,
                         q->label);
}

CASE(retention, without_limits_every_segment_is_kept_and_read_in_order)
{
    const struct queue *q = create_segmented(ch, NO_FIELDS);
    write_numbered(ch, q, 0, 30);
    consumer_start(ch, q, 100);
    for (int number = 0; number < 30; number++)
        CHECK_EQUAL(number_of(message_receive(ch)), number);
}

CASE(retention, a_live_reader_follows_from_segment_to_segment)
{
    const struct queue *q = create_segmented(ch, NO_FIELDS);
    consumer_start(ch, q, 100);
    write_numbered(ch, q, 0, 30);
    for (int number = 0; number < 30; number++)
        CHECK_EQUAL(number_of(message_receive(ch)), number);
}

CASE(retention, every_offset_in_every_segment_can_be_a_start)
{
    const struct queue *q = create_segmented(ch, NO_FIELDS);
    write_numbered(ch, q, 0, 16);
    consumer_start(ch, q, 100);
    for (int number = 0; number < 16; number++) {
        struct channel *reader = channel_open(ch->connection);
        consumer_start_with(reader, q, 1, TABLE1("x-stream-offset", INTEGER(message_offset(message_receive(ch)))));
        CHECK_EQUAL(number_of(message_receive(reader)), number);
    }
}

CASE(retention, offsets_rise_across_segments)
{
    const struct queue *q = create_segmented(ch, NO_FIELDS);
    int64_t previous = -1;

    write_numbered(ch, q, 0, 30);
    consumer_start(ch, q, 100);
    for (int number = 0; number < 30; number++) {
        int64_t offset = message_offset(message_receive(ch));
        CHECK(offset > previous);
        previous = offset;
    }
    if (LEVERET_DIFFERS("consecutive-offsets"))
        CHECK_EQUAL(previous, 29);
    else
        CHECK(previous > 29);
}

CASE(retention, a_size_limit_removes_the_oldest_segments_and_keeps_the_newest)
{
    const struct queue *q = create_limited(ch, "x-max-length-bytes", INTEGER(4 * SEGMENT_BYTES));
    write_numbered(ch, q, 0, 60);
    EVENTUALLY(oldest(ch, q) >= 25);
    CHECK(oldest(ch, q) <= 50);
}

CASE(retention, an_offset_that_was_removed_means_first)
{
    const struct queue *q = create_limited(ch, "x-max-length-bytes", INTEGER(2 * SEGMENT_BYTES));
    write_numbered(ch, q, 0, 30);
    EVENTUALLY(oldest(ch, q) > 0);
    consumer_start_with(ch, q, 100, TABLE1("x-stream-offset", INTEGER(0)));
    const struct message *message = message_receive(ch);
    CHECK(number_of(message) > 0);
    CHECK(message_offset(message) >= number_of(message));
}

CASE(retention, the_segment_being_written_is_kept_whatever_its_size)
{
    const struct queue *q = queue_create_with(ch, STREAM, TABLE1("x-max-length-bytes", INTEGER(MESSAGE_BYTES)));
    write_numbered(ch, q, 0, 20);
    CHECK_EQUAL(oldest(ch, q), 0);
}

CASE(retention, an_age_limit_removes_old_segments_as_new_ones_fill)
{
    const struct queue *q = create_limited(ch, "x-max-age", STRING("1s"));
    write_numbered(ch, q, 0, 15);
    clock_sleep_ms(1500);
    EVENTUALLY((write_numbered(ch, q, 15, 1), oldest(ch, q) >= 10));
}

CASE(retention, an_age_limit_keeps_young_segments)
{
    const struct queue *q = create_limited(ch, "x-max-age", STRING("1h"));
    write_numbered(ch, q, 0, 30);
    CHECK_EQUAL(oldest(ch, q), 0);
}

CASE(retention, an_age_limit_trims_an_idle_stream)
{
    const struct queue *q = create_limited(ch, "x-max-age", STRING("5s"));
    write_numbered(ch, q, 0, 12);
    if (LEVERET_DIFFERS("idle-streams-are-trimmed")) {
        EVENTUALLY(queue_ready(ch, q) < 12);
        write_numbered(ch, q, 12, 1);
        CHECK(oldest(ch, q) > 0);
    } else {
        int before = oldest(ch, q);
        clock_sleep_ms(7000);
        CHECK_EQUAL(oldest(ch, q), before);
    }
}

CASE(retention, the_segment_size_has_a_second_spelling)
{
    const struct queue *q = queue_create_with(ch, STREAM,
                                              TABLE(ENTRY("x-max-segment-size-bytes", INTEGER(SEGMENT_BYTES)),
                                                    ENTRY("x-max-length-bytes", INTEGER(SEGMENT_BYTES))));
    write_numbered(ch, q, 0, 30);
    if (LEVERET_DIFFERS("segment-size-spelling"))
        EVENTUALLY(oldest(ch, q) > 0);
    else
        CHECK_EQUAL(oldest(ch, q), 0);
}

CASE(retention, the_segment_size_is_fixed_at_declaration)
{
    const struct queue *q = create_segmented(ch, NO_FIELDS);
    queue_send_declare(ch, q, TABLE1("x-stream-max-segment-size-bytes", INTEGER(9000)));
    expect_channel_error(ch, METHOD_queue_declare, 406,
                         "PRECONDITION_FAILED - inequivalent arg 'x-stream-max-segment-size-bytes' for %s: "
                         "received '9000' but current is '5000'",
                         q->label);
}

CASE(retention, a_segment_size_above_3_gigabytes_is_refused)
{
    queue_send_declare(ch, queue_undeclared(STREAM), TABLE1("x-stream-max-segment-size-bytes", INTEGER(3000000001)));
    expect_channel_error(ch, METHOD_queue_declare, 406,
                         "PRECONDITION_FAILED - Exceeded max value for x-stream-max-segment-size-bytes");
}

CASE(retention, bad_limits_are_refused)
{
    expect_invalid(ch, "x-stream-max-segment-size-bytes", INTEGER(-1));
    expect_invalid(ch, "x-max-age", INTEGER(60));
    expect_invalid(ch, "x-max-age", STRING("60"));
    expect_invalid(ch, "x-max-age", STRING("0s"));
    expect_invalid(ch, "x-max-age", STRING("1w"));
}

CASE(retention, an_age_without_a_number_is_refused)
{
    if (LEVERET_DIFFERS("no-internal-error")) {
        expect_invalid(ch, "x-max-age", STRING("forever"));
    } else {
        queue_send_declare(ch, queue_undeclared(STREAM), TABLE1("x-max-age", STRING("forever")));
        expect_connection_error(ch, METHOD_none, 541, "INTERNAL_ERROR");
    }
}
