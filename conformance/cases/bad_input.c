/* Bytes that no sound client sends. */
#include "harness/case.h"

enum { MAX_MESSAGE_BYTES = 16 * 1024 * 1024, MAX_NESTING = 32 };

#define NO_PROPERTIES RAW("\0\0")

/* The outermost table is the first level. */
static amqp_table_t nested(int levels)
{
    amqp_table_t table = TABLE1("k", BOOLEAN(true));
    for (int level = 1; level < levels; level++)
        table = TABLE1("k", NESTED(table));
    return table;
}

static void expect_malformed(struct channel *ch, enum method cause)
{
    expect_connection_error(ch, cause, 501, "FRAME_ERROR - ...");
}

static void expect_unknown_method(struct channel *ch, uint32_t class_id, uint32_t method_id)
{
    amqp_method_number_t method = class_id << 16 | method_id;
    raw_send_method(ch, method, RAW(""));
    if (LEVERET_DIFFERS("close-instead-of-hangup"))
        expect_connection_error(ch, (enum method)method, 503, "COMMAND_INVALID - ...");
    else
        expect_hangup(ch->connection);
}

static void expect_bad_properties(struct channel *ch, amqp_bytes_t properties)
{
    SEND(ch, basic_publish, 0);
    raw_send_header(ch, 0, properties);
    if (LEVERET_DIFFERS("no-internal-error"))
        expect_malformed(ch, METHOD_basic_publish);
    else
        expect_connection_error(ch, METHOD_none, 541, "INTERNAL_ERROR");
}

static void expect_oversized(struct channel *ch, uint64_t size)
{
    expect_channel_error(ch, METHOD_basic_publish, 406,
                         "PRECONDITION_FAILED - message size %llu is larger than configured max size %d",
                         (unsigned long long)size, MAX_MESSAGE_BYTES);
}

/* Declares a server-named, exclusive queue with these bytes as its table. */
static void expect_bad_arguments(struct channel *ch, amqp_bytes_t entries)
{
    amqp_bytes_t table = raw_join(raw_number(entries.len, 4), entries);
    raw_send_method(ch, METHOD_queue_declare, raw_join(RAW("\0\0\0\x04"), table));
    if (LEVERET_DIFFERS("close-instead-of-hangup"))
        expect_malformed(ch, METHOD_queue_declare);
    else
        expect_hangup(ch->connection);
}

CASE_ON_CLASSIC(bad_input, a_malformed_frame_closes_only_its_own_connection)
{
    struct channel *offender = channel_connect();
    consumer_start(ch, q, 0);
    raw_send_frame(offender, 99, RAW("x"));
    expect_malformed(offender, METHOD_none);
    queue_fill(ch, q, "a");
    expect_deliveries(ch, "a");
}

CASE(bad_input, a_wrong_end_marker_is_a_frame_error)
{
    raw_send(ch->connection, RAW("\x08\0\0\0\0\0\0\x00"));
    expect_malformed(ch, METHOD_none);
}

CASE(bad_input, a_frame_above_frame_max_is_refused_from_its_header)
{
    raw_send(ch->connection, RAW("\x01\0\x01\xff\xff\xff\xff"));
    expect_malformed(ch, METHOD_none);
}

CASE(bad_input, the_frame_max_that_counts_is_the_negotiated_one)
{
    struct channel *narrow = channel_open(connection_open_tuned((struct tuning){.frame_max = MINIMUM_FRAME_MAX}));
    raw_send(narrow->connection, raw_join(RAW("\x03\0\x01"), raw_number(MINIMUM_FRAME_MAX + 1, 4)));
    expect_malformed(narrow, METHOD_none);
}

CASE_ON_CLASSIC(bad_input, a_payload_as_large_as_frame_max_is_tolerated)
{
    /* Some clients forget that the limit includes the eight bytes of framing. */
    SEND(ch, basic_publish, .routing_key = q->id);
    raw_send_header(ch, DEFAULT_FRAME_MAX, NO_PROPERTIES);
    raw_send_frame(ch, AMQP_FRAME_BODY, bytes_of(text_repeat('b', DEFAULT_FRAME_MAX)));
    CHECK_EQUAL(message_get(ch, q)->size, DEFAULT_FRAME_MAX);
}

