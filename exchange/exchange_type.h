/* exchange_type.h: what an exchange type implements, and what it may call. Private to this folder. */
#pragma once

#include "exchange/router.h"

/* A binding with what this folder keeps beside it, in one allocation. */
struct binding_record {
    struct list in_group; /* First, so that a route finds the destination on the same cache line. */
    struct binding binding;
    void *group; /* Where in its index the type has put the binding. */
    struct hash_link by_identity;
    uint8_t identity[]; /* The destination's address, the key and the sorted arguments. `binding` points into it. */
};

/* All but `name` and `route` may be NULL. So may `route`, in a type that delegates its routing. */
struct exchange_type {
    const char *name;
    uint8_t since; /* The feature version that introduced the type; zero for the first. */
    bool (*check_declare)(const struct exchange_spec *spec, struct error *err);
    bool (*check_binding)(const struct binding_spec *spec, struct error *err);
    /* The size of the zeroed `index` that an exchange has for as long as it has bindings. */
    size_t index_size;
    void (*free_index)(void *index);
    void (*bind)(void *index, struct binding_record *record);
    void (*unbind)(void *index, struct binding_record *record);
    bool chooses_from_index; /* It matches one of the bindings there, so a retired one must not stay. */
    /* Calls router_add_match() for each match. Only the default exchange is asked while it has no bindings. */
    void (*route)(const struct exchange *exchange, const struct message *message, struct router *router);
};

extern const struct exchange_type exchange_default, exchange_direct, exchange_fanout, exchange_headers, exchange_topic;
extern const struct exchange_type exchange_consistent_hash, exchange_super_stream, exchange_delayed,
    exchange_local_random, exchange_federation_upstream;

/* For the `routing` of an exchange whose spec has passed its check. */
const struct exchange_type *exchange_routing_type(const struct exchange_spec *spec);

/* Asks one exchange's own bindings, and goes no further. The caller must empty router->exchanges. */
void router_match(struct router *router, const struct exchange *exchange, const struct message *message);

static inline struct bytes router_key(const struct router *router, size_t index)
{
    return RING_AT(&router->keys, const struct bytes, index);
}

static inline bool router_is_local(const struct router *router, struct destination *destination)
{
    return destination->kind == DESTINATION_QUEUE && router->is_local && router->is_local(destination);
}

static inline void router_add_match(struct router *router, struct destination *destination)
{
    if (destination->is_deleted)
        return;
    router->matched = true;
    if (destination->visit == router->visit)
        return;
    destination->visit = router->visit;
    struct ring *reached = destination->kind == DESTINATION_QUEUE ? &router->queues : &router->exchanges;
    RING_PUSH(reached, struct destination *) = destination;
}

/* `group` is a list of struct binding_record, by `in_group`. */
static inline void router_add_matches(struct router *router, const struct list *group)
{
    LIST_EACH (record, group, struct binding_record, in_group)
        router_add_match(router, record->binding.spec.destination);
}
