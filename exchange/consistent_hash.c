/* The x-consistent-hash exchange: each message goes to one destination, chosen by a hash and the bindings' weights.
 *
 * This is weighted rendezvous hashing. For a given key each destination draws an exponentially distributed number
 * from the key and its own name, and the lowest draw per weight wins. So a change of one binding moves only keys that
 * go to it or came from it, and nothing depends on the bindings that once were. It is all done in integers, because
 * every machine must choose alike. */
#include <ctype.h>

#include "core/message/table.h"
#include "exchange/exchange_type.h"

#define HEADER_KEY BYTES("hash-header")
#define PROPERTY_KEY BYTES("hash-property")

enum { FRACTION_BITS = 32, TABLE_BITS = 8, TABLE_SIZE = 1 << TABLE_BITS };

/* A destination and its bindings, of which the oldest gives the weight. */
struct rendezvous_member {
    struct list in_index;
    uint64_t fingerprint, weight;
    struct destination *destination;
    struct list bindings;
    struct hash_link by_destination;
};

struct rendezvous_index {
    struct list all;
    struct hash_table by_destination;
};

/* The base-2 logarithm of 1 + i / TABLE_SIZE, in fixed point. */
static uint64_t logarithms[TABLE_SIZE + 1];

/* Squaring a number doubles its logarithm, which brings out one bit at a time. */
__attribute__((constructor)) static void fill_logarithms(void)
{
    for (uint64_t i = 0; i < TABLE_SIZE; i++) {
        uint64_t value = (TABLE_SIZE + i) << (31 - TABLE_BITS);
        for (int bit = 0; bit < FRACTION_BITS; bit++) {
            value = value * value >> 31;
            logarithms[i] = logarithms[i] << 1 | value >> 32;
            value >>= value >> 32;
        }
    }
    logarithms[TABLE_SIZE] = UINT64_C(1) << FRACTION_BITS;
}

/* -log2(u) in fixed point, for a uniform u between 0 and 1 that `seed` decides. Never zero. */
static uint64_t draw(uint64_t seed)
{
    seed = (seed ^ seed >> 30) * 0xBF58476D1CE4E5B9;
    seed = (seed ^ seed >> 27) * 0x94D049BB133111EB | 1;
    unsigned zeros = (unsigned)__builtin_clzll(seed);
    uint64_t fraction = seed << zeros << 1, row = fraction >> (64 - TABLE_BITS);
    uint64_t between = (logarithms[row + 1] - logarithms[row]) * (fraction << TABLE_BITS >> 32) >> 32;
    return ((uint64_t)(zeros + 1) << FRACTION_BITS) - logarithms[row] - between;
}

/* Returns PROPERTY_COUNT for a property that cannot be hashed. */
static enum property property_named(struct bytes name)
{
    if (bytes_equal(name, BYTES("correlation_id")))
        return PROPERTY_CORRELATION_ID;
    if (bytes_equal(name, BYTES("message_id")))
        return PROPERTY_MESSAGE_ID;
    return bytes_equal(name, BYTES("timestamp")) ? PROPERTY_TIMESTAMP : PROPERTY_COUNT;
}

static bool consistent_check_declare(const struct exchange_spec *spec, struct error *err)
{
    struct field header, property;
    bool by_header = table_find(spec->arguments, HEADER_KEY, &header);
    bool by_property = table_find(spec->arguments, PROPERTY_KEY, &property);
    if (by_header && by_property)
        return error_set(err, ERROR_INVALID, "hash-header and hash-property are mutually exclusive");
    if ((by_header && header.type != FIELD_STRING) || (by_property && property.type != FIELD_STRING))
        return error_set(err, ERROR_INVALID, "hash-%s must be a string", by_header ? "header" : "property");
    if (by_property && property_named(property.value) == PROPERTY_COUNT)
        return error_set(err, ERROR_INVALID, "Unsupported property: %.*s", BYTES_ARGS(property.value));
    return true;
}