CASE(bad_input, a_method_frame_too_short_to_name_a_method_is_a_frame_error)
{
    raw_send_frame(ch, AMQP_FRAME_METHOD, RAW("\0\x3c"));
    expect_malformed(ch, METHOD_none);
}

CASE(bad_input, a_content_header_too_short_to_hold_a_size_is_a_frame_error)
{
    SEND(ch, basic_publish, 0);
    raw_send_frame(ch, AMQP_FRAME_HEADER, RAW("\0\x3c\0\0"));
    expect_malformed(ch, METHOD_none);
}

CASE(bad_input, a_heartbeat_with_a_payload_is_a_frame_error)
{
    raw_send_frame(ch->connection->control, AMQP_FRAME_HEARTBEAT, RAW("x"));
    expect_malformed(ch, METHOD_none);
}

CASE(bad_input, a_heartbeat_on_a_channel_is_an_unexpected_frame)
{
    raw_send_frame(ch, AMQP_FRAME_HEARTBEAT, RAW(""));
    expect_connection_error(ch, METHOD_none, 505, "UNEXPECTED_FRAME - ...");
}

CASE(bad_input, content_on_channel_0_is_an_unexpected_frame)
{
    raw_send_frame(ch->connection->control, AMQP_FRAME_BODY, RAW("x"));
    expect_connection_error(ch, METHOD_none, 505, "UNEXPECTED_FRAME - ...");
}

CASE(bad_input, a_method_with_too_few_fields_is_a_frame_error)
{
    raw_send_method(ch, METHOD_basic_qos, RAW("\0\0"));
    expect_malformed(ch, METHOD_basic_qos);
}

CASE(bad_input, a_method_with_bytes_to_spare_is_a_frame_error)
{
    raw_send_method(ch, METHOD_tx_select, RAW("x"));
    expect_malformed(ch, METHOD_tx_select);
}

CASE(bad_input, a_string_that_overruns_its_frame_is_a_frame_error)
{
    raw_send_method(ch, METHOD_queue_purge, RAW("\0\0\xffq\0"));
    expect_malformed(ch, METHOD_queue_purge);
}

CASE(bad_input, an_unknown_method_closes_the_connection)
{
    expect_unknown_method(ch, 60, 999);
}

CASE(bad_input, an_unknown_class_closes_the_connection)
{
    expect_unknown_method(ch, 999, 10);
}

CASE(bad_input, an_unknown_field_type_closes_the_connection)
{
    expect_bad_arguments(ch, RAW("\x01k?"));
}

CASE(bad_input, a_field_that_overruns_its_table_closes_the_connection)
{
    expect_bad_arguments(ch, RAW("\x01kS\0\0\0\x09x"));
}

CASE(bad_input, content_without_a_publish_is_an_unexpected_frame)
{
    raw_send_header(ch, 0, NO_PROPERTIES);
    expect_connection_error(ch, METHOD_none, 505,
                            "UNEXPECTED_FRAME - expected method frame, got non method frame instead");
}

CASE(bad_input, a_method_in_place_of_a_content_header_is_an_unexpected_frame)
{
    SEND(ch, basic_publish, 0);
    SEND(ch, tx_select, 0);
    expect_connection_error(
        ch, METHOD_basic_publish, 505,
        "UNEXPECTED_FRAME - expected content header for class 60, got non content header frame instead");
}

CASE(bad_input, a_content_header_of_another_class_is_an_unexpected_frame)
{
    SEND(ch, basic_publish, 0);
    raw_send_frame(ch, AMQP_FRAME_HEADER, RAW("\0\x32\0\0\0\0\0\0\0\0\0\0\0\0"));
    expect_connection_error(ch, METHOD_basic_publish, 505,
                            "UNEXPECTED_FRAME - expected content header for class 60, got one for class 50 instead");
}

