/* Bodies, properties and headers on their way through each type of queue. */
#include "harness/case.h"

enum { FRAME_OVERHEAD = 8 };

/* Its period is a prime, so frames that were swapped or repeated would show. */
static const char *patterned(size_t size)
{
    char *body = scratch_alloc(size);
    for (size_t i = 0; i < size; i++)
        body[i] = (char)(i % 251);
    return body;
}

static void expect_body(struct channel *ch, const char *body, size_t size)
{
    const struct message *message = message_receive(ch);
    CHECK_EQUAL(message->size, size);
    CHECK(memcmp(message->body, body, size) == 0);
}

static const char *headers_after_queue(struct channel *ch, const struct queue *q, amqp_table_t headers)
{
    PUBLISH(ch, .key = q->name, .headers = headers);
    return table_text(table_without(message_first(ch, q)->headers, "x-stream-offset"));
}

static amqp_table_t containers(const char *prefix)
{
    amqp_table_t inner = TABLE(ENTRY("n", INTEGER(1)), ENTRY("list", ARRAY(STRING("a"), BOOLEAN(false))));
    return TABLE(ENTRY(text_format("%sarray", prefix), ARRAY(INTEGER(1), STRING("two"), NESTED(inner))),
                 ENTRY(text_format("%stable", prefix), NESTED(inner)),
                 ENTRY(text_format("%sempty-array", prefix), table_array(NULL, 0)),
                 ENTRY(text_format("%sempty-table", prefix), NESTED(NO_FIELDS)));
}

CASE_ON_EVERY_TYPE(content, a_body_may_be_empty)
{
    PUBLISH(ch, .key = q->name);
    CHECK_EQUAL(message_first(ch, q)->size, 0);
}

CASE_ON_EVERY_TYPE(content, bodies_around_the_frame_size_arrive_intact)
{
    size_t full = DEFAULT_FRAME_MAX - FRAME_OVERHEAD;
    const size_t sizes[] = {1, 255, 256, full - 1, full, full + 1, 2 * full, 3000000};

    consumer_start(ch, q, COUNT_OF(sizes));
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const char *body = patterned(sizes[i]);
        PUBLISH(ch, .key = q->name, .body = body, .size = sizes[i]);
        expect_body(ch, body, sizes[i]);
    }
}

CASE_ON_EVERY_TYPE(content, a_body_is_cut_to_the_consumers_frame_size)
{
    struct channel *narrow = channel_open(connection_open_tuned((struct tuning){.frame_max = MINIMUM_FRAME_MAX}));
    const char *body = patterned(300000);
    PUBLISH(ch, .key = q->name, .body = body, .size = 300000);
    consumer_start(narrow, q, 1);
    expect_body(narrow, body, 300000);
}

CASE_ON_CLASSIC(content, a_body_may_come_in_frames_of_any_size)
{
    SEND(ch, basic_publish, .routing_key = q->id);
    raw_send_header(ch, 4, RAW("\0\0"));
    raw_send_frame(ch, AMQP_FRAME_BODY, RAW("a"));
    raw_send_frame(ch, AMQP_FRAME_BODY, RAW(""));
    raw_send_frame(ch, AMQP_FRAME_BODY, RAW("bcd"));
    expect_contents(ch, q, "abcd");
}

CASE_ON_CLASSIC(content, other_channels_and_heartbeats_may_interrupt_a_message)
{
    struct channel *other = channel_open(ch->connection);
    SEND(ch, basic_publish, .routing_key = q->id);
    raw_send_header(ch, 4, RAW("\0\0"));
    raw_send_frame(ch, AMQP_FRAME_BODY, RAW("sl"));
    raw_send_frame(ch->connection->control, AMQP_FRAME_HEARTBEAT, RAW(""));
    PUBLISH(other, .key = q->name, .body = "fast");
    EVENTUALLY(queue_ready(other, q) == 1);
    raw_send_frame(ch, AMQP_FRAME_BODY, RAW("ow"));
    expect_contents(ch, q, "fast slow");
}

CASE_ON_CLASSIC(content, a_frame_may_arrive_a_byte_at_a_time)
{
    struct channel *other = channel_connect();
    amqp_bytes_t frame = raw_frame(AMQP_FRAME_BODY, ch->number, RAW("abc"));

    SEND(ch, basic_publish, .routing_key = q->id);
    raw_send_header(ch, 3, RAW("\0\0"));
    for (size_t i = 0; i < frame.len; i++) {
        raw_send(ch->connection, (amqp_bytes_t){1, (char *)frame.bytes + i});
        /* Gives the broker a turn, so that it reads the bytes apart. */
        channel_sync(other);
    }
    expect_contents(ch, q, "abc");
}

CASE_ON_CLASSIC(content, a_message_cut_short_by_a_lost_connection_is_dropped)
{
    struct channel *lost = channel_connect();
    consumer_start(lost, q, 0);
    SEND(lost, basic_publish, .routing_key = q->id);
    raw_send_header(lost, 4, RAW("\0\0"));
    raw_send_frame(lost, AMQP_FRAME_BODY, RAW("ha"));
    connection_drop(lost->connection);
    EVENTUALLY(queue_consumers(ch, q) == 0);
    expect_contents(ch, q, "");
}

