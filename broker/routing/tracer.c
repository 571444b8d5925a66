#include "broker/routing/tracer.h"

#include "broker/model/state.h"
#include "broker/routing/outbox.h"
#include "core/base/logger.h"
#include "core/message/table.h"

#define TRACE_EXCHANGE BYTES("amq.rabbitmq.trace")
#define WAITING_MAX (64 * MIB)

struct tracer {
    struct broker *broker;
    struct route route;
    struct outbox outbox;
    struct task send;
};

static void send_copies(struct task *task)
{
    struct tracer *tracer = CONTAINER_OF(task, struct tracer, send);
    outbox_send(&tracer->outbox, tracer->broker, task);
}

void tracer_set(struct vhost *vhost, bool on)
{
    struct tracer *tracer = vhost->tracer;
    if (on && !tracer) {
        vhost->tracer = xmalloc(sizeof *tracer);
        *vhost->tracer = (struct tracer){.broker = vhost->broker, .route = ROUTE_EMPTY, .send.run = send_copies};
        outbox_init(&vhost->tracer->outbox);
    } else if (!on && tracer) {
        task_cancel(&tracer->send);
        outbox_clear(&tracer->outbox);
        route_free(&tracer->route);
        free(tracer);
        vhost->tracer = NULL;
    }
}

static void add_int32(struct buffer *out, struct bytes key, uint32_t value)
{
    uint8_t wire[sizeof value];
    put_u32(wire, value);
    table_add(out, key, (struct field){FIELD_INT32, {wire, sizeof wire}});
}

static void add_properties(struct buffer *out, const struct message *message)
{
    struct properties properties;
    message_decode_properties(message, &properties);
    size_t table = table_begin(out, BYTES("properties"), FIELD_TABLE);
    for (enum property property = 0; property < PROPERTY_COUNT; property++) {
        struct bytes key = property_name(property), value = properties_get(&properties, property);
        if (!properties_have(&properties, property))
            continue;
        if (property == PROPERTY_DELIVERY_MODE || property == PROPERTY_PRIORITY)
            add_int32(out, key, value.data[0]);
        else if (property == PROPERTY_TIMESTAMP)
            add_int32(out, key, (uint32_t)load_u64(value.data));
        else
            table_add(out, key, (struct field){property == PROPERTY_HEADERS ? FIELD_TABLE : FIELD_STRING, value});
    }
    buffer_end_long(out, table);
}

static void add_common_headers(struct buffer *out, struct trace_source source, const struct message *message)
{
    table_add_string(out, BYTES("exchange_name"), message_exchange(message));
    size_t keys = table_begin(out, BYTES("routing_keys"), FIELD_ARRAY);
    message_add_routing_keys(out, message);
    buffer_add(out, message_bcc(message));
    buffer_end_long(out, keys);
    add_properties(out, message);
    table_add_string(out, BYTES("node"), bytes_of(source.client->broker->options.node_name));
    table_add_string(out, BYTES("vhost"), source.client->vhost->name);
    table_add_string(out, BYTES("connection"), bytes_of(source.connection.text));
    add_int32(out, BYTES("channel"), source.channel);
    table_add_string(out, BYTES("user"), source.client->principal->name);
}

static void send_copy(struct vhost *vhost, const struct message_parts *parts, struct bytes headers)
{
    struct tracer *tracer = vhost->tracer;
    if (tracer->outbox.size >= WAITING_MAX) {
        logger_limited(LOGGER_WARNING, "the firehose of vhost '%.*s' has fallen behind, and left out a message",
                       BYTES_ARGS(vhost->name));
        return;
    }
    struct properties properties = {0};
    properties_set(&properties, PROPERTY_HEADERS, headers);
    struct message *copy = message_compose(parts, &properties);
    route_collect(&tracer->route, vhost, copy);
    outbox_add(&tracer->outbox, copy, &tracer->route, 0, (struct confirm_token){0});
    message_release(copy);
    loop_defer(tracer->broker->loop, &tracer->send);
}

/* Takes over `headers`, which has those of this kind of event. */
static void trace(struct trace_source source, const struct message *message, const char *event, struct bytes subject,
                  struct buffer *headers)
{
    if (!bytes_equal(message_exchange(message), TRACE_EXCHANGE)) {
        struct buffer key = {0};
        buffer_format(&key, "%s.", event);
        buffer_add(&key, subject);
        key.size = MIN(key.size, UINT8_MAX);
        add_common_headers(headers, source, message);
        struct message_parts parts = {
            .exchange = TRACE_EXCHANGE, .routing_key = buffer_bytes(&key), .body = message_body(message)};
        send_copy(source.client->vhost, &parts, buffer_bytes(headers));
        buffer_free(&key);
    }
    buffer_free(headers);
}

void tracer_publish(struct trace_source source, const struct message *message, const struct route *route)
{
    struct buffer headers = {0};
    size_t queues = table_begin(&headers, BYTES("routed_queues"), FIELD_ARRAY);
    for (size_t i = 0; i < route->queues.count; i++)
        array_add(&headers, (struct field){FIELD_STRING, route_queue(route, i)->identity->spec.name});
    buffer_end_long(&headers, queues);
    trace(source, message, "publish", message_exchange(message), &headers);
}

void tracer_deliver(struct trace_source source, const struct queue *queue, const struct delivery *delivery)
{
    struct buffer headers = {0};
    add_int32(&headers, BYTES("redelivered"), delivery->redelivered);
    trace(source, delivery->message, "deliver", queue->identity->spec.name, &headers);
}
