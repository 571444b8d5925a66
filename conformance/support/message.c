#include "support/message.h"

#include <inttypes.h>
#include <string.h>

#include "support/check.h"
#include "support/scratch.h"
#include "support/table.h"

enum { READER_PREFETCH = 100 };

void message_publish(struct channel *channel, struct publication publication)
{
    amqp_bytes_t body =
        publication.size > 0 ? (amqp_bytes_t){publication.size, (void *)publication.body} : bytes_of(publication.body);

    if (publication.headers.num_entries > 0) {
        publication.properties._flags |= AMQP_BASIC_HEADERS_FLAG;
        publication.properties.headers = publication.headers;
    }
    check_trace("sent", channel->number, METHOD_basic_publish);
    int status =
        amqp_basic_publish(channel->connection->state, channel->number, bytes_of(publication.exchange),
                           bytes_of(publication.key), publication.mandatory, false, &publication.properties, body);
    CHECK_EQUAL(status, AMQP_STATUS_OK);
}

void message_publish_keys(struct channel *channel, const struct exchange *exchange, const char *keys)
{
    for (const char **key = text_words(keys); *key; key++)
        PUBLISH(channel, .exchange = exchange->name, .key = *key, .body = *key);
}

struct channel *channel_open_confirming(struct connection *connection)
{
    struct channel *channel = channel_open(connection);
    CALL(channel, confirm_select, 0);
    return channel;
}

bool message_offer(struct channel *channel, struct publication publication)
{
    message_publish(channel, publication);
    bool refused = channel_peek(channel) == METHOD_basic_nack;
    channel_await(channel, refused ? METHOD_basic_nack : METHOD_basic_ack);
    return !refused;
}

const char *queue_offer(struct channel *channel, const struct queue *queue, const char *bodies)
{
    struct channel *publisher = channel_open_confirming(channel->connection);
    amqp_basic_properties_t persistent = {._flags = AMQP_BASIC_DELIVERY_MODE_FLAG,
                                          .delivery_mode = AMQP_DELIVERY_PERSISTENT};
    const char *taken = "";

    for (const char **body = text_words(bodies); *body; body++) {
        if (OFFER(publisher, .key = queue->name, .body = *body, .properties = persistent))
            taken = text_append(taken, *body);
    }
    channel_close(publisher);
    return taken;
}

void queue_fill(struct channel *channel, const struct queue *queue, const char *bodies)
{
    CHECK_TEXT(queue_offer(channel, queue, bodies), bodies);
}

const struct message *message_of(const struct event *event)
{
    struct message message = {.properties = event->properties, .body = event->body.bytes, .size = event->body.len};

    if (event->properties._flags & AMQP_BASIC_HEADERS_FLAG)
        message.headers = event->properties.headers;
    if (event->method == METHOD_basic_deliver) {
        const amqp_basic_deliver_t *deliver = event->fields;
        message.consumer = text_of(deliver->consumer_tag);
        message.tag = deliver->delivery_tag;
        message.redelivered = deliver->redelivered;
        message.exchange = text_of(deliver->exchange);
        message.key = text_of(deliver->routing_key);
    } else if (event->method == METHOD_basic_get_ok) {
        const amqp_basic_get_ok_t *got = event->fields;
        message.tag = got->delivery_tag;
        message.redelivered = got->redelivered;
        message.remaining = got->message_count;
        message.exchange = text_of(got->exchange);
        message.key = text_of(got->routing_key);
    } else {
        const amqp_basic_return_t *returned = event->fields;
        message.exchange = text_of(returned->exchange);
        message.key = text_of(returned->routing_key);
    }
    return scratch_copy(&message, sizeof message);
}

const struct message *message_get(struct channel *channel, const struct queue *queue)
{
    SEND(channel, basic_get, .queue = queue->id);
    return message_of(channel_await(channel, METHOD_basic_get_ok));
}

const struct message *message_await(struct channel *channel, const struct queue *queue)
{
    EVENTUALLY(queue_ready(channel, queue) > 0);
    return message_get(channel, queue);
}

const struct message *message_receive(struct channel *channel)
{
    return message_of(channel_await(channel, METHOD_basic_deliver));
}

