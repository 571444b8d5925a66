/* The native stream protocol: publishers, deduplication, and what a stream remembers of its clients. */
#include "harness/native_case.h"

static void expect_publish_errors(struct native *n, int publisher, uint64_t first, uint64_t count, int code)
{
    amqp_bytes_t in = native_await(n, KEY_PUBLISH_ERROR)->fields;
    CHECK_EQUAL(wire_number(&in, 1), publisher);
    CHECK_EQUAL(wire_number(&in, 4), count);
    for (uint64_t i = 0; i < count; i++) {
        CHECK_EQUAL(wire_number(&in, 8), first + i);
        CHECK_EQUAL(wire_number(&in, 2), code);
    }
}

/* One frame, with ids that rise from `first`. */
static void send_frame(struct native *n, int publisher, uint64_t first, const char *bodies)
{
    amqp_bytes_t messages = RAW("");
    int count = 0;
    for (const char **body = text_words(bodies); *body; body++, count++)
        messages = wire("r8r", messages, first++, entries_of(*body));
    TELL(n, KEY_PUBLISH, "14r", publisher, count, messages);
}

NATIVE_CASE(native_publishing, every_message_of_a_frame_is_confirmed_and_stored_in_order)
{
    CHECK_OK(publisher_declare(n, 7, "", s));
    send_frame(n, 7, 0, "a b c");
    send_frame(n, 7, 3, "");
    send_frame(n, 7, 3, "d e");
    publisher_expect_confirms(n, 7, 0, 4);
    expect_stream(s, "a b c d e");
}

NATIVE_CASE(native_publishing, a_frame_may_hold_more_messages_than_a_chunk)
{
    enum { COUNT = 70000, EACH = 12 };
    uint8_t *messages = scratch_alloc((size_t)COUNT * EACH);
    for (size_t id = 0; id < COUNT; id++)
        memcpy(messages + id * EACH, raw_number(id, 8).bytes, 8);
    CHECK_OK(publisher_declare(n, 0, "", s));
    TELL(n, KEY_PUBLISH, "14r", 0, COUNT, ((amqp_bytes_t){(size_t)COUNT * EACH, messages}));
    publisher_expect_confirms(n, 0, 0, COUNT - 1);

    CHECK_OK(SUBSCRIBE(n, s, .credit = INT16_MAX));
    uint64_t records = 0;
    while (records < COUNT)
        records += chunk_receive(n).records;
    CHECK_EQUAL(records, COUNT);
}

NATIVE_CASE(native_publishing, publishers_of_a_connection_have_their_own_streams_and_confirms)
{
    const struct queue *other = stream_create(n, "");
    CHECK_OK(publisher_declare(n, 0, "", s));
    CHECK_OK(publisher_declare(n, 200, "", other));
    publisher_send(n, 200, 1, "a");
    publisher_send(n, 0, 1, "b");
    expect_stream(s, "b");
    expect_stream(other, "a");
}

NATIVE_CASE(native_publishing, a_publisher_id_is_taken_until_it_is_deleted)
{
    CHECK_OK(publisher_declare(n, 1, "", s));
    CHECK_EQUAL(publisher_declare(n, 1, "", s), CODE_PRECONDITION_FAILED);
    CHECK_OK(ASK(n, KEY_DELETE_PUBLISHER, "1", 1));
    CHECK_EQUAL(ASK(n, KEY_DELETE_PUBLISHER, "1", 1), CODE_NO_PUBLISHER);
    CHECK_OK(publisher_declare(n, 1, "", s));
}

NATIVE_CASE(native_publishing, an_unknown_publisher_gets_an_error_for_each_message)
{
    send_frame(n, 9, 5, "a b");
    expect_publish_errors(n, 9, 5, 2, CODE_NO_PUBLISHER);
    native_send(n, KEY_PUBLISH, 2, wire("148sr", 9, 1, UINT64_C(7), "value", entries_of("c")));
    expect_publish_errors(n, 9, 7, 1, CODE_NO_PUBLISHER);
    expect_stream(s, "");
}

NATIVE_CASE(native_publishing, without_a_reference_ids_may_repeat_and_fall)
{
    CHECK_OK(publisher_declare(n, 0, "", s));
    publisher_send(n, 0, UINT64_MAX, "a");
    publisher_send(n, 0, 5, "b");
    publisher_send(n, 0, 5, "c");
    expect_stream(s, "a b c");
}

