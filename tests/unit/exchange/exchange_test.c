#include "exchange/router.h"

#include "support/literals.h"
#include "support/seeded.h"

enum { QUEUE_COUNT = 64, EXCHANGE_COUNT = 8 };

/* Queue n is named by the letter 'a' + n, where there is one. A route's result is a set of bits, one for each. */
static struct destination queues[QUEUE_COUNT];
static struct exchange *exchanges[EXCHANGE_COUNT];
static size_t exchange_count;
static struct router router;

static struct destination *look_up(struct router *asker, enum destination_kind kind, struct bytes name)
{
    cr_assert_eq(asker, &router);
    if (kind == DESTINATION_QUEUE)
        return name.size == 1 && name.data[0] >= 'a' && name.data[0] <= 'z' ? &queues[name.data[0] - 'a'] : NULL;
    for (size_t i = 0; i < exchange_count; i++)
        if (bytes_equal(exchanges[i]->spec.name, name))
            return &exchanges[i]->destination;
    return NULL;
}

static void set_up(void)
{
    router_init(&router, look_up);
    for (size_t i = 0; i < QUEUE_COUNT; i++)
        destination_init(&queues[i], DESTINATION_QUEUE, (struct bytes){&(uint8_t){(uint8_t)('a' + i)}, 1});
}

static void tear_down(void)
{
    while (exchange_count)
        exchange_destroy(exchanges[--exchange_count]);
    router_free(&router);
    for (size_t i = 0; i < QUEUE_COUNT; i++)
        cr_assert(list_empty(&queues[i].bindings));
}

TestSuite(exchange, .init = set_up, .fini = tear_down);

static struct exchange *declare(const char *name, const char *type)
{
    struct error err;
    struct exchange_spec spec = {.name = bytes_of(name), .type = exchange_type_find(bytes_of(type), &err)};
    return exchanges[exchange_count++] = exchange_create(&spec);
}

static struct binding *bind_with(struct exchange *source, struct destination *to, const char *key,
                                 struct bytes arguments)
{
    struct binding_spec spec = {to, bytes_of(key), arguments};
    struct error err;
    if (!exchange_check_binding(source, &spec, &err))
        cr_assert_fail("%s", err.text);
    exchange_bind(source, &spec);
    return exchange_find_binding(source, &spec);
}

static struct binding *bind_key(struct exchange *source, struct destination *to, const char *key)
{
    return bind_with(source, to, key, NO_TABLE);
}

static uint64_t route_with(struct exchange *exchange, const char *key, struct bytes headers, struct bytes bcc)
{
    struct message *message = literal_message(key, headers, bcc);
    router_route(&router, exchange, message);
    message_release(message);
    uint64_t reached = 0;
    for (size_t i = 0; i < router.queues.count; i++)
        reached |= UINT64_C(1) << (RING_AT(&router.queues, struct destination *, i) - queues);
    if ((uint32_t)__builtin_popcountll(reached) != router.queues.count)
        cr_assert_fail("a queue was reached twice");
    return reached;
}

static uint64_t route(struct exchange *exchange, const char *key)
{
    return route_with(exchange, key, NO_TABLE, NO_TABLE);
}

Test(exchange, types_are_found_by_name)
{
    struct error err;
    assert_bytes(exchange_type_name(exchange_type_find(BYTES("headers"), &err)), BYTES("headers"));
    cr_assert_null(exchange_type_find(BYTES("Direct"), &err));
    assert_error(&err, ERROR_INVALID, "unknown exchange type 'Direct'");
}

Test(exchange, default_routes_by_queue_name_and_takes_no_bindings)
{
    struct exchange *nameless = declare("", "direct"), *other = declare("x", "direct");
    cr_assert_eq(route(nameless, "c"), 0x4);
    cr_assert_eq(route(nameless, "missing"), 0);
    struct bytes cc = TABLE(ENTRY("CC", field_array(ARRAY(field_string("b"), field_int(1), field_string("a")))));
    cr_assert_eq(route_with(nameless, "a", cc, ARRAY(field_string("d"), FIELD(FIELD_BINARY, "e"))), 0xB);

    struct error err;
    cr_assert_not(exchange_check_binding(nameless, &(struct binding_spec){.destination = &queues[0]}, &err));
    cr_assert_not(exchange_check_binding(other, &(struct binding_spec){.destination = &nameless->destination}, &err));
    assert_error(&err, ERROR_DENIED, "operation not permitted on the default exchange");
}