const struct message *message_first(struct channel *channel, const struct queue *queue)
{
    struct channel *reader = channel_open(channel->connection);
    consumer_start(reader, queue, 1);
    const struct message *message = message_receive(reader);
    channel_close(reader);
    return message;
}

int64_t message_offset(const struct message *message)
{
    return table_get_long(message->headers, "x-stream-offset");
}

void message_ack(struct channel *channel, const struct message *message)
{
    SEND(channel, basic_ack, .delivery_tag = message->tag);
}

void message_requeue(struct channel *channel, const struct message *message)
{
    SEND(channel, basic_reject, .delivery_tag = message->tag, .requeue = true);
}

void message_reject(struct channel *channel, const struct message *message)
{
    SEND(channel, basic_reject, .delivery_tag = message->tag);
}

amqp_basic_properties_t properties_expiring(const char *expiration)
{
    return (amqp_basic_properties_t){._flags = AMQP_BASIC_EXPIRATION_FLAG, .expiration = bytes_of(expiration)};
}

amqp_basic_properties_t properties_with_priority(uint8_t priority)
{
    return (amqp_basic_properties_t){._flags = AMQP_BASIC_PRIORITY_FLAG, .priority = priority};
}

const char *properties_text(amqp_basic_properties_t properties)
{
    const struct {
        amqp_flags_t flag;
        const char *name;
        amqp_field_value_t value;
    } rows[] = {
        {AMQP_BASIC_CONTENT_TYPE_FLAG, "content-type", VALUE(UTF8, bytes, properties.content_type)},
        {AMQP_BASIC_CONTENT_ENCODING_FLAG, "content-encoding", VALUE(UTF8, bytes, properties.content_encoding)},
        {AMQP_BASIC_DELIVERY_MODE_FLAG, "delivery-mode", INTEGER(properties.delivery_mode)},
        {AMQP_BASIC_PRIORITY_FLAG, "priority", INTEGER(properties.priority)},
        {AMQP_BASIC_CORRELATION_ID_FLAG, "correlation-id", VALUE(UTF8, bytes, properties.correlation_id)},
        {AMQP_BASIC_REPLY_TO_FLAG, "reply-to", VALUE(UTF8, bytes, properties.reply_to)},
        {AMQP_BASIC_EXPIRATION_FLAG, "expiration", VALUE(UTF8, bytes, properties.expiration)},
        {AMQP_BASIC_MESSAGE_ID_FLAG, "message-id", VALUE(UTF8, bytes, properties.message_id)},
        {AMQP_BASIC_TIMESTAMP_FLAG, "timestamp", TIMESTAMP(properties.timestamp)},
        {AMQP_BASIC_TYPE_FLAG, "type", VALUE(UTF8, bytes, properties.type)},
        {AMQP_BASIC_USER_ID_FLAG, "user-id", VALUE(UTF8, bytes, properties.user_id)},
        {AMQP_BASIC_APP_ID_FLAG, "app-id", VALUE(UTF8, bytes, properties.app_id)},
        {AMQP_BASIC_CLUSTER_ID_FLAG, "cluster-id", VALUE(UTF8, bytes, properties.cluster_id)},
    };
    amqp_table_t present = NO_FIELDS;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (properties._flags & rows[i].flag)
            present = table_with(present, rows[i].name, rows[i].value);
    }
    return table_text(present);
}

amqp_basic_properties_t properties_sample(void)
{
    return (amqp_basic_properties_t){
        ._flags = AMQP_BASIC_CONTENT_TYPE_FLAG | AMQP_BASIC_CONTENT_ENCODING_FLAG | AMQP_BASIC_DELIVERY_MODE_FLAG |
                  AMQP_BASIC_PRIORITY_FLAG | AMQP_BASIC_CORRELATION_ID_FLAG | AMQP_BASIC_REPLY_TO_FLAG |
                  AMQP_BASIC_EXPIRATION_FLAG | AMQP_BASIC_MESSAGE_ID_FLAG | AMQP_BASIC_TIMESTAMP_FLAG |
                  AMQP_BASIC_TYPE_FLAG | AMQP_BASIC_USER_ID_FLAG | AMQP_BASIC_APP_ID_FLAG,
        .content_type = bytes_of("application/json"),
        .content_encoding = bytes_of("gzip"),
        .delivery_mode = AMQP_DELIVERY_PERSISTENT,
        .priority = 3,
        .correlation_id = bytes_of("request 7"),
        .reply_to = bytes_of("replies/for me%"),
        .expiration = bytes_of("3600000"),
        .message_id = bytes_of("urn:uuid:550e8400-e29b-41d4-a716-446655440000"),
        .timestamp = 1700000000,
        .type = bytes_of("order.created"),
        .user_id = bytes_of(broker_user()),
        .app_id = bytes_of("shop"),
    };
}

