/* The default, direct, fanout and topic exchanges, alternate exchanges, and CC and BCC. */
#include "harness/case.h"

static void expect_topic(struct channel *ch, const char *pattern, const char *keys, const char *matching)
{
    const struct exchange *x = exchange_create(ch, "topic");
    const struct queue *q = queue_create_bound(ch, x, pattern);
    message_publish_keys(ch, x, keys);
    expect_contents(ch, q, matching);
}

static const struct exchange *create_with_alternate(struct channel *ch, const struct exchange *alternate)
{
    return exchange_create_with(ch, "direct", TABLE1("alternate-exchange", STRING(alternate->name)));
}

CASE_ON_EVERY_TYPE(routing, the_default_exchange_routes_by_queue_name)
{
    const struct queue *other = queue_create(ch, CLASSIC);
    PUBLISH(ch, .key = q->name, .body = "mine");
    PUBLISH(ch, .key = other->name, .body = "other");
    expect_contents(ch, q, "mine");
    expect_contents(ch, other, "other");
}

CASE(routing, direct_matches_the_whole_key_exactly)
{
    const struct exchange *x = exchange_create(ch, "direct");
    const struct queue *q = queue_create_bound(ch, x, "a.*");
    message_publish_keys(ch, x, "a a.b a.* A.* a.*.");
    expect_contents(ch, q, "a.*");
}

CASE(routing, direct_matches_an_empty_key)
{
    const struct exchange *x = exchange_create(ch, "direct");
    const struct queue *q = queue_create_bound(ch, x, "");
    PUBLISH(ch, .exchange = x->name, .body = "empty");
    message_publish_keys(ch, x, "a");
    expect_contents(ch, q, "empty");
}

CASE(routing, one_message_reaches_queues_of_every_type)
{
    const struct exchange *x = exchange_create(ch, "direct");
    const struct queue *queues[] = {queue_create(ch, CLASSIC), queue_create(ch, QUORUM), queue_create(ch, STREAM)};
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        queue_bind(ch, queues[i], x, "a");
    message_publish_keys(ch, x, "a b");
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        expect_contents(ch, queues[i], "a");
}

CASE(routing, fanout_ignores_keys_and_reaches_each_queue_once)
{
    const struct exchange *x = exchange_create(ch, "fanout");
    const struct queue *once = queue_create_bound(ch, x, "one");
    const struct queue *twice = queue_create_bound(ch, x, "two");
    queue_bind(ch, twice, x, "three");
    message_publish_keys(ch, x, "a b");
    expect_contents(ch, once, "a b");
    expect_contents(ch, twice, "a b");
}

/* Leaves out amq.fanout, where a message would reach queues that are not this case's. */
CASE_ON_CLASSIC(routing, the_amq_exchanges_route)
{
    amqp_table_t headers = TABLE1("for", STRING(q->name));
    for (const char **name = text_words("amq.direct amq.topic amq.headers amq.match"); *name; name++) {
        CALL(ch, queue_bind, .queue = q->id, .exchange = bytes_of(*name), .routing_key = q->id, .arguments = headers);
        PUBLISH(ch, .exchange = *name, .key = q->name, .headers = headers, .body = *name);
    }
    expect_contents(ch, q, "amq.direct amq.topic amq.headers amq.match");
}

CASE(routing, a_topic_word_matches_only_itself)
{
    expect_topic(ch, "a.b", "a a.b a.B a.bc a.b.c b.a a.*", "a.b");
}

CASE(routing, a_topic_star_matches_one_word)
{
    expect_topic(ch, "*", "a a.b .", "a");
    expect_topic(ch, "a.*.c", "a.c a.b.c a.b.b.c a.b.d", "a.b.c");
}

CASE(routing, a_topic_hash_matches_any_number_of_words)
{
    expect_topic(ch, "#", "a a.b.c .", "a a.b.c .");
    expect_topic(ch, "a.#", "a a.b a.b.c b.a ab", "a a.b a.b.c");
    expect_topic(ch, "#.c", "c b.c a.b.c c.a", "c b.c a.b.c");
    expect_topic(ch, "a.#.c", "a.c a.b.c a.c.c.c a.c.b a", "a.c a.b.c a.c.c.c");
}