Test(exchange, direct_matches_whole_keys)
{
    struct exchange *direct = declare("x", "direct");
    struct binding *first = bind_key(direct, &queues[0], "k");
    bind_key(direct, &queues[1], "k");
    bind_key(direct, &queues[1], "");
    bind_key(direct, &queues[2], "#");
    cr_assert_eq(route(direct, "k"), 0x3);
    cr_assert_eq(route(direct, "kk"), 0);
    cr_assert_eq(route_with(direct, "", NO_TABLE, ARRAY(field_string("k"))), 0x3);
    exchange_unbind(first);
    cr_assert_eq(route(direct, "k"), 0x2);
}

Test(exchange, a_binding_is_its_destination_key_and_arguments_in_any_order)
{
    struct exchange *fanout = declare("x", "fanout");
    struct table_entry a = ENTRY("a", field_int(1)), b = ENTRY("b", field_int(2));
    struct binding *binding = bind_with(fanout, &queues[0], "k", TABLE(b, a));
    cr_assert_eq(bind_with(fanout, &queues[0], "k", TABLE(a, b)), binding);
    assert_bytes(binding->spec.key, BYTES("k"));
    assert_bytes(binding->spec.arguments, TABLE(a, b));
    cr_assert_neq(bind_with(fanout, &queues[0], "k", TABLE(a)), binding);
    cr_assert_neq(bind_with(fanout, &queues[0], "l", TABLE(a, b)), binding);
    cr_assert_neq(bind_with(fanout, &queues[1], "k", TABLE(a, b)), binding);
    cr_assert_eq(fanout->by_identity.count, 4);
    cr_assert_eq(route(fanout, "any"), 0x3);
}

Test(exchange, cycles_end_and_each_queue_is_reached_once)
{
    struct exchange *one = declare("1", "fanout"), *two = declare("2", "topic"), *three = declare("3", "direct");
    bind_key(one, &one->destination, "");
    bind_key(one, &two->destination, "");
    bind_key(two, &three->destination, "#");
    bind_key(three, &one->destination, "k");
    bind_key(one, &queues[0], "");
    bind_key(three, &queues[0], "k");
    bind_key(three, &queues[1], "k");
    cr_assert_eq(route(two, "k"), 0x3);
    cr_assert_eq(route(two, "other"), 0);
    exchange_destroy(exchanges[--exchange_count]);
    cr_assert(list_empty(&two->bindings));
    cr_assert_eq(route(one, "k"), 0x1);
}

Test(exchange, the_alternate_is_used_when_no_binding_matches)
{
    struct exchange *first = declare("1", "direct"), *second = declare("2", "direct"), *last = declare("3", "fanout");
    exchange_set_alternate(first, BYTES("2"));
    exchange_set_alternate(second, BYTES("3"));
    bind_key(first, &queues[0], "own");
    bind_key(first, &declare("4", "fanout")->destination, "dead end");
    bind_key(first, &first->destination, "itself");
    bind_key(second, &queues[1], "second");
    bind_key(last, &queues[2], "");
    cr_assert_eq(route(first, "own"), 0x1);
    cr_assert_eq(route(first, "second"), 0x2);
    cr_assert_eq(route(first, "other"), 0x4);
    cr_assert_eq(route(first, "dead end"), 0);
    cr_assert_eq(route(first, "itself"), 0);
    cr_assert_eq(route_with(first, "other", NO_TABLE, ARRAY(field_string("own"))), 0x1);

    declare("", "direct");
    const struct bytes fruitless[] = {BYTES("1"), BYTES("missing"), BYTES(""), {0}};
    for (size_t i = 0; i < LENGTH(fruitless); i++) {
        exchange_set_alternate(second, fruitless[i]);
        cr_assert_eq(route(first, "a"), 0);
    }
}

