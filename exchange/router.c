#include "exchange/router.h"

#include "core/message/delay.h"
#include "core/message/table.h"
#include "exchange/exchange_type.h"

void router_init(struct router *router, router_lookup *lookup)
{
    *router = (struct router){
        .lookup = lookup,
        .queues = RING_OF(struct destination *),
        .volatile_exchanges = RING_OF(struct exchange *),
        .exchanges = RING_OF(struct destination *),
        .keys = RING_OF(struct bytes),
    };
}

void router_free(struct router *router)
{
    RING_EACH (exchange, &router->volatile_exchanges, struct exchange *)
        exchange_destroy(*exchange);
    ring_free(&router->volatile_exchanges);
    ring_free(&router->queues);
    ring_free(&router->exchanges);
    ring_free(&router->keys);
}

struct exchange *router_find_volatile(const struct router *router, struct bytes name)
{
    RING_EACH (exchange, &router->volatile_exchanges, struct exchange *)
        if (bytes_equal((*exchange)->spec.name, name))
            return *exchange;
    return NULL;
}

static void add_keys(struct router *router, struct bytes array)
{
    struct scanner in = scanner_of(array);
    /* Unlike the routing key, these can be of any size, and the cost of matching a topic grows with it. */
    for (struct field field; array_next(&in, &field);)
        if (field.type == FIELD_STRING && field.value.size <= UINT8_MAX)
            RING_PUSH(&router->keys, struct bytes) = field.value;
}

static void collect_keys(struct router *router, const struct message *message)
{
    router->keys.count = 0;
    RING_PUSH(&router->keys, struct bytes) = message_routing_key(message);
    if (message->flags & MESSAGE_HAS_HEADERS)
        add_keys(router, message_cc(message));
    if (message->bcc_size)
        add_keys(router, message_bcc(message));
}

/* The alternate exchange is used when none of the exchange's own bindings match. Whether a match leads to any queue
 * does not count. Reached this way, the default exchange is a direct one without bindings, as in RabbitMQ. */
static void route_through(struct router *router, const struct exchange *exchange, const struct message *message)
{
    if (exchange->delayed_store && delay_of(message) > 0) {
        router_add_match(router, exchange->delayed_store);
        return;
    }
    router->matched = false;
    if (!list_empty(&exchange->bindings))
        exchange->routing->route(exchange, message, router);
    const struct exchange *added = router_find_volatile(router, exchange->spec.name);
    if (added && !list_empty(&added->bindings))
        added->routing->route(added, message, router);
    if (router->matched || !exchange->alternate.data)
        return;
    struct destination *alternate = router->lookup(router, DESTINATION_EXCHANGE, exchange->alternate);
    if (alternate)
        router_add_match(router, alternate);
}

void router_match(struct router *router, const struct exchange *exchange, const struct message *message)
{
    router->queues.count = 0;
    router->visit++;
    collect_keys(router, message);
    if (exchange->spec.name.size == 0)
        exchange_default.route(exchange, message, router);
    else if (!list_empty(&exchange->bindings))
        exchange->routing->route(exchange, message, router);
}

void router_route(struct router *router, struct exchange *exchange, const struct message *message)
{
    router->queues.count = 0;
    router->varies = false;
    exchange->destination.visit = ++router->visit;
    collect_keys(router, message);
    if (exchange->spec.name.size == 0) {
        exchange_default.route(exchange, message, router);
        return;
    }
    route_through(router, exchange, message);
    while (router->exchanges.count) {
        struct destination *next = RING_AT(&router->exchanges, struct destination *, --router->exchanges.count);
        route_through(router, CONTAINER_OF(next, struct exchange, destination), message);
    }
}
