/* The x-consistent-hash exchange. Which queue a value maps to is the broker's choice; these cases show the rest. */
#include "harness/case.h"

enum { KEYS = 200 };

struct ring {
    const struct exchange *x;
    const struct queue *first, *second;
};

static struct ring create_ring(struct channel *ch, amqp_table_t arguments, const char *first, const char *second)
{
    const struct exchange *x = exchange_create_with(ch, "x-consistent-hash", arguments);
    return (struct ring){x, queue_create_bound(ch, x, first), queue_create_bound(ch, x, second)};
}

static void publish_distinct_keys(struct channel *ch, struct ring ring)
{
    for (int i = 0; i < KEYS; i++)
        PUBLISH(ch, .exchange = ring.x->name, .key = text_format("key-%d", i));
}

static uint32_t purge(struct channel *ch, const struct queue *q)
{
    return CALL(ch, queue_purge, .queue = q->id)->message_count;
}

/* Empties both queues, which together must have had each message once. Returns how many of the two had any. */
static int queues_reached(struct channel *ch, struct ring ring)
{
    uint32_t first = purge(ch, ring.first), second = purge(ch, ring.second);
    CHECK_EQUAL(first + second, KEYS);
    return (first > 0) + (second > 0);
}

static void expect_bad_weight(struct channel *ch, struct ring ring, const char *weight, const char *text)
{
    SEND(ch, queue_bind, .queue = ring.first->id, .exchange = ring.x->id, .routing_key = bytes_of(weight));
    expect_channel_error(ch, METHOD_queue_bind, 406, "PRECONDITION_FAILED - %s", text);
}

CASE(consistent_hash, keys_are_spread_and_each_message_reaches_one_queue)
{
    struct ring ring = create_ring(ch, NO_FIELDS, "1", "1");
    publish_distinct_keys(ch, ring);
    CHECK_EQUAL(queues_reached(ch, ring), 2);
}

CASE(consistent_hash, one_key_always_reaches_the_same_queue)
{
    struct ring ring = create_ring(ch, NO_FIELDS, "1", "1");
    for (int i = 0; i < KEYS; i++)
        PUBLISH(ch, .exchange = ring.x->name, .key = "same");
    CHECK_EQUAL(queues_reached(ch, ring), 1);
}

CASE(consistent_hash, the_binding_key_is_a_weight)
{
    struct ring ring = create_ring(ch, NO_FIELDS, "1", "9");
    publish_distinct_keys(ch, ring);
    CHECK(purge(ch, ring.second) > 3 * purge(ch, ring.first));
}

CASE(consistent_hash, a_new_queue_takes_keys_from_the_others_and_moves_none_between_them)
{
    struct ring ring = create_ring(ch, NO_FIELDS, "1", "1");
    bool in_first[KEYS];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < KEYS; i++) {
            PUBLISH(ch, .exchange = ring.x->name, .key = text_format("key-%d", i));
            if (round == 0)
                in_first[i] = purge(ch, ring.first) > 0;
            else
                CHECK_EQUAL(purge(ch, in_first[i] ? ring.second : ring.first), 0);
            purge(ch, ring.first);
            purge(ch, ring.second);
        }
        queue_create_bound(ch, ring.x, "1");
    }
}

CASE(consistent_hash, the_share_of_a_removed_queue_goes_to_the_rest)
{
    struct ring ring = create_ring(ch, NO_FIELDS, "2", "3");
    queue_delete(ch, queue_create_bound(ch, ring.x, "4"));
    queue_unbind(ch, ring.first, ring.x, "2");
    publish_distinct_keys(ch, ring);
    CHECK_EQUAL(purge(ch, ring.second), KEYS);
}

CASE(consistent_hash, without_bindings_a_message_is_returned)
{
    PUBLISH(ch, .exchange = exchange_create(ch, "x-consistent-hash")->name, .body = "a", .mandatory = true);
    CHECK_TEXT(expect_return(ch)->body, "a");
}

CASE(consistent_hash, hash_header_names_a_header_to_use_in_place_of_the_key)
{
    struct ring ring = create_ring(ch, TABLE1("hash-header", STRING("shard")), "1", "1");
    for (int i = 0; i < KEYS; i++)
        PUBLISH(ch, .exchange = ring.x->name, .headers = TABLE1("shard", STRING(text_format("%d", i))));
    CHECK_EQUAL(queues_reached(ch, ring), 2);
    /* Messages that lack the header go together. */
    publish_distinct_keys(ch, ring);
    CHECK_EQUAL(queues_reached(ch, ring), 1);
}

CASE(consistent_hash, hash_property_names_a_property_to_use_in_place_of_the_key)
{
    for (const char **name = text_words("correlation_id message_id timestamp"); *name; name++) {
        struct ring ring = create_ring(ch, TABLE1("hash-property", STRING(*name)), "1", "1");
        amqp_basic_properties_t properties = properties_sample();
        for (int i = 0; i < KEYS; i++) {
            properties.correlation_id = properties.message_id = bytes_of(text_format("%d", i));
            properties.timestamp++;
            PUBLISH(ch, .exchange = ring.x->name, .properties = properties);
        }
        CHECK_EQUAL(queues_reached(ch, ring), 2);
    }
}

CASE(consistent_hash, a_weight_must_be_a_positive_integer)
{
    struct ring ring = create_ring(ch, NO_FIELDS, "1", "1");
    expect_bad_weight(ch, ring, "heavy", "The binding key must be an integer: ...");
    expect_bad_weight(ch, ring, "0", "The binding key must be greater than 0");
}

CASE(consistent_hash, only_one_known_property_or_one_header_can_be_hashed)
{
    const struct exchange *x = exchange_undeclared();
    amqp_bytes_t type = bytes_of("x-consistent-hash");
    SEND(ch, exchange_declare, .exchange = x->id, .type = type, .arguments = TABLE1("hash-property", STRING("app_id")));
    expect_channel_error(ch, METHOD_exchange_declare, 406, "PRECONDITION_FAILED - Unsupported property: app_id");
    SEND(ch, exchange_declare, .exchange = x->id, .type = type,
         .arguments = TABLE(ENTRY("hash-property", STRING("message_id")), ENTRY("hash-header", STRING("shard"))));
    expect_channel_error(ch, METHOD_exchange_declare, 406,
                         "PRECONDITION_FAILED - hash-header and hash-property are mutually exclusive");
}
