#include "protocols/mqtt/delivery.h"

#include "core/base/logger.h"

enum { ALIAS_PROPERTY_SIZE = 3 };

/* ---- Subscriptions ---- */

static uint8_t qos_of(const struct message *message, const struct mqtt_envelope *envelope)
{
    return message_format(message) == FORMAT_MQTT ? envelope->qos : (message->flags & MESSAGE_PERSISTENT) != 0;
}

static struct bytes keep(struct buffer *ids)
{
    struct bytes copy = ids->size ? bytes_copy(buffer_bytes(ids)) : (struct bytes){0};
    buffer_free(ids);
    return copy;
}

struct mqtt_delivery mqtt_delivery_for(const struct mqtt_subscription *subscription, struct message *message)
{
    struct mqtt_envelope envelope = mqtt_envelope_of(message);
    struct buffer ids = {0};
    if (subscription->id)
        mqtt_add_number(&ids, MQTT_SUBSCRIPTION_ID, subscription->id);
    return (struct mqtt_delivery){message, .subscription_ids = keep(&ids),
                                  .qos = MIN(qos_of(message, &envelope), subscription->qos),
                                  .retains = envelope.retains && subscription->keeps_retain};
}

/* A message that matches none has come by a subscription that has ended since, or by another binding. */
static void apply_options(struct mqtt_delivery *delivery, const struct mqtt_connection *connection,
                          const struct mqtt_envelope *envelope, uint8_t queue_qos)
{
    struct topic_space space;
    struct bytes topic = mqtt_message_topic(&space, delivery->message, mqtt_options_of(connection)->is_sparkplug);
    bool is_own = envelope->publisher && envelope->publisher == hash_stable(connection->client_id), is_wanted = false;
    struct buffer ids = {0};
    RING_EACH (subscription, &connection->subscriptions, const struct mqtt_subscription) {
        if (mqtt_is_shared(subscription) || MIN(subscription->qos, 1) != queue_qos ||
            !mqtt_filter_matches(subscription->filter, topic))
            continue;
        is_wanted |= !is_own || !subscription->no_local;
        delivery->is_unwanted = !is_wanted;
        if (is_own && subscription->no_local)
            continue;
        delivery->qos = MAX(delivery->qos, MIN(envelope->qos, subscription->qos));
        delivery->retains |= envelope->retains && subscription->keeps_retain;
        if (subscription->id)
            mqtt_add_number(&ids, MQTT_SUBSCRIPTION_ID, subscription->id);
    }
    delivery->subscription_ids = keep(&ids);
}

struct mqtt_delivery mqtt_delivery_for_session(const struct mqtt_connection *connection, struct message *message,
                                               uint8_t qos)
{
    struct mqtt_delivery delivery = {.message = message};
    if (qos == 0 && !connection->has_options)
        return delivery;
    struct mqtt_envelope envelope = mqtt_envelope_of(message);
    delivery.qos = MIN(qos_of(message, &envelope), qos);
    if (connection->has_options || envelope.qos == 2)
        apply_options(&delivery, connection, &envelope, qos);
    if (delivery.qos == 2 && envelope.identity.size)
        delivery.identity = load_u64(envelope.identity.data) | UINT64_C(1) << 63;
    return delivery;
}

/* ---- The packet ---- */

struct publish_plan {
    struct topic_space space;
    struct bytes topic;
    struct buffer *properties; /* NULL before version 5. */
};

static size_t length_of(const struct mqtt_delivery *delivery, const struct publish_plan *plan)
{
    size_t properties = plan->properties ? mqtt_varint_size(plan->properties->size) + plan->properties->size : 0;
    return 2 + plan->topic.size + (delivery->qos ? 2 : 0) + properties + delivery->message->body_size;
}

static bool fits(const struct mqtt_connection *connection, size_t length)
{
    return 1 + mqtt_varint_size(length) + length <= connection->packet_size_max;
}

static bool make_plan(struct mqtt_connection *connection, const struct mqtt_delivery *delivery,
                      struct publish_plan *plan)
{
    struct mqtt_server *server = connection->server;
    plan->topic = mqtt_message_topic(&plan->space, delivery->message, server->options.is_sparkplug);
    plan->properties = connection->version == MQTT_5 ? &server->list : NULL;
    if (plan->properties) {
        struct mqtt_envelope envelope = mqtt_envelope_of(delivery->message);
        plan->properties->size = 0;
        mqtt_add_message_properties(plan->properties, server, delivery->message, &envelope);
        buffer_add(plan->properties, delivery->subscription_ids);
    }
    if (fits(connection, length_of(delivery, plan)))
        return true;
    logger_limited(LOGGER_WARNING,
                   "a message for MQTT client '%.*s' is rejected: it exceeds the client's maximum packet size of %u",
                   BYTES_ARGS(connection->client_id), connection->packet_size_max);
    return false;
}

bool mqtt_delivery_fits(struct mqtt_connection *connection, const struct mqtt_delivery *delivery)
{
    struct publish_plan plan;
    return make_plan(connection, delivery, &plan);
}

/* As in RabbitMQ, the first topics get the aliases, and keep them. */
static void use_alias(struct mqtt_connection *connection, const struct mqtt_delivery *delivery,
                      struct publish_plan *plan)
{
    struct ring *aliases = &connection->aliases;
    size_t index = 0;
    while (index < aliases->count && !bytes_equal(RING_AT(aliases, struct bytes, index), plan->topic))
        index++;
    if (index == connection->alias_max || !fits(connection, length_of(delivery, plan) + ALIAS_PROPERTY_SIZE + 1))
        return;
    mqtt_add_number(plan->properties, MQTT_ALIAS, (uint32_t)index + 1);
    if (index < aliases->count)
        plan->topic.size = 0;
    else
        RING_PUSH(aliases, struct bytes) = bytes_copy(plan->topic);
}

bool mqtt_delivery_send(struct mqtt_connection *connection, const struct mqtt_delivery *delivery)
{
    struct publish_plan plan;
    if (!make_plan(connection, delivery, &plan))
        return false;
    if (plan.properties && connection->alias_max && plan.topic.size > 1)
        use_alias(connection, delivery, &plan);
    size_t length = length_of(delivery, &plan);
    uint8_t *at = buffer_extend(connection_output(&connection->base), 1 + mqtt_varint_size(length) + length);
    at = put_u8(at, (uint8_t)(PACKET_PUBLISH << 4 | (delivery->is_duplicate ? PUBLISH_DUPLICATE : 0) |
                              delivery->qos << PUBLISH_QOS_SHIFT | (delivery->retains ? PUBLISH_RETAIN : 0)));
    at = put_bytes(put_u16(mqtt_put_varint(at, length), (uint16_t)plan.topic.size), plan.topic);
    if (delivery->qos)
        at = put_u16(at, delivery->id);
    if (plan.properties)
        at = put_bytes(mqtt_put_varint(at, plan.properties->size), buffer_bytes(plan.properties));
    put_bytes(at, message_body(delivery->message));
    return true;
}
