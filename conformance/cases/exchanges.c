/* Declaring and deleting exchanges. */
#include "harness/case.h"

static const char default_refused[] = "ACCESS_REFUSED - operation not permitted on the default exchange";

static void expect_inequivalent(struct channel *ch, const struct exchange *x, const char *what, const char *received,
                                const char *current)
{
    expect_channel_error(ch, METHOD_exchange_declare, 406,
                         "PRECONDITION_FAILED - inequivalent arg '%s' for %s: received %s but current is %s", what,
                         x->label, received, current);
}

static const struct exchange *create_auto_delete(struct channel *ch)
{
    const struct exchange *x = exchange_undeclared();
    CALL(ch, exchange_declare, .exchange = x->id, .type = bytes_of("fanout"), .auto_delete = true);
    return x;
}

static const struct exchange *create_internal(struct channel *ch)
{
    const struct exchange *x = exchange_undeclared();
    CALL(ch, exchange_declare, .exchange = x->id, .type = bytes_of("fanout"), .internal = true);
    return x;
}

CASE(exchanges, declaring_again_keeps_the_bindings)
{
    const struct exchange *x = exchange_create(ch, "direct");
    const struct queue *q = queue_create_bound(ch, x, "a");
    CALL(ch, exchange_declare, .exchange = x->id, .type = bytes_of("direct"));
    message_publish_keys(ch, x, "a");
    expect_contents(ch, q, "a");
}

CASE(exchanges, declaring_again_with_another_type_or_flag_is_refused)
{
    const struct exchange *x = exchange_create(ch, "direct");
    SEND(ch, exchange_declare, .exchange = x->id, .type = bytes_of("topic"));
    expect_inequivalent(ch, x, "type", "'topic'", "'direct'");
    SEND(ch, exchange_declare, .exchange = x->id, .type = bytes_of("direct"), .durable = true);
    expect_inequivalent(ch, x, "durable", "'true'", "'false'");
    SEND(ch, exchange_declare, .exchange = x->id, .type = bytes_of("direct"), .auto_delete = true);
    expect_inequivalent(ch, x, "auto_delete", "'true'", "'false'");
    SEND(ch, exchange_declare, .exchange = x->id, .type = bytes_of("direct"), .internal = true);
    expect_inequivalent(ch, x, "internal", "'true'", "'false'");
}

CASE(exchanges, declaring_again_with_another_alternate_exchange_is_refused)
{
    const struct exchange *x = exchange_create_with(ch, "direct", TABLE1("alternate-exchange", STRING("a")));
    SEND(ch, exchange_declare, .exchange = x->id, .type = bytes_of("direct"));
    expect_inequivalent(ch, x, "alternate-exchange", "none", "the value 'a' of type 'longstr'");
    SEND(ch, exchange_declare, .exchange = x->id, .type = bytes_of("direct"),
         .arguments = TABLE1("alternate-exchange", STRING("b")));
    expect_inequivalent(ch, x, "alternate-exchange", "'b'", "'a'");
}

CASE(exchanges, unknown_arguments_are_not_compared)
{
    const struct exchange *x = exchange_create_with(ch, "direct", TABLE1("colour", STRING("red")));
    CALL(ch, exchange_declare, .exchange = x->id, .type = bytes_of("direct"),
         .arguments = TABLE1("colour", STRING("blue")));
    expect_silence(ch);
}

CASE(exchanges, a_passive_declaration_compares_nothing)
{
    const struct exchange *x = exchange_create(ch, "direct");
    CALL(ch, exchange_declare, .exchange = x->id, .type = bytes_of("nonsense"), .durable = true, .passive = true);
    expect_silence(ch);
}

CASE(exchanges, a_passive_declaration_of_a_missing_exchange_is_not_found)
{
    const struct exchange *x = exchange_undeclared();
    SEND(ch, exchange_declare, .exchange = x->id, .type = bytes_of("direct"), .passive = true);
    expect_channel_error(ch, METHOD_exchange_declare, 404, "NOT_FOUND - no %s", x->label);
}