CASE(routing, topic_wildcards_combine)
{
    expect_topic(ch, "#.#", "a a.b.c", "a a.b.c");
    expect_topic(ch, "*.#.*", "a a.b a.b.c.d", "a.b a.b.c.d");
    expect_topic(ch, "#.b.#.b.#", "b b.b a.b.c.b.d a.b.c", "b.b a.b.c.b.d");
}

CASE(routing, a_topic_wildcard_inside_a_word_is_a_plain_character)
{
    expect_topic(ch, "a*.#b", "ax.b a.b a*.#b a*.b", "a*.#b");
}

CASE(routing, topic_words_may_be_empty)
{
    expect_topic(ch, "a.*.b", "a..b a.b", "a..b");
    expect_topic(ch, "a.", "a a. a.b", "a.");
    expect_topic(ch, "*.*", ". .a a. ..", ". .a a.");
}

CASE(routing, an_empty_topic_key_has_no_words)
{
    const struct exchange *x = exchange_create(ch, "topic");
    const struct queue *empty = queue_create_bound(ch, x, "");
    const struct queue *hash = queue_create_bound(ch, x, "#");
    const struct queue *star = queue_create_bound(ch, x, "*");

    PUBLISH(ch, .exchange = x->name, .body = "none");
    message_publish_keys(ch, x, "one");
    expect_contents(ch, empty, "none");
    expect_contents(ch, hash, "none one");
    expect_contents(ch, star, "one");
}

CASE_ON_CLASSIC(routing, overlapping_topic_patterns_deliver_once)
{
    const struct exchange *x = exchange_create(ch, "topic");
    for (const char **pattern = text_words("a.b a.* *.b # #.b a.#"); *pattern; pattern++)
        queue_bind(ch, q, x, *pattern);
    message_publish_keys(ch, x, "a.b");
    expect_contents(ch, q, "a.b");
}

CASE_ON_CLASSIC(routing, removing_a_topic_pattern_keeps_its_prefixes_and_extensions)
{
    const struct exchange *x = exchange_create(ch, "topic");
    for (const char **pattern = text_words("a a.b a.b.c"); *pattern; pattern++)
        queue_bind(ch, q, x, *pattern);
    queue_unbind(ch, q, x, "a.b");
    message_publish_keys(ch, x, "a a.b a.b.c");
    expect_contents(ch, q, "a a.b.c");
}

CASE(routing, an_alternate_exchange_gets_only_what_was_not_routed)
{
    const struct exchange *alternate = exchange_create(ch, "fanout");
    const struct exchange *x = create_with_alternate(ch, alternate);
    const struct queue *routed = queue_create_bound(ch, x, "a");
    const struct queue *rest = queue_create_bound(ch, alternate, "");

    message_publish_keys(ch, x, "a b");
    expect_contents(ch, routed, "a");
    expect_contents(ch, rest, "b");
}

CASE(routing, a_message_taken_by_an_alternate_exchange_is_unchanged_and_not_returned)
{
    const struct exchange *alternate = exchange_create(ch, "direct");
    const struct exchange *x = create_with_alternate(ch, alternate);
    const struct queue *q = queue_create_bound(ch, alternate, "k");

    PUBLISH(ch, .exchange = x->name, .key = "k", .mandatory = true);
    const struct message *message = message_get(ch, q);
    CHECK_TEXT(message->exchange, x->name);
    CHECK_TEXT(message->key, "k");
    expect_silence(ch);
}

CASE(routing, alternate_exchanges_chain)
{
    const struct exchange *last = exchange_create(ch, "fanout");
    const struct queue *q = queue_create_bound(ch, last, "");
    message_publish_keys(ch, create_with_alternate(ch, create_with_alternate(ch, last)), "a");
    expect_contents(ch, q, "a");
}

CASE(routing, a_cycle_of_alternate_exchanges_ends_in_a_return)
{
    const struct exchange *first = exchange_undeclared();
    const struct exchange *second = create_with_alternate(ch, first);
    CALL(ch, exchange_declare, .exchange = first->id, .type = bytes_of("direct"),
         .arguments = TABLE1("alternate-exchange", STRING(second->name)));
    PUBLISH(ch, .exchange = first->name, .body = "a", .mandatory = true);
    CHECK_TEXT(expect_return(ch)->body, "a");
}

