/* The direct exchange: a binding matches the key that equals its own. The index is a hash table of groups. */
#include "exchange/exchange_type.h"

/* The bindings that share one key. */
struct key_bindings {
    struct hash_link by_key;
    struct list bindings;
    uint8_t key[];
};

static void direct_bind(void *index, struct binding_record *record)
{
    struct bytes key = record->binding.spec.key;
    struct key_bindings *group = HASH_FIND(index, key, struct key_bindings, by_key);
    if (!group) {
        group = xmalloc(sizeof *group + key.size);
        list_init(&group->bindings);
        put_bytes(group->key, key);
        hash_add(index, &group->by_key, (struct bytes){group->key, key.size});
    }
    list_add(&group->bindings, &record->in_group);
    record->group = group;
}

static void direct_unbind(void *index, struct binding_record *record)
{
    struct key_bindings *group = record->group;
    list_remove(&record->in_group);
    if (list_empty(&group->bindings)) {
        hash_remove(index, &group->by_key);
        free(group);
    }
}

static void direct_route(const struct exchange *exchange, const struct message *message, struct router *router)
{
    for (size_t i = 0; i < router->keys.count; i++) {
        const struct key_bindings *group =
            HASH_FIND(exchange->index, router_key(router, i), struct key_bindings, by_key);
        if (group)
            router_add_matches(router, &group->bindings);
    }
}

const struct exchange_type exchange_direct = {
    .name = "direct",
    .index_size = sizeof(struct hash_table),
    .bind = direct_bind,
    .unbind = direct_unbind,
    .route = direct_route,
};