Test(exchange, headers_match_as_x_match_says)
{
    struct exchange *headers = declare("x", "headers");
    struct table_entry a = ENTRY("a", field_int(1)), b = ENTRY("b", field_int(2)), x = ENTRY("x-c", field_int(3));
    const char *modes[] = {"all", "any", "all-with-x", "any-with-x"};
    for (size_t i = 0; i < LENGTH(modes); i++) {
        bind_with(headers, &queues[i], "", TABLE(ENTRY("x-match", field_string(modes[i])), a, b, x));
        bind_with(headers, &queues[4 + i], "", TABLE(ENTRY("x-match", field_string(modes[i]))));
    }
    bind_with(headers, &queues[8], "", TABLE(a, b, x));
    cr_assert_eq(route(headers, ""), 0x050);
    cr_assert_eq(route_with(headers, "", TABLE(b), NO_TABLE), 0x05A);
    cr_assert_eq(route_with(headers, "", TABLE(x), NO_TABLE), 0x058);
    cr_assert_eq(route_with(headers, "", TABLE(b, a), NO_TABLE), 0x15B);
    cr_assert_eq(route_with(headers, "", TABLE(x, b, a), NO_TABLE), 0x15F);
    cr_assert_eq(route_with(headers, "", TABLE(a, ENTRY("a", field_int(9))), NO_TABLE), 0x050);
}

Test(exchange, headers_compare_as_in_rabbitmq)
{
    const struct {
        struct field argument, header;
        bool matches;
    } cases[] = {
        {field_int(1), FIELD(FIELD_UINT8, "\1"), true},
        {field_int(1), FIELD(FIELD_FLOAT, "\x3F\x80\0\0"), false},
        {field_string("a"), FIELD(FIELD_BINARY, "a"), true},
        {FIELD(FIELD_VOID, ""), field_int(3), true},
        {field_int(3), FIELD(FIELD_VOID, ""), false},
        {field_int(5000), field_timestamp(5), true},
        {field_timestamp(5), field_timestamp(5), false},
        {field_array(ARRAY(field_int(1))), field_array(ARRAY(field_int(1))), true},
        {field_array(ARRAY(field_int(1))), field_array(ARRAY(field_long(1))), false},
    };
    struct exchange *headers = declare("x", "headers");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct binding *binding = bind_with(headers, &queues[0], "", TABLE(ENTRY("k", cases[i].argument)));
        cr_assert_eq(route_with(headers, "", TABLE(ENTRY("k", cases[i].header)), NO_TABLE), cases[i].matches, "%zu", i);
        exchange_unbind(binding);
    }
}

Test(exchange, a_bad_x_match_is_refused)
{
    struct exchange *headers = declare("x", "headers");
    struct binding_spec spec = {.destination = &queues[0], .arguments = TABLE(ENTRY("x-match", field_string("some")))};
    struct error err;
    cr_assert_not(exchange_check_binding(headers, &spec, &err));
    assert_error(&err, ERROR_INVALID,
                 "Invalid x-match field value 'some'; expected all, any, all-with-x, or any-with-x");
    spec.arguments = TABLE(ENTRY("x-match", field_int(1)));
    cr_assert_not(exchange_check_binding(headers, &spec, &err));
    assert_error(&err, ERROR_INVALID, "Invalid x-match field type signedint (value 1); expected longstr");
    cr_assert(exchange_check_binding(declare("y", "topic"), &spec, &err));
}

Test(exchange, topic_edge_cases)
{
    const struct {
        const char *pattern, *key;
        bool matches;
    } cases[] = {
        {"*", "", false},    {"#", "", true},   {"", "", true},    {"*.*", ".", true},
        {"a.*", "a.", true}, {"#.", "", false}, {".#", "", false}, {"a.#", "a", true},
        {"*", "#", true},    {"a", "#", false}, {"a", "*", false}, {"a*", "ab", false},
    };
    struct exchange *topic = declare("x", "topic");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct binding *binding = bind_key(topic, &queues[0], cases[i].pattern);
        cr_assert_eq(route(topic, cases[i].key), cases[i].matches, "'%s' '%s'", cases[i].pattern, cases[i].key);
        exchange_unbind(binding);
    }
}