CASE(routing, a_missing_alternate_exchange_is_used_once_it_exists)
{
    const struct exchange *alternate = exchange_undeclared();
    const struct exchange *x = create_with_alternate(ch, alternate);

    PUBLISH(ch, .exchange = x->name, .body = "early", .mandatory = true);
    CHECK_TEXT(expect_return(ch)->body, "early");
    CALL(ch, exchange_declare, .exchange = alternate->id, .type = bytes_of("fanout"));
    const struct queue *q = queue_create_bound(ch, alternate, "");
    PUBLISH(ch, .exchange = x->name, .body = "late");
    expect_contents(ch, q, "late");
}

CASE(routing, a_binding_to_an_exchange_counts_as_routed_even_if_no_queue_is_reached)
{
    const struct exchange *alternate = exchange_create(ch, "fanout");
    const struct exchange *x = create_with_alternate(ch, alternate);
    const struct queue *q = queue_create_bound(ch, alternate, "");

    exchange_bind(ch, exchange_create(ch, "fanout"), x, "a");
    message_publish_keys(ch, x, "a b");
    expect_contents(ch, q, "b");
}

CASE(routing, an_alternate_exchange_must_be_named_by_a_string)
{
    const struct exchange *x = exchange_undeclared();
    SEND(ch, exchange_declare, .exchange = x->id, .type = bytes_of("direct"),
         .arguments = TABLE1("alternate-exchange", INTEGER(1)));
    expect_channel_error(ch, METHOD_exchange_declare, 406,
                         "PRECONDITION_FAILED - invalid type 'long' for arg 'alternate-exchange' in %s", x->label);
}

CASE(routing, cc_and_bcc_add_routing_keys)
{
    for (const char **type = text_words("direct topic"); *type; type++) {
        const struct exchange *x = exchange_create(ch, *type);
        const struct queue *queues[] = {queue_create_bound(ch, x, "to"), queue_create_bound(ch, x, "cc"),
                                        queue_create_bound(ch, x, "bcc")};
        PUBLISH(ch, .exchange = x->name, .key = "to", .body = "a",
                .headers =
                    TABLE(ENTRY("CC", ARRAY(STRING("other"), STRING("cc"))), ENTRY("BCC", ARRAY(STRING("bcc")))));
        for (size_t i = 0; i < COUNT_OF(queues); i++)
            expect_contents(ch, queues[i], "a");
    }
}

CASE_ON_EVERY_TYPE(routing, a_delivery_keeps_cc_and_the_first_key_but_loses_bcc)
{
    amqp_table_t cc = TABLE1("CC", ARRAY(STRING("other")));
    PUBLISH(ch, .key = "nowhere", .headers = table_with(cc, "BCC", ARRAY(STRING(q->name))));
    const struct message *message = message_first(ch, q);
    CHECK_TEXT(message->key, "nowhere");
    CHECK(!table_find(message->headers, "BCC"));
    CHECK_TEXT(table_text(TABLE1("CC", table_get(message->headers, "CC", AMQP_FIELD_KIND_ARRAY))), table_text(cc));
}

CASE_ON_CLASSIC(routing, a_queue_named_by_key_cc_and_bcc_gets_one_copy)
{
    amqp_field_value_t names = ARRAY(STRING(q->name), STRING(q->name));
    PUBLISH(ch, .key = q->name, .body = "a", .headers = TABLE(ENTRY("CC", names), ENTRY("BCC", names)));
    expect_contents(ch, q, "a");
}

CASE_ON_CLASSIC(routing, cc_entries_that_are_not_strings_are_skipped)
{
    PUBLISH(ch, .key = "nowhere", .body = "a", .headers = TABLE1("CC", ARRAY(INTEGER(1), STRING(q->name))));
    expect_contents(ch, q, "a");
}

CASE(routing, cc_and_bcc_must_be_arrays)
{
    for (const char **header = text_words("CC BCC"); *header; header++) {
        PUBLISH(ch, .key = "nowhere", .headers = TABLE1(*header, STRING("a")));
        expect_channel_error(ch, METHOD_basic_publish, 406, "PRECONDITION_FAILED - invalid message: ...");
    }
}
