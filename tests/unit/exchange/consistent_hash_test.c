#include "exchange/router.h"

#include <stdio.h>

#include "support/literals.h"

enum { QUEUE_COUNT = 4, KEY_COUNT = 6000 };

static struct destination queues[QUEUE_COUNT];
static struct exchange_spec spec;
static struct exchange *exchange;
static struct router router;
static struct error err;

static void set_up(void)
{
    router_init(&router, NULL);
    for (size_t i = 0; i < QUEUE_COUNT; i++)
        destination_init(&queues[i], DESTINATION_QUEUE, (struct bytes){(const uint8_t *)"abcd" + i, 1});
    spec = (struct exchange_spec){.name = BYTES("x"), .type = exchange_type_find(BYTES("x-consistent-hash"), &err)};
    exchange = exchange_create(&spec);
}

static void tear_down(void)
{
    exchange_destroy(exchange);
    router_free(&router);
}

TestSuite(consistent_hash, .init = set_up, .fini = tear_down);

static struct binding *bind_weight(size_t queue, const char *weight)
{
    struct binding_spec binding = {&queues[queue], bytes_of(weight), NO_TABLE};
    cr_assert(exchange_check_binding(exchange, &binding, &err), "%s", err.text);
    exchange_bind(exchange, &binding);
    return exchange_find_binding(exchange, &binding);
}

/* With all the queues bound alike. */
static void redeclare(struct bytes arguments)
{
    spec.arguments = arguments;
    cr_assert(exchange_check_declare(&spec, &err), "%s", err.text);
    exchange_destroy(exchange);
    exchange = exchange_create(&spec);
    for (size_t i = 0; i < QUEUE_COUNT; i++)
        bind_weight(i, "1");
}

/* Releases the message. */
static size_t queue_for(struct message *message)
{
    router_route(&router, exchange, message);
    message_release(message);
    if (router.queues.count != 1)
        cr_assert_fail("reached %zu queues", (size_t)router.queues.count);
    return (size_t)(RING_AT(&router.queues, struct destination *, 0) - queues);
}

static struct message *keyed(int key, struct bytes headers)
{
    char text[16];
    snprintf(text, sizeof text, "%d", key);
    return literal_message(text, headers, NO_TABLE);
}

static size_t queue_for_key(int key)
{
    return queue_for(keyed(key, NO_TABLE));
}

Test(consistent_hash, keys_are_shared_out_by_weight)
{
    bind_weight(0, "1");
    bind_weight(1, "2");
    bind_weight(2, "+3");
    bind_weight(0, "100");
    int counts[QUEUE_COUNT] = {0};
    for (int key = 0; key < KEY_COUNT; key++)
        counts[queue_for_key(key)]++;
    for (int i = 0; i < 3; i++)
        cr_assert_lt(abs(counts[i] - (i + 1) * KEY_COUNT / 6), KEY_COUNT / 50, "queue %d got %d", i, counts[i]);
}

Test(consistent_hash, a_binding_moves_only_its_own_keys)
{
    size_t before[KEY_COUNT], moved = 0;
    struct binding *first = bind_weight(0, "1");
    bind_weight(1, "1");
    bind_weight(2, "1");
    for (int key = 0; key < KEY_COUNT; key++)
        before[key] = queue_for_key(key);
    exchange_unbind(first);
    bind_weight(3, "1");
    for (int key = 0; key < KEY_COUNT; key++) {
        size_t after = queue_for_key(key);
        moved += after == 0 || (after != before[key] && before[key] != 0 && after != 3);
    }
    cr_assert_eq(moved, 0);
}

/* An upgrade that changed these would split the messages of one key between two queues. */
Test(consistent_hash, the_choice_is_the_same_in_every_run)
{
    redeclare(NO_TABLE);
    char chosen[17] = {0};
    for (int key = 0; key < 16; key++)
        chosen[key] = (char)('a' + queue_for_key(key));
    cr_assert_str_eq(chosen, "ccbacaaabdccbaaa", "got %s", chosen);
}

Test(consistent_hash, a_header_can_stand_for_the_key)
{
    redeclare(TABLE(ENTRY("hash-header", field_string("h"))));
    unsigned reached = 0;
    for (int i = 0; i < 64; i++) {
        size_t queue = queue_for(keyed(0, TABLE(ENTRY("h", field_int(i)))));
        cr_assert_eq(queue_for(keyed(i, TABLE(ENTRY("h", field_long(i))))), queue);
        cr_assert_eq(queue_for_key(i), queue_for_key(0));
        reached |= 1U << queue;
    }
    cr_assert_eq(reached, 0xF);
}

Test(consistent_hash, a_property_can_stand_for_the_key)
{
    redeclare(TABLE(ENTRY("hash-property", field_string("message_id"))));
    unsigned reached = 0;
    for (uint8_t i = 0; i < 64; i++) {
        struct properties properties = {0};
        properties_set(&properties, PROPERTY_MESSAGE_ID, (struct bytes){&i, 1});
        reached |= 1U << queue_for(message_compose(&(struct message_parts){.body = BYTES("")}, &properties));
        cr_assert(router.varies);
        cr_assert_eq(queue_for_key(i), queue_for_key(0));
    }
    cr_assert_eq(reached, 0xF);
}

Test(consistent_hash, bad_arguments_are_refused)
{
    spec.arguments = TABLE(ENTRY("hash-header", field_string("h")), ENTRY("hash-property", field_string("timestamp")));
    cr_assert_not(exchange_check_declare(&spec, &err));
    assert_error(&err, ERROR_INVALID, "hash-header and hash-property are mutually exclusive");
    spec.arguments = TABLE(ENTRY("hash-property", field_string("type")));
    cr_assert_not(exchange_check_declare(&spec, &err));
    assert_error(&err, ERROR_INVALID, "Unsupported property: type");
}

Test(consistent_hash, a_weight_is_a_positive_integer)
{
    const char *const cases[][2] = {
        {"1.5", "The binding key must be an integer: '1.5'"},
        {"", "The binding key must be an integer: ''"},
        {"0", "The binding key must be greater than 0"},
        {"-1", "The binding key must be greater than 0"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct binding_spec binding = {queues, bytes_of(cases[i][0]), NO_TABLE};
        cr_assert_not(exchange_check_binding(exchange, &binding, &err));
        assert_error(&err, ERROR_INVALID, cases[i][1]);
    }
}
