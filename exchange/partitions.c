/* The order of partitions, and the x-super-stream exchange, which sends each message to the one that native clients
 * choose for its routing key. */
#include "exchange/partitions.h"

#include "core/message/table.h"
#include "exchange/exchange_type.h"

static int64_t order_of(const struct binding *binding)
{
    uint64_t written;
    if (bytes_to_u64(table_string(binding->spec.arguments, PARTITION_ORDER_KEY), &written))
        return (int64_t)MIN(written, (uint64_t)INT64_MAX);
    return table_integer(binding->spec.arguments, PARTITION_ORDER_KEY, INT64_MAX);
}

/* Ties do not depend on the age of the bindings, which an import of definitions would not keep. */
static int compare(const void *first, const void *second)
{
    const struct partition *a = first, *b = second;
    if (a->order != b->order)
        return a->order < b->order ? -1 : 1;
    const struct binding_spec *x = &a->binding->spec, *y = &b->binding->spec;
    int by_key = bytes_compare(x->key, y->key);
    return by_key ? by_key : compare_u64(x->destination->fingerprint, y->destination->fingerprint);
}

struct ring partitions_of(const struct exchange *exchange)
{
    struct ring partitions = RING_OF(struct partition);
    LIST_EACH (binding, &exchange->bindings, struct binding, in_source)
        if (binding->spec.destination->is_stream)
            RING_PUSH(&partitions, struct partition) = (struct partition){order_of(binding), binding};
    ring_sort(&partitions, compare, false);
    return partitions;
}

/* ---- Routing by hash ---- */

static uint32_t rotate(uint32_t value, unsigned bits)
{
    return value << bits | value >> (32 - bits);
}

static uint32_t scramble(const uint8_t *at, size_t size)
{
    uint32_t word = 0;
    for (size_t i = 0; i < size; i++)
        word |= (uint32_t)at[i] << 8 * i;
    return rotate(word * 0xCC9E2D51, 15) * 0x1B873593;
}

/* MurmurHash3 in its 32-bit form. */
uint32_t partition_hash(struct bytes routing_key)
{
    enum { SEED = 104729 };
    uint32_t hash = SEED;
    struct bytes rest = routing_key;
    for (; rest.size >= 4; rest = bytes_skip(rest, 4))
        hash = rotate(hash ^ scramble(rest.data, 4), 13) * 5 + 0xE6546B64;
    hash ^= scramble(rest.data, rest.size) ^ (uint32_t)routing_key.size;
    hash = (hash ^ hash >> 16) * 0x85EBCA6B;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35;
    return hash ^ hash >> 16;
}

/* Any other destination would not be a partition, and so would never get a message. */
static bool super_stream_check_binding(const struct binding_spec *spec, struct error *err)
{
    return spec->destination->is_stream ||
           error_set(err, ERROR_INVALID, "only streams can be bound to an exchange of type x-super-stream");
}

/* The index is the result of partitions_of(), made at the first route after a change. */
static void invalidate_index(void *index, struct binding_record *record)
{
    ring_free(index);
}

static void super_stream_route(const struct exchange *exchange, const struct message *message, struct router *router)
{
    struct ring *partitions = exchange->index;
    if (partitions->count == 0)
        *partitions = partitions_of(exchange);
    assert(partitions->count > 0);
    const struct partition *chosen =
        ring_at(partitions, partition_hash(message_routing_key(message)) % partitions->count);
    router_add_match(router, chosen->binding->spec.destination);
}

const struct exchange_type exchange_super_stream = {
    .name = "x-super-stream",
    .check_binding = super_stream_check_binding,
    .index_size = sizeof(struct ring),
    .bind = invalidate_index,
    .unbind = invalidate_index,
    .chooses_from_index = true,
    .route = super_stream_route,
};