CASE_ON_EVERY_TYPE(content, a_delivery_names_its_exchange_and_routing_key)
{
    const struct exchange *x = exchange_create(ch, "topic");
    queue_bind(ch, q, x, "#");
    message_publish_keys(ch, x, "a.b");
    const struct message *message = message_first(ch, q);
    CHECK_TEXT(message->exchange, x->name);
    CHECK_TEXT(message->key, "a.b");
}

CASE_ON_EVERY_TYPE(content, properties_come_back_as_published)
{
    PUBLISH(ch, .key = q->name, .properties = properties_sample());
    CHECK_TEXT(properties_text(message_first(ch, q)->properties), properties_text(properties_sample()));
}

CASE_ON_CLASSIC_AND_QUORUM(content, a_message_without_properties_gains_none)
{
    PUBLISH(ch, .key = q->name);
    CHECK_EQUAL(message_first(ch, q)->properties._flags, 0);
}

CASE_ON_STREAM(content, a_message_without_properties_gains_an_offset)
{
    PUBLISH(ch, .key = q->name);
    const struct message *message = message_first(ch, q);
    CHECK_TEXT(table_text(message->headers), "{x-stream-offset=l:0}");
    CHECK_TEXT(properties_text(message->properties),
               LEVERET_DIFFERS("stream-keeps-properties") ? "{}" : "{delivery-mode=l:0x1}");
}

CASE_ON_EVERY_TYPE(content, the_cluster_id_comes_back)
{
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_CLUSTER_ID_FLAG, .cluster_id = bytes_of("east")};
    PUBLISH(ch, .key = q->name, .properties = properties);
    properties = message_first(ch, q)->properties;
    if (q->type != STREAM || LEVERET_DIFFERS("stream-keeps-properties"))
        CHECK_TEXT(properties_text(properties), "{cluster-id=S:'east'}");
    else
        CHECK(!(properties._flags & AMQP_BASIC_CLUSTER_ID_FLAG));
}

CASE_ON_EVERY_TYPE(content, scalar_headers_keep_their_types_and_values)
{
    CHECK_TEXT(headers_after_queue(ch, q, table_of_scalars("")), table_text(table_of_scalars("")));
}

CASE_ON_EVERY_TYPE(content, scalar_headers_that_begin_with_x_keep_their_types_and_values)
{
    CHECK_TEXT(headers_after_queue(ch, q, table_of_scalars("x-")), table_text(table_of_scalars("x-")));
}

CASE_ON_EVERY_TYPE(content, array_and_table_headers_come_back)
{
    bool kept = q->type != STREAM || LEVERET_DIFFERS("stream-keeps-headers");
    CHECK_TEXT(headers_after_queue(ch, q, containers("")), kept ? table_text(containers("")) : "{}");
}

CASE_ON_EVERY_TYPE(content, array_and_table_headers_that_begin_with_x_come_back)
{
    CHECK_TEXT(headers_after_queue(ch, q, containers("x-")), table_text(containers("x-")));
}

CASE_ON_EVERY_TYPE(content, a_decimal_header_comes_back)
{
    amqp_table_t headers = TABLE1("price", DECIMAL(2, 1999));
    if (q->type != STREAM || LEVERET_DIFFERS("stream-keeps-headers")) {
        CHECK_TEXT(headers_after_queue(ch, q, headers), table_text(headers));
    } else {
        PUBLISH(ch, .key = q->name, .headers = headers);
        expect_connection_error(ch, METHOD_none, 541, "INTERNAL_ERROR");
    }
}

CASE_ON_EVERY_TYPE(content, a_header_of_type_capital_l_keeps_its_value)
{
    PUBLISH(ch, .key = q->name, .headers = TABLE1("n", VALUE(U64, u64, 7)));
    const amqp_field_value_t *value = table_find(message_first(ch, q)->headers, "n");
    /* Both letters mean a signed 64-bit integer to the broker. */
    CHECK(value && (value->kind == 'L' || value->kind == 'l'));
    CHECK_EQUAL(value->value.i64, 7);
}

CASE_ON_EVERY_TYPE(content, a_byte_array_header_comes_back)
{
    amqp_bytes_t bytes = RAW("\x00\xff\x01");
    amqp_table_t headers = TABLE1("k", VALUE(BYTES, bytes, bytes));
    bool kept = q->type != STREAM || LEVERET_DIFFERS("stream-keeps-headers");
    CHECK_TEXT(headers_after_queue(ch, q, headers),
               table_text(kept ? headers : TABLE1("k", VALUE(UTF8, bytes, bytes))));
}

CASE_ON_EVERY_TYPE(content, a_long_header_comes_back)
{
    const char *text = text_repeat('h', 100000);
    PUBLISH(ch, .key = q->name, .headers = TABLE1("long", STRING(text)));
    CHECK(strcmp(table_get_string(message_first(ch, q)->headers, "long"), text) == 0);
}
