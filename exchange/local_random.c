/* The x-local-random exchange: one bound queue, chosen at random among those that this node serves. If it serves none,
 * the choice is among all, where RabbitMQ would drop the message. */
#include "exchange/exchange_type.h"

static bool check_binding(const struct binding_spec *spec, struct error *err)
{
    return spec->key.size == 0 ||
           error_set(err, ERROR_INVALID, "Non empty binding '%.*s' key not permitted", BYTES_ARGS(spec->key));
}

static void route(const struct exchange *exchange, const struct message *message, struct router *router)
{
    uint64_t counts[2] = {0}; /* Of the other destinations, and of the local ones. */
    LIST_EACH (binding, &exchange->bindings, struct binding, in_source)
        counts[router_is_local(router, binding->spec.destination)]++;
    bool has_local = counts[true] > 0;
    uint64_t skipped = hash_stable(hash_key_u64(&router->visit)) % MAX(counts[has_local], 1);
    LIST_EACH (binding, &exchange->bindings, struct binding, in_source)
        if (router_is_local(router, binding->spec.destination) == has_local && skipped-- == 0)
            router_add_match(router, binding->spec.destination);
    router->varies = true;
}

const struct exchange_type exchange_local_random = {
    .name = "x-local-random", .since = 2, .check_binding = check_binding, .route = route};