CASE(exchanges, an_unknown_type_is_refused)
{
    SEND(ch, exchange_declare, .exchange = exchange_undeclared()->id, .type = bytes_of("x-no-such-type"));
    expect_channel_error(ch, METHOD_exchange_declare, 406,
                         "PRECONDITION_FAILED - unknown exchange type 'x-no-such-type'");
}

CASE(exchanges, line_breaks_are_stripped_from_a_name)
{
    const struct exchange *x = exchange_undeclared();
    CALL(ch, exchange_declare, .exchange = bytes_of(text_format("\r%s\n", x->name)), .type = bytes_of("direct"));
    CHECK(exchange_exists(ch->connection, x));
}

CASE(exchanges, no_wait_declares_and_deletes_without_an_answer)
{
    const struct exchange *x = exchange_undeclared();
    SEND(ch, exchange_declare, .exchange = x->id, .type = bytes_of("direct"), .nowait = true);
    expect_silence(ch);
    CHECK(exchange_exists(ch->connection, x));
    SEND(ch, exchange_delete, .exchange = x->id, .nowait = true);
    expect_silence(ch);
    CHECK(!exchange_exists(ch->connection, x));
}

CASE(exchanges, the_amq_set_exists_and_is_durable)
{
    static const char *const types[][2] = {
        {"amq.direct", "direct"},   {"amq.fanout", "fanout"}, {"amq.topic", "topic"},
        {"amq.headers", "headers"}, {"amq.match", "headers"},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++)
        CALL(ch, exchange_declare, .exchange = bytes_of(types[i][0]), .type = bytes_of(types[i][1]), .durable = true);
    CALL(ch, exchange_declare, .exchange = bytes_of("amq.rabbitmq.trace"), .type = bytes_of("topic"), .durable = true,
         .internal = true);
    SEND(ch, exchange_declare, .exchange = bytes_of("amq.direct"), .type = bytes_of("direct"));
    expect_inequivalent(ch, exchange_named("amq.direct"), "durable", "'false'", "'true'");
}

CASE(exchanges, a_new_name_may_not_begin_with_amq)
{
    SEND(ch, exchange_declare, .exchange = bytes_of("amq.mine"), .type = bytes_of("direct"));
    expect_channel_error(ch, METHOD_exchange_declare, 403,
                         "ACCESS_REFUSED - exchange name 'amq.mine' contains reserved prefix 'amq.*'");
}

CASE(exchanges, a_name_that_begins_with_amq_cannot_be_deleted)
{
    const struct exchange *x = exchange_named(text_format("amq.%s", text_unique()));
    SEND(ch, exchange_delete, .exchange = x->id);
    expect_channel_error(ch, METHOD_exchange_delete, 403, "ACCESS_REFUSED - deletion of system %s not allowed",
                         x->label);
}

CASE(exchanges, the_default_exchange_cannot_be_declared_or_deleted)
{
    SEND(ch, exchange_declare, .type = bytes_of("direct"), .durable = true);
    expect_channel_error(ch, METHOD_exchange_declare, 403, default_refused);
    SEND(ch, exchange_declare, .passive = true);
    expect_channel_error(ch, METHOD_exchange_declare, 403, default_refused);
    SEND(ch, exchange_delete, 0);
    expect_channel_error(ch, METHOD_exchange_delete, 403, default_refused);
}

CASE_ON_CLASSIC(exchanges, the_default_exchange_takes_no_bindings)
{
    const struct exchange *x = exchange_create(ch, "direct");
    SEND(ch, queue_bind, .queue = q->id);
    expect_channel_error(ch, METHOD_queue_bind, 403, default_refused);
    SEND(ch, queue_unbind, .queue = q->id, .routing_key = q->id);
    expect_channel_error(ch, METHOD_queue_unbind, 403, default_refused);
    SEND(ch, exchange_bind, .source = x->id);
    expect_channel_error(ch, METHOD_exchange_bind, 403, default_refused);
    SEND(ch, exchange_bind, .destination = x->id);
    expect_channel_error(ch, METHOD_exchange_bind, 403, default_refused);
    SEND(ch, exchange_unbind, .destination = x->id);
    expect_channel_error(ch, METHOD_exchange_unbind, 403, default_refused);
}

CASE(exchanges, deleting_a_missing_exchange_succeeds)
{
    CALL(ch, exchange_delete, .exchange = exchange_undeclared()->id);
    expect_silence(ch);
}

