#include "exchange/route_trace.h"

#include "core/base/sorted_map.h"
#include "core/message/delay.h"
#include "exchange/exchange_type.h"

struct trace {
    struct router *router;
    const struct message *message;
    struct ring *steps;
    struct sorted_map reached; /* Its keys are the addresses of destinations. */
};

/* Returns whether the destination is new. */
static bool reach(struct trace *trace, const struct destination *destination)
{
    size_t before = sorted_map_count(&trace->reached);
    sorted_map_put(&trace->reached, (struct sorted_pair){(uintptr_t)destination, 0});
    return sorted_map_count(&trace->reached) > before;
}

static void add_step(struct trace *trace, const struct exchange *source, struct destination *destination,
                     const struct binding *binding)
{
    bool is_first = reach(trace, destination);
    RING_PUSH(trace->steps, struct route_step) = (struct route_step){source, destination, binding, is_first};
}

/* The indexes of exchanges name only destinations, so this asks a copy of the exchange that has just the one binding.
 */
static bool matches_alone(struct trace *trace, const struct binding *binding)
{
    struct destination end = {.kind = DESTINATION_EXCHANGE, .is_stream = binding->spec.destination->is_stream};
    list_init(&end.bindings);
    struct exchange *copy = exchange_create(&binding->source->spec);
    exchange_bind(copy, &(struct binding_spec){&end, binding->spec.key, binding->spec.arguments});
    router_match(trace->router, copy, trace->message);
    trace->router->exchanges.count = 0;
    exchange_destroy(copy);
    return end.visit == trace->router->visit;
}

static void trace_exchange(struct trace *trace, const struct exchange *exchange)
{
    struct router *router = trace->router;
    router_match(router, exchange, trace->message);
    router->exchanges.count = 0;
    if (exchange->spec.name.size == 0) {
        RING_EACH (queue, &router->queues, struct destination *)
            add_step(trace, exchange, *queue, NULL);
        return;
    }
    uint64_t visit = router->visit;
    size_t count_before = trace->steps->count;
    LIST_EACH (binding, &exchange->bindings, struct binding, in_source)
        if (binding->spec.destination->visit == visit && matches_alone(trace, binding))
            add_step(trace, exchange, binding->spec.destination, binding);
    if (trace->steps->count > count_before || !exchange->alternate.data)
        return;
    struct destination *alternate = router->lookup(router, DESTINATION_EXCHANGE, exchange->alternate);
    if (alternate)
        add_step(trace, exchange, alternate, NULL);
}

uint64_t route_trace(struct router *router, const struct exchange *exchange, const struct message *message,
                     struct ring *steps)
{
    struct trace trace = {.router = router, .message = message, .steps = steps};
    bool is_held = exchange->delayed_store != NULL;
    reach(&trace, &exchange->destination);
    trace_exchange(&trace, exchange);
    for (size_t i = 0; i < steps->count; i++) {
        struct route_step step = RING_AT(steps, struct route_step, i);
        if (!step.is_first || step.destination->kind != DESTINATION_EXCHANGE)
            continue;
        const struct exchange *next = CONTAINER_OF(step.destination, struct exchange, destination);
        is_held |= next->delayed_store != NULL;
        /* As an alternate exchange, the default one routes nothing. */
        if (next->spec.name.size)
            trace_exchange(&trace, next);
    }
    sorted_map_free(&trace.reached);
    return is_held ? delay_of(message) : 0;
}
