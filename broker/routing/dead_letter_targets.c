#include "broker/routing/dead_letter_targets.h"

static void add_queue(struct ring *ids, struct destination *destination)
{
    RING_PUSH(ids, uint64_t) = declared_queue_at(destination)->identity.id;
}

static bool routes_by_key(const struct exchange *exchange)
{
    struct bytes type = exchange_type_name(exchange->spec.type);
    return bytes_equal(type, BYTES("direct")) || bytes_equal(type, BYTES("topic")) ||
           bytes_equal(type, BYTES("fanout"));
}

static void reach(struct vhost *vhost, struct destination *destination, struct ring *exchanges, struct ring *ids)
{
    if (!destination || destination->visit == vhost->router.visit)
        return;
    destination->visit = vhost->router.visit;
    if (destination->kind == DESTINATION_QUEUE)
        add_queue(ids, destination);
    else
        RING_PUSH(exchanges, struct exchange *) = CONTAINER_OF(destination, struct exchange, destination);
}

/* Follows every binding, whatever its key. Returns whether a message's way depends on nothing but its routing key. */
static bool add_reachable(struct vhost *vhost, struct exchange *first, struct ring *ids)
{
    struct ring exchanges = RING_OF(struct exchange *);
    bool by_key = true;
    vhost->router.visit++;
    reach(vhost, &first->destination, &exchanges, ids);
    for (; exchanges.count; ring_pop(&exchanges)) {
        const struct exchange *exchange = RING_AT(&exchanges, struct exchange *, 0);
        by_key = by_key && routes_by_key(exchange);
        LIST_EACH (binding, &exchange->bindings, struct binding, in_source)
            reach(vhost, binding->spec.destination, &exchanges, ids);
        if (exchange->alternate.data)
            reach(vhost, vhost_find_destination(vhost, DESTINATION_EXCHANGE, exchange->alternate), &exchanges, ids);
    }
    ring_free(&exchanges);
    return by_key;
}

static void add_routed(struct vhost *vhost, struct exchange *exchange, struct bytes key, struct ring *ids)
{
    struct message_parts parts = {exchange->spec.name, key, .bcc = BYTES(""), .body = BYTES("")};
    struct message *probe = message_compose(&parts, &(struct properties){0});
    router_route(&vhost->router, exchange, probe);
    for (size_t i = 0; i < vhost->router.queues.count; i++)
        add_queue(ids, RING_AT(&vhost->router.queues, struct destination *, i));
    message_release(probe);
}

void dead_letter_targets(const struct declared_queue *queue, struct ring *ids)
{
    const struct settings *settings = queue->identity.settings;
    struct vhost *vhost = queue->vhost;
    if (!settings_have(settings, SETTING_DEAD_LETTER_EXCHANGE))
        return;
    struct exchange *exchange = vhost_find_exchange(vhost, settings_string(settings, SETTING_DEAD_LETTER_EXCHANGE));
    if (!exchange)
        return;
    bool has_key = settings_have(settings, SETTING_DEAD_LETTER_ROUTING_KEY);
    if (add_reachable(vhost, exchange, ids) && has_key) {
        ids->count = 0;
        add_routed(vhost, exchange, settings_string(settings, SETTING_DEAD_LETTER_ROUTING_KEY), ids);
    } else if (exchange->spec.name.size == 0) {
        /* A dead letter keeps its own routing key, which may name any queue. */
        HASH_EACH (other, &vhost->queues, struct declared_queue, by_name)
            add_queue(ids, &other->destination);
    }
}