CASE(bad_input, a_method_in_place_of_a_body_is_an_unexpected_frame)
{
    SEND(ch, basic_publish, 0);
    raw_send_header(ch, 5, NO_PROPERTIES);
    SEND(ch, tx_select, 0);
    expect_connection_error(ch, METHOD_basic_publish, 505,
                            "UNEXPECTED_FRAME - expected content body, got non content body frame instead");
}

CASE_ON_CLASSIC(bad_input, a_body_longer_than_announced_is_never_delivered)
{
    SEND(ch, basic_publish, .routing_key = q->id);
    raw_send_header(ch, 2, NO_PROPERTIES);
    raw_send_frame(ch, AMQP_FRAME_BODY, RAW("abc"));
    /* RabbitMQ notices only at the next method. */
    SEND(ch, tx_select, 0);
    expect_connection_error(ch, METHOD_basic_publish, 505, "UNEXPECTED_FRAME - ...");
    expect_contents(channel_connect(), q, "");
}

CASE(bad_input, properties_that_overrun_their_frame_close_the_connection)
{
    expect_bad_properties(ch, RAW("\x80\0\x09x"));
}

CASE(bad_input, an_unknown_field_type_in_headers_closes_the_connection)
{
    expect_bad_properties(ch, RAW("\x20\0\0\0\0\x03\x01k?"));
}

CASE_ON_CLASSIC(bad_input, headers_may_nest_32_deep)
{
    PUBLISH(ch, .key = q->name, .headers = nested(MAX_NESTING));
    CHECK_TEXT(table_text(message_get(ch, q)->headers), table_text(nested(MAX_NESTING)));
}

CASE_ON_CLASSIC(bad_input, headers_nested_too_deep_close_the_connection)
{
    PUBLISH(ch, .key = q->name, .body = "a", .headers = nested(MAX_NESTING + 1));
    if (LEVERET_DIFFERS("bounded-nesting"))
        expect_malformed(ch, METHOD_basic_publish);
    else
        expect_contents(ch, q, "a");
}

CASE(bad_input, arguments_nested_too_deep_close_the_connection)
{
    amqp_field_value_t arrays = BOOLEAN(true);
    for (int level = 0; level < 1000; level++)
        arrays = ARRAY(arrays);
    SEND(ch, queue_declare, .exclusive = true, .arguments = TABLE1("k", arrays));
    if (LEVERET_DIFFERS("bounded-nesting"))
        expect_malformed(ch, METHOD_queue_declare);
    else
        CHECK_TEXT(text_of(EXPECT(ch, queue_declare_ok)->queue), "amq.gen-...");
}

CASE_ON_CLASSIC(bad_input, a_message_of_the_maximum_size_is_accepted)
{
    PUBLISH(ch, .key = q->name, .body = text_repeat('b', MAX_MESSAGE_BYTES));
    CHECK_EQUAL(message_get(ch, q)->size, MAX_MESSAGE_BYTES);
}

CASE_ON_CLASSIC(bad_input, an_oversized_message_closes_only_its_channel)
{
    PUBLISH(ch, .key = q->name, .body = text_repeat('b', MAX_MESSAGE_BYTES + 1));
    expect_oversized(ch, MAX_MESSAGE_BYTES + 1);
    expect_contents(ch, q, "");
}

CASE(bad_input, an_oversized_message_is_refused_from_its_content_header)
{
    uint64_t size = UINT64_C(1) << 40;
    SEND(ch, basic_publish, 0);
    raw_send_header(ch, size, NO_PROPERTIES);
    if (LEVERET_DIFFERS("oversized-refused-early")) {
        expect_oversized(ch, size);
    } else {
        expect_silence(channel_open(ch->connection));
        CHECK(!ch->inbox);
    }
}

CASE_ON_CLASSIC(bad_input, a_refusal_quotes_the_bad_value)
{
    SEND(ch, queue_bind, .queue = q->id, .exchange = bytes_of("amq.match"),
         .arguments = TABLE1("x-match", STRING("most")));
    const char *text = text_of(EXPECT(ch, channel_close)->reply_text);
    CHECK(strstr(text, "most"));
    CHECK_EQUAL(strstr(text, "<<") == NULL, LEVERET_DIFFERS("no-erlang-terms"));
}