NATIVE_CASE(native_deduplication, an_id_at_or_below_the_last_is_confirmed_and_dropped)
{
    CHECK_OK(publisher_declare(n, 0, "relay", s));
    CHECK_EQUAL(publisher_sequence(n, "relay", s), 0);
    publisher_send(n, 0, 0, "a");
    publisher_send(n, 0, 0, "again");
    publisher_send(n, 0, 10, "b");
    publisher_send(n, 0, 10, "again");
    publisher_send(n, 0, 4, "late");
    publisher_send(n, 0, 11, "c");
    CHECK_EQUAL(publisher_sequence(n, "relay", s), 11);
    expect_stream(s, "a b c");
}

NATIVE_CASE(native_deduplication, only_the_new_part_of_a_frame_is_stored)
{
    CHECK_OK(publisher_declare(n, 0, "relay", s));
    send_frame(n, 0, 1, "a b");
    send_frame(n, 0, 1, "a b c d");
    uint64_t sum = 0;
    for (int left = 6; left > 0;) {
        amqp_bytes_t in = native_await(n, KEY_PUBLISH_CONFIRM)->fields;
        for (wire_take(&in, 5); in.len > 0; left--)
            sum += wire_number(&in, 8);
    }
    CHECK_EQUAL(sum, 1 + 2 + 1 + 2 + 3 + 4);
    expect_stream(s, "a b c d");
}

NATIVE_CASE(native_deduplication, a_batch_is_dropped_whole)
{
    CHECK_OK(publisher_declare(n, 0, "relay", s));
    for (int i = 0; i < 2; i++)
        publisher_send_entry(n, 0, 2, batch_of(UNCOMPRESSED, 2, entries_of("a b")));
    CHECK_EQUAL(publisher_sequence(n, "relay", s), 2);
    expect_contents(ch, s, "a b");
}

NATIVE_CASE(native_deduplication, the_sequence_belongs_to_a_reference_and_a_stream)
{
    const struct queue *other = stream_create(n, "");
    CHECK_OK(publisher_declare(n, 0, "relay", s));
    CHECK_OK(publisher_declare(n, 1, "second", s));
    CHECK_OK(publisher_declare(n, 2, "relay", other));
    publisher_send(n, 0, 9, "a");
    publisher_send(n, 1, 1, "b");
    publisher_send(n, 2, 2, "c");

    struct native *successor = native_open();
    CHECK_EQUAL(publisher_sequence(successor, "relay", other), 2);
    CHECK_OK(publisher_declare(successor, 5, "relay", s));
    publisher_send(successor, 5, 9, "again");
    publisher_send(successor, 5, 10, "d");
    expect_stream(s, "a b d");
}

NATIVE_CASE(native_deduplication, a_reference_is_short_and_used_once_on_a_connection)
{
    CHECK_EQUAL(publisher_declare(n, 0, text_repeat('r', 256), s), CODE_PRECONDITION_FAILED);
    const char *longest = text_repeat('r', 255);
    CHECK_OK(publisher_declare(n, 0, longest, s));
    CHECK_EQUAL(publisher_declare(n, 1, longest, s), CODE_PRECONDITION_FAILED);
    publisher_send(n, 0, 3, "a");
    CHECK_OK(ASK(n, KEY_DELETE_PUBLISHER, "1", 0));
    CHECK_OK(publisher_declare(n, 1, longest, s));
    CHECK_EQUAL(publisher_sequence(n, longest, s), 3);
}

NATIVE_CASE(native_offsets, an_offset_is_stored_by_name_and_may_go_back)
{
    stream_write(n, s, "a");
    CHECK_EQUAL(offset_query(n, "first", s), -1);
    offset_store(n, "first", s, 0);
    offset_store(n, "second", s, 1000);
    offset_store(n, "second", s, 7);
    n = native_open();
    CHECK_EQUAL(offset_query(n, "first", s), 0);
    CHECK_EQUAL(offset_query(n, "second", s), 7);
    CHECK_EQUAL(offset_query(n, "first", stream_create(n, "")), -1);
}

NATIVE_CASE(native_offsets, a_name_that_is_too_long_stores_nothing)
{
    TELL(n, KEY_STORE_OFFSET, "ss8", text_repeat('c', 256), s->name, UINT64_C(1));
    offset_store(n, text_repeat('c', 255), s, 2);
    CHECK_EQUAL(offset_query(n, text_repeat('c', 256), s), -1);
}