void channel_prefetch(struct channel *channel, uint16_t count)
{
    CALL(channel, basic_qos, .prefetch_count = count);
}

const char *consumer_start_with(struct channel *channel, const struct queue *queue, uint16_t prefetch,
                                amqp_table_t arguments)
{
    if (prefetch > 0)
        channel_prefetch(channel, prefetch);
    return text_of(CALL(channel, basic_consume, .queue = queue->id, .arguments = arguments)->consumer_tag);
}

const char *consumer_start(struct channel *channel, const struct queue *queue, uint16_t prefetch)
{
    amqp_table_t arguments = queue->type == STREAM ? TABLE1("x-stream-offset", STRING("first")) : NO_FIELDS;
    return consumer_start_with(channel, queue, prefetch, arguments);
}

void consumer_cancel(struct channel *channel, const char *tag)
{
    CHECK_TEXT(text_of(CALL(channel, basic_cancel, .consumer_tag = bytes_of(tag))->consumer_tag), tag);
}

static const char *append_message(const char *list, const struct message *message)
{
    return text_append(list, text_format("%s%s", message->body, message->redelivered ? "*" : ""));
}

const struct message *expect_deliveries(struct channel *channel, const char *bodies)
{
    const struct message *last = NULL;
    const char *delivered = "";

    for (const char **body = text_words(bodies); *body; body++) {
        last = message_receive(channel);
        delivered = append_message(delivered, last);
    }
    CHECK_TEXT(delivered, bodies);
    return last;
}

void expect_no_delivery(struct channel *channel, const struct queue *queue)
{
    queue_ready(channel, queue);
    expect_silence(channel);
}

void expect_contents(struct channel *channel, const struct queue *queue, const char *bodies)
{
    const char *marker = text_unique();
    const char *contents = "";

    PUBLISH(channel, .key = queue->name, .body = marker);
    /* Otherwise the reader could overtake a requeue that the broker has yet to read. */
    channel_sync(channel);
    struct channel *reader = channel_open(channel->connection);
    consumer_start(reader, queue, READER_PREFETCH);
    for (;;) {
        const struct message *message = message_receive(reader);
        message_ack(reader, message);
        if (strcmp(message->body, marker) == 0)
            break;
        /* A stream keeps the markers of earlier calls. */
        if (!check_matches(message->body, "conformance-..."))
            contents = append_message(contents, message);
    }
    channel_close(reader);
    CHECK_TEXT(contents, bodies);
}

void expect_get_empty(struct channel *channel, const struct queue *queue)
{
    SEND(channel, basic_get, .queue = queue->id);
    channel_await(channel, METHOD_basic_get_empty);
}

void expect_confirms(struct channel *channel, uint64_t first, uint64_t last)
{
    uint64_t count = last - first + 1;
    bool *confirmed = scratch_alloc(count * sizeof *confirmed);

    while (count > 0) {
        const amqp_basic_ack_t *ack = EXPECT(channel, basic_ack);
        uint64_t tag = ack->delivery_tag;
        if (tag < first || tag > last || confirmed[tag - first])
            check_fail("confirm %" PRIu64 " is repeated, or outside %" PRIu64 " to %" PRIu64, tag, first, last);
        for (uint64_t i = ack->multiple ? 0 : tag - first; i <= tag - first; i++) {
            count -= !confirmed[i];
            confirmed[i] = true;
        }
    }
}

const struct message *expect_return(struct channel *channel)
{
    const struct event *event = channel_await(channel, METHOD_basic_return);
    const amqp_basic_return_t *returned = event->fields;

    CHECK_EQUAL(returned->reply_code, 312);
    CHECK_TEXT(text_of(returned->reply_text), "NO_ROUTE");
    return message_of(event);
}