/* Any integer parses. A negative one gives zero, and one that is too large gives the greatest weight. */
static bool parse_weight(struct bytes key, uint64_t *weight)
{
    bool negative = bytes_start_with(key, BYTES("-"));
    struct bytes digits = bytes_skip(key, negative || bytes_start_with(key, BYTES("+")));
    for (size_t i = 0; i < digits.size; i++)
        if (!isdigit(digits.data[i]))
            return false;
    if (negative)
        *weight = 0;
    else if (!bytes_to_u64(digits, weight))
        *weight = UINT64_MAX;
    return digits.size > 0;
}

static bool consistent_check_binding(const struct binding_spec *spec, struct error *err)
{
    uint64_t weight;
    if (!parse_weight(spec->key, &weight))
        return error_set(err, ERROR_INVALID, "The binding key must be an integer: '%.*s'", BYTES_ARGS(spec->key));
    return weight > 0 || error_set(err, ERROR_INVALID, "The binding key must be greater than 0");
}

static void update_weight(struct rendezvous_member *member)
{
    parse_weight(LIST_FIRST(&member->bindings, struct binding_record, in_group)->binding.spec.key, &member->weight);
}

static void consistent_bind(void *index, struct binding_record *record)
{
    struct rendezvous_index *members = index;
    struct destination *destination = record->binding.spec.destination;
    if (members->by_destination.count == 0)
        list_init(&members->all);
    struct rendezvous_member *member =
        HASH_FIND(&members->by_destination, HASH_KEY_POINTER(&destination), struct rendezvous_member, by_destination);
    if (!member) {
        member = xmalloc(sizeof *member);
        *member = (struct rendezvous_member){.fingerprint = destination->fingerprint, .destination = destination};
        list_init(&member->bindings);
        list_add(&members->all, &member->in_index);
        hash_add(&members->by_destination, &member->by_destination, HASH_KEY_POINTER(&member->destination));
    }
    list_add(&member->bindings, &record->in_group);
    record->group = member;
    update_weight(member);
}

static void consistent_unbind(void *index, struct binding_record *record)
{
    struct rendezvous_index *members = index;
    struct rendezvous_member *member = record->group;
    list_remove(&record->in_group);
    if (!list_empty(&member->bindings)) {
        update_weight(member);
        return;
    }
    list_remove(&member->in_index);
    hash_remove(&members->by_destination, &member->by_destination);
    free(member);
}

/* Clients differ in the width that they give a number. */
static uint64_t hash_header(const struct message *message, struct bytes name)
{
    struct field field;
    int64_t number;
    if (!table_find(message_headers(message), name, &field))
        return 0;
    if (!field_to_integer(field, &number))
        return hash_stable(field.value);
    uint8_t wide[8];
    put_u64(wide, (uint64_t)number);
    return hash_stable((struct bytes){wide, sizeof wide});
}

static uint64_t hash_message(struct bytes arguments, const struct message *message, struct router *router)
{
    struct field name;
    if (table_find(arguments, HEADER_KEY, &name))
        return hash_header(message, name.value);
    enum property property = property_named(table_string(arguments, PROPERTY_KEY));
    if (property == PROPERTY_COUNT)
        return hash_stable(message_routing_key(message));
    router->varies = true;
    struct properties properties;
    message_decode_properties(message, &properties);
    return hash_stable(properties_get(&properties, property));
}

static void consistent_route(const struct exchange *exchange, const struct message *message, struct router *router)
{
    const struct rendezvous_index *members = exchange->index;
    uint64_t hash = hash_message(exchange->spec.arguments, message, router), best_draw = 1;
    const struct rendezvous_member *best = NULL;
    LIST_EACH (member, &members->all, struct rendezvous_member, in_index) {
        uint64_t own_draw = draw(hash ^ member->fingerprint);
        __uint128_t own = best ? (__uint128_t)own_draw * best->weight : 0;
        __uint128_t other = (__uint128_t)best_draw * member->weight;
        if (!best || own < other || (own == other && member->fingerprint < best->fingerprint)) {
            best = member;
            best_draw = own_draw;
        }
    }
    if (best)
        router_add_match(router, best->destination);
}

const struct exchange_type exchange_consistent_hash = {
    .name = "x-consistent-hash",
    .check_declare = consistent_check_declare,
    .check_binding = consistent_check_binding,
    .index_size = sizeof(struct rendezvous_index),
    .bind = consistent_bind,
    .unbind = consistent_unbind,
    .chooses_from_index = true,
    .route = consistent_route,
};