NATIVE_CASE(native_offsets, a_stored_offset_is_no_message)
{
    stream_write(n, s, "a");
    offset_store(n, "reader", s, 0);
    stream_write(n, s, "b");
    CHECK_OK(SUBSCRIBE(n, s));
    CHECK_EQUAL(expect_chunks(n, "a b").first, LEVERET_DIFFERS("consecutive-offsets") ? 1 : 2);
    expect_contents(ch, s, "a b");
}

static void leave_marks(struct native *n, const struct queue *s)
{
    CHECK_OK(publisher_declare(n, 0, "relay", s));
    publisher_send(n, 0, 41, "a");
    CHECK_OK(ASK(n, KEY_DELETE_PUBLISHER, "1", 0));
    offset_store(n, "reader", s, 0);
}

static void expect_marks(struct native *n, const struct queue *s)
{
    CHECK_EQUAL(publisher_sequence(n, "relay", s), 41);
    CHECK_EQUAL(offset_query(n, "reader", s), 0);
}

static const struct queue *create_with_marks_trimmed(struct native *n)
{
    const struct queue *s = stream_create(n, "max-length-bytes=10000 stream-max-segment-size-bytes=5000");
    leave_marks(n, s);
    for (int i = 0; i < 40; i++)
        stream_write(n, s, text_repeat('x', 1000));
    EVENTUALLY(stream_statistic(n, s, "first_chunk_id") > 10);
    return s;
}

NATIVE_CASE(native_offsets, offsets_and_sequences_go_with_their_stream)
{
    leave_marks(n, s);
    CHECK_OK(ASK(n, KEY_DELETE, "s", s->name));
    CHECK_OK(ASK(n, KEY_CREATE, "sm", s->name, ""));
    n = native_open();
    CHECK_EQUAL(publisher_sequence(n, "relay", s), 0);
    CHECK_EQUAL(offset_query(n, "reader", s), -1);
}

NATIVE_CASE(native_offsets, retention_keeps_a_sequence)
{
    s = create_with_marks_trimmed(n);
    CHECK_EQUAL(publisher_sequence(n, "relay", s), 41);
    CHECK_EQUAL(offset_query(n, "reader", s), LEVERET_DIFFERS("offsets-outlive-retention") ? 0 : -1);
    CHECK_OK(SUBSCRIBE(n, s, .from = FROM_OFFSET, .at = 0, .credit = 1));
    CHECK(chunk_receive(n).first > 10);
}

NATIVE_CASE_ALONE(restarts, native_sequences_offsets_and_super_streams_stay)
{
    broker_require_restart();
    const char *name = super_stream_create(n, 2);
    const struct queue *trimmed = create_with_marks_trimmed(n);
    leave_marks(n, s);

    broker_restart();
    n = native_open();
    EVENTUALLY(publisher_declare(n, 0, "relay", s) == CODE_OK);
    expect_marks(n, s);
    publisher_send(n, 0, 41, "again");
    publisher_send(n, 0, 42, "b");
    expect_stream(s, "a b");

    EVENTUALLY(publisher_declare(n, 1, "relay", trimmed) == CODE_OK);
    CHECK_EQUAL(publisher_sequence(n, "relay", trimmed), 41);
    if (LEVERET_DIFFERS("offsets-outlive-retention"))
        expect_marks(n, trimmed);
    amqp_bytes_t in = QUERY(n, KEY_PARTITIONS, "s", name);
    CHECK_TEXT(wire_list(&in), text_format("%s-0 %s-1", name, name));
}

NATIVE_CASE_ALONE(alarms, a_native_publisher_is_held_back_until_the_alarm_ends)
{
    CHECK_OK(publisher_declare(n, 0, "", s));
    publisher_send(n, 0, 1, "a");
    struct native *reader = native_open();
    CHECK_OK(SUBSCRIBE(reader, s));
    expect_chunks(reader, "a");

    CONTROL_AT_END("set_disk_free_limit", "50MB");
    CONTROL("set_disk_free_limit", "1000000GB");
    EVENTUALLY(publisher_declare(reader, 0, "", s) == CODE_PRECONDITION_FAILED ||
               ASK(reader, KEY_DELETE_PUBLISHER, "1", 0) != CODE_OK);
    send_frame(n, 0, 2, "b");
    CONTROL("set_disk_free_limit", "50MB");
    publisher_expect_confirms(n, 0, 2, 2);
    expect_chunks(reader, "b");
}
