#include "broker/publish.h"

#include "broker/broker.h"
#include "message/table.h"

void route_free(struct route *route)
{
    buffer_free(&route->key);
    ring_free(&route->queues);
}

static bool find_exchange(struct route *route, struct client *client, struct bytes name, struct error *err)
{
    if (route->generation == client->broker->generation && bytes_equal(name, route->exchange->spec.name))
        return true;
    if (!client_check_access(client, ACCESS_WRITE, DESTINATION_EXCHANGE, name, err))
        return false;
    struct exchange *exchange = vhost_find_exchange(client->vhost, name);
    if (!exchange)
        return vhost_lacks(client->vhost, DESTINATION_EXCHANGE, name, err);
    if (exchange->spec.internal)
        return error_set(err, REPLY_ACCESS_REFUSED, "cannot publish to internal %s",
                         vhost_label(client->vhost, DESTINATION_EXCHANGE, name).text);
    route->generation = client->broker->generation;
    route->exchange = exchange;
    route->has_key = false;
    return true;
}

static bool check_key_header(struct bytes headers, struct bytes name, struct field *field, struct error *err)
{
    if (!table_find(headers, name, field))
        *field = (struct field){FIELD_ARRAY, {0}};
    return field->type == FIELD_ARRAY ||
           error_set(err, REPLY_PRECONDITION_FAILED, "invalid message: the %.*s header must be an array, not a %s",
                     BYTES_ARGS(name), field_type_name(field->type));
}

static struct message *without_bcc(const struct message *message, struct bytes bcc)
{
    struct buffer headers = {0};
    struct scanner in = scanner_of(message_headers(message));
    struct bytes key;
    for (struct field field; table_next(&in, &key, &field);)
        if (!bytes_equal(key, BYTES("BCC")))
            table_add(&headers, key, field);
    struct message_parts parts = message_parts(message);
    struct properties properties;
    message_decode_properties(message, &properties);
    properties_set(&properties, PROPERTY_HEADERS, buffer_bytes(&headers));
    parts.bcc = bcc;
    struct message *edited = message_compose(&parts, &properties);
    buffer_free(&headers);
    return edited;
}

static bool prepare_headers(struct message **message, struct error *err)
{
    struct bytes headers = message_headers(*message);
    struct field cc, bcc;
    if (!check_key_header(headers, BYTES("CC"), &cc, err) || !check_key_header(headers, BYTES("BCC"), &bcc, err))
        return false;
    if (bcc.value.data) {
        struct message *edited = without_bcc(*message, bcc.value);
        message_release(*message);
        *message = edited;
    }
    return true;
}

static void collect(struct route *route, struct vhost *vhost, const struct message *message)
{
    router_route(&vhost->router, route->exchange, message);
    route->queues.count = 0;
    for (size_t i = 0; i < vhost->router.queues.count; i++) {
        struct declared_queue *queue = declared_queue_at(*(struct destination **)ring_at(&vhost->router.queues, i));
        if (!queue->leaving)
            *(struct declared_queue **)ring_push(&route->queues) = queue;
    }
}

bool route_find(struct route *route, struct client *client, struct message **message, struct error *err)
{
    bool has_headers = (*message)->flags & MESSAGE_HAS_HEADERS;
    if (!find_exchange(route, client, message_exchange(*message), err) ||
        (has_headers && !prepare_headers(message, err)))
        return false;
    struct bytes key = message_routing_key(*message);
    if (!has_headers && route->has_key && bytes_equal(key, buffer_bytes(&route->key)))
        return true;
    collect(route, client->vhost, *message);
    route->has_key = !has_headers && !client->vhost->router.used_properties;
    route->key.size = 0;
    buffer_add(&route->key, key);
    return true;
}

bool route_publish(const struct route *route, struct message *message, struct receipt receipt, size_t *served)
{
    for (*served = 0; *served < route->queues.count;)
        if (!queue_publish(route_queue(route, (*served)++)->handle, message, receipt))
            return false;
    return true;
}

void broker_await_room(struct broker *broker, struct task *task)
{
    store_await_room(broker->host.store, task);
}