/* Here a word is one character, with '_' for the empty one. */
static bool naive_match(const char *pattern, const char *key)
{
    if (*pattern == '#')
        return naive_match(pattern + 1, key) || (*key && naive_match(pattern, key + 1));
    if (!*pattern || !*key)
        return !*pattern && !*key;
    return (*pattern == '*' || *pattern == *key) && naive_match(pattern + 1, key + 1);
}

struct phrase {
    char words[8], dotted[16];
};

static struct phrase random_phrase(struct seeded *random, const char *alphabet)
{
    struct phrase phrase = {0};
    char *at = phrase.dotted;
    for (size_t i = 0, count = seeded_below(random, sizeof phrase.words - 1); i < count; i++) {
        phrase.words[i] = alphabet[seeded_below(random, strlen(alphabet))];
        if (i)
            *at++ = '.';
        if (phrase.words[i] != '_')
            *at++ = phrase.words[i];
    }
    /* One empty word is spelt like none, and counts as none. */
    return phrase.dotted[0] ? phrase : (struct phrase){0};
}

Test(exchange, topic_agrees_with_a_naive_matcher_while_bindings_change)
{
    struct seeded random = {1};
    struct exchange *topic = declare("x", "topic");
    struct phrase patterns[QUEUE_COUNT];
    struct binding *bindings[QUEUE_COUNT] = {0};
    for (int round = 0; round < 30000; round++) {
        size_t changed = seeded_below(&random, QUEUE_COUNT);
        if (bindings[changed])
            exchange_unbind(bindings[changed]);
        patterns[changed] = random_phrase(&random, "aab_**##");
        bindings[changed] =
            seeded_one_in(&random, 4) ? NULL : bind_key(topic, &queues[changed], patterns[changed].dotted);

        struct phrase key = random_phrase(&random, "aaabbc_*#");
        uint64_t expected = 0;
        for (size_t i = 0; i < QUEUE_COUNT; i++)
            expected |= (uint64_t)(bindings[i] && naive_match(patterns[i].words, key.words)) << i;
        if (route(topic, key.dotted) != expected)
            cr_assert_fail("round %d, key '%s'", round, key.dotted);
    }
}

/* A matcher that backtracks would never end. */
Test(exchange, topic_with_many_hashes_stays_polynomial)
{
    char pattern[256], key[256];
    for (size_t i = 0; i < 255; i++) {
        pattern[i] = "#.a."[i % 4];
        key[i] = "a."[i % 2];
    }
    pattern[254] = 'b';
    pattern[255] = key[255] = '\0';
    struct exchange *topic = declare("x", "topic");
    bind_key(topic, &queues[0], pattern);
    cr_assert_eq(route(topic, key), 0);
    key[254] = 'b';
    cr_assert_eq(route(topic, key), 0x1);
}

Test(exchange, many_bindings_on_one_key_come_and_go)
{
    enum { COUNT = 100000 };
    struct destination *many = xcalloc(COUNT, sizeof *many);
    struct message *message = literal_message("a.b", NO_TABLE, NO_TABLE);
    const char *types[] = {"direct", "fanout", "topic", "headers"};
    for (size_t type = 0; type < LENGTH(types); type++) {
        struct exchange *exchange = declare(types[type], types[type]);
        for (size_t i = 0; i < COUNT; i++) {
            destination_init(&many[i], DESTINATION_QUEUE, BYTES("many"));
            bind_key(exchange, &many[i], "a.b");
        }
        router_route(&router, exchange, message);
        cr_assert_eq(router.queues.count, COUNT);
        for (size_t i = 0; i < COUNT; i++)
            exchange_unbind(LIST_FIRST(&many[i * 7919 % COUNT].bindings, struct binding, in_destination));
        cr_assert(exchange->index == NULL && exchange->by_identity.buckets == NULL);
    }
    message_release(message);
    free(many);
}
