/* Which arguments each type of queue takes, which values, and which it compares when it is declared again. */
#include "harness/case.h"

enum { ON_CLASSIC = 1 << CLASSIC, ON_QUORUM = 1 << QUORUM, ON_STREAM = 1 << STREAM, ON_BOTH = ON_CLASSIC | ON_QUORUM };

struct argument {
    const char *key;
    unsigned types;
    amqp_field_value_t good, other, bad; /* `bad` is void where any value passes. */
};

/* Ends with a row that has no key. */
static const struct argument *all_arguments(void)
{
    const struct argument rows[] = {
        {"x-expires", ON_BOTH, INTEGER(3600000), INTEGER(7200000), INTEGER(0)},
        {"x-message-ttl", ON_BOTH, INTEGER(0), INTEGER(315360000000), INTEGER(315360000001)},
        {"x-max-length", ON_BOTH, INTEGER(0), INTEGER(1), INTEGER(-1)},
        {"x-overflow", ON_BOTH, STRING("drop-head"), STRING("reject-publish"), STRING("spill")},
        {"x-dead-letter-exchange", ON_BOTH, STRING("one"), STRING("two"), VOID},
        {"x-single-active-consumer", ON_BOTH, BOOLEAN(true), BOOLEAN(false), INTEGER(1)},
        {"x-max-priority", ON_CLASSIC, INTEGER(1), INTEGER(2), INTEGER(256)},
        {"x-queue-mode", ON_CLASSIC, STRING("lazy"), STRING("default"), STRING("eager")},
        {"x-dead-letter-strategy", ON_QUORUM, STRING("at-most-once"), STRING("at-least-once"), STRING("twice")},
        {"x-delivery-limit", ON_QUORUM, INTEGER(1), INTEGER(2), VOID},
        {"x-quorum-initial-group-size", ON_QUORUM, INTEGER(1), INTEGER(3), INTEGER(0)},
        {"x-max-age", ON_STREAM, STRING("1h"), STRING("2D"), INTEGER(1)},
        {"x-initial-cluster-size", ON_STREAM, INTEGER(1), INTEGER(3), INTEGER(0)},
        {"x-queue-leader-locator", ON_BOTH | ON_STREAM, STRING("client-local"), STRING("balanced"), STRING("far")},
        {0},
    };
    return scratch_copy(rows, sizeof rows);
}

static bool takes(const struct queue *q, const struct argument *argument)
{
    return argument->types & 1U << q->type;
}

static void expect_refused(struct channel *ch, const struct queue *q, amqp_table_t arguments, const char *text)
{
    queue_send_declare(ch, q, arguments);
    expect_channel_error(ch, METHOD_queue_declare, 406, "PRECONDITION_FAILED - %s", text);
}

static const char *inequivalent(const struct queue *q, const char *key, const char *received)
{
    return text_format("inequivalent arg '%s' for %s: received %s...", key, q->label, received);
}

CASE_ON_EVERY_TYPE(arguments, none_can_be_added_by_declaring_again)
{
    for (const struct argument *argument = all_arguments(); argument->key; argument++) {
        if (takes(q, argument))
            expect_refused(ch, q, TABLE1(argument->key, argument->good), inequivalent(q, argument->key, "the value"));
    }
}

CASE_ON_EVERY_TYPE(arguments, none_can_be_changed_or_left_out_by_declaring_again)
{
    amqp_table_t all = NO_FIELDS;
    for (const struct argument *argument = all_arguments(); argument->key; argument++) {
        if (takes(q, argument))
            all = table_with(all, argument->key, argument->good);
    }
    const struct queue *full = queue_create_with(ch, q->type, all);
    for (const struct argument *argument = all_arguments(); argument->key; argument++) {
        if (!takes(q, argument))
            continue;
        amqp_table_t rest = table_without(all, argument->key);
        expect_refused(ch, full, rest, inequivalent(full, argument->key, "none"));
        expect_refused(ch, full, table_with(rest, argument->key, argument->other),
                       inequivalent(full, argument->key, "'"));
    }
    queue_send_declare(ch, full, all);
    channel_await(ch, METHOD_queue_declare_ok);
}

CASE_ON_EVERY_TYPE(arguments, each_bad_value_is_refused_by_name)
{
    const struct queue *other = queue_undeclared(q->type);
    for (const struct argument *argument = all_arguments(); argument->key; argument++) {
        if (takes(q, argument) && argument->bad.kind != AMQP_FIELD_KIND_VOID)
            expect_refused(ch, other, TABLE1(argument->key, argument->bad),
                           text_format("invalid arg '%s' for %s: ...", argument->key, other->label));
    }
}

CASE_ON_EVERY_TYPE(arguments, each_that_belongs_to_other_types_is_refused_by_name)
{
    const struct queue *other = queue_undeclared(q->type);
    for (const struct argument *argument = all_arguments(); argument->key; argument++) {
        bool added = q->type == CLASSIC && strcmp(argument->key, "x-delivery-limit") == 0 &&
                     LEVERET_DIFFERS("classic-delivery-limit");
        if (!takes(q, argument) && !added)
            expect_refused(ch, other, TABLE1(argument->key, argument->good),
                           text_format("invalid arg '%s' for %s of queue type rabbit_%s_queue", argument->key,
                                       other->label, queue_type_name(q->type)));
    }
}

CASE_FOR_CLASSIC_AND_QUORUM(arguments, a_dead_letter_exchange_must_be_a_string)
{
    const struct queue *q = queue_undeclared(type);
    expect_refused(ch, q, TABLE1("x-dead-letter-exchange", INTEGER(1)),
                   text_format("invalid type 'long' for arg 'x-dead-letter-exchange' in %s", q->label));
}

CASE_FOR_CLASSIC_AND_QUORUM(arguments, a_dead_letter_routing_key_needs_an_exchange)
{
    const struct queue *q = queue_undeclared(type);
    expect_refused(ch, q, TABLE1("x-dead-letter-routing-key", STRING("dead")),
                   text_format("invalid arg 'x-dead-letter-routing-key' for %s: ...", q->label));
}