CASE(exchanges, deleting_removes_bindings_in_both_directions)
{
    const struct exchange *source = exchange_create(ch, "fanout");
    const struct exchange *x = exchange_create(ch, "fanout");
    const struct queue *before = queue_create_bound(ch, x, "");

    exchange_bind(ch, x, source, "");
    CALL(ch, exchange_delete, .exchange = x->id);
    CALL(ch, exchange_declare, .exchange = x->id, .type = bytes_of("fanout"));
    const struct queue *after = queue_create_bound(ch, x, "");
    message_publish_keys(ch, source, "indirect");
    message_publish_keys(ch, x, "direct");
    expect_contents(ch, before, "");
    expect_contents(ch, after, "direct");
}

CASE(exchanges, if_unused_spares_the_source_of_a_binding_but_not_its_destination)
{
    const struct exchange *source = exchange_create(ch, "fanout");
    const struct exchange *destination = exchange_create(ch, "fanout");

    exchange_bind(ch, destination, source, "");
    SEND(ch, exchange_delete, .exchange = source->id, .if_unused = true);
    expect_channel_error(ch, METHOD_exchange_delete, 406, "PRECONDITION_FAILED - %s in use", source->label);
    CALL(ch, exchange_delete, .exchange = destination->id, .if_unused = true);
    CALL(ch, exchange_delete, .exchange = source->id, .if_unused = true);
    CHECK(!exchange_exists(ch->connection, source));
}

CASE(exchanges, an_internal_exchange_refuses_publishers)
{
    const struct exchange *x = create_internal(ch);
    PUBLISH(ch, .exchange = x->name);
    expect_channel_error(ch, METHOD_basic_publish, 403, "ACCESS_REFUSED - cannot publish to internal %s", x->label);
}

CASE(exchanges, an_internal_exchange_takes_messages_from_other_exchanges)
{
    const struct exchange *front = exchange_create(ch, "fanout");
    const struct exchange *internal = create_internal(ch);
    const struct queue *q = queue_create_bound(ch, internal, "");
    exchange_bind(ch, internal, front, "");
    message_publish_keys(ch, front, "a");
    expect_contents(ch, q, "a");
}

CASE(exchanges, an_auto_delete_exchange_goes_with_its_last_binding)
{
    const struct exchange *x = create_auto_delete(ch);
    const struct queue *q = queue_create_bound(ch, x, "a");
    queue_bind(ch, q, x, "b");
    queue_unbind(ch, q, x, "a");
    CHECK(exchange_exists(ch->connection, x));
    queue_unbind(ch, q, x, "b");
    CHECK(!exchange_exists(ch->connection, x));
}

CASE_ON_CLASSIC(exchanges, an_auto_delete_exchange_that_was_never_bound_stays)
{
    const struct exchange *x = create_auto_delete(ch);
    queue_unbind(ch, q, x, "never bound");
    CHECK(exchange_exists(ch->connection, x));
}

CASE_ON_EVERY_TYPE(exchanges, an_auto_delete_exchange_goes_with_its_last_queue)
{
    const struct exchange *x = create_auto_delete(ch);
    queue_bind(ch, q, x, "");
    queue_delete(ch, q);
    EVENTUALLY(!exchange_exists(ch->connection, x));
}

CASE(exchanges, auto_deletion_cascades_from_destination_to_source)
{
    const struct exchange *source = create_auto_delete(ch);
    const struct exchange *destination = create_auto_delete(ch);
    exchange_bind(ch, destination, source, "");
    queue_delete(ch, queue_create_bound(ch, destination, ""));
    EVENTUALLY(!exchange_exists(ch->connection, source));
    CHECK(!exchange_exists(ch->connection, destination));
}

CASE(exchanges, an_auto_delete_exchange_stays_when_a_binding_into_it_goes)
{
    const struct exchange *source = exchange_create(ch, "fanout");
    const struct exchange *destination = create_auto_delete(ch);
    exchange_bind(ch, destination, source, "");
    CALL(ch, exchange_unbind, .destination = destination->id, .source = source->id);
    CHECK(exchange_exists(ch->connection, destination));
}
