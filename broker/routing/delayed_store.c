#include "broker/routing/delayed_store.h"

#include "broker/model/state.h"
#include "broker/routing/route.h"
#include "core/base/logger.h"

/* The name shows where all replicated logs do, as in health checks. No other queue can have it. */
static struct queue_spec store_spec(void)
{
    return (struct queue_spec){BYTES("amq.delayed"), QUEUE_QUORUM, .durable = true, .arguments = BYTES("")};
}

static void add_placement(struct command *command, struct placement placement, struct buffer *space)
{
    placement_encode(&placement, space);
    command->exchange.store_placement = buffer_bytes(space);
}

void delayed_store_plan(struct broker *broker, const struct exchange_spec *spec, struct command *command,
                        struct buffer *space)
{
    struct queue_spec store = store_spec();
    if (exchange_delays(spec))
        add_placement(command, placement_choose(broker, &(struct policies){0}, &store, &(struct placement_plan){0}),
                      space);
}

void delayed_store_describe(const struct exchange *exchange, struct command *command, struct buffer *space)
{
    const struct declared_queue *store = delayed_store_of(exchange);
    if (!store)
        return;
    command->exchange.store_id = store->identity.id;
    add_placement(command, placement_of(store), space);
}

bool delayed_store_declare(struct vhost *vhost, const struct exchange_spec *spec, const struct command *command,
                           struct error *err)
{
    struct broker *broker = vhost->broker;
    struct exchange *exchange = vhost_find_exchange(vhost, spec->name);
    struct placement placement;
    bool restored = command->exchange.store_id != 0;
    if (exchange && !restored)
        return true;
    if (!placement_decode(&placement, command->exchange.store_placement))
        return error_set(err, ERROR_INTERNAL, "the exchange's messages have no place in the cluster");
    if (!exchange_check_declare(spec, err) || (!restored && !placement_check(broker, &placement, err)))
        return false;
    if (!exchange) {
        uint64_t id = declared_queue_take_id(broker, command->exchange.store_id, err);
        if (!id)
            return false;
        struct queue_spec store = store_spec();
        vhost_add_exchange(vhost, spec);
        exchange = vhost_find_exchange(vhost, spec->name);
        declared_queue_create_for(exchange, vhost, &store, id);
    }
    placement_set(broker, delayed_store_of(exchange), &placement);
    return true;
}

static void report_unroutable(const struct declared_queue *store, const struct message *message)
{
    struct meters *meters = &store->vhost->broker->meters;
    meter_add(meters, &store->delays_for->meter, COUNT_DROP_UNROUTABLE, 1);
    meter_add(meters, &store->vhost->meter, COUNT_DROP_UNROUTABLE, 1);
    meter_add(meters, &meters->node, COUNT_DROP_UNROUTABLE, 1);
    logger_limited(LOGGER_WARNING, "%s dropped a delayed message: no queue is bound for routing key '%.*s'",
                   store->identity.label, BYTES_ARGS(message_routing_key(message)));
}

const struct ring *delayed_store_route(struct queue_host *host, struct queue *from, const struct message *message)
{
    struct broker *broker = CONTAINER_OF(host, struct broker, host);
    struct declared_queue *store = declared_queue_of(from);
    struct route *route = broker->dead_letter_route;
    /* Until then this node may lack bindings that were made while it was down. */
    if (!nodes_have_booted(broker))
        return NULL;
    route_collect_from(route, store->vhost, store->delays_for, message);
    if (route->queues.count == 0 && queue_host_knows_topology(host))
        report_unroutable(store, message);
    return &route->queues;
}
