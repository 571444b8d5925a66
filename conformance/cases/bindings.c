/* Binding queues and exchanges. */
#include "harness/case.h"

CASE_ON_EVERY_TYPE(bindings, a_binding_routes_until_it_is_removed)
{
    const struct exchange *x = exchange_create(ch, "direct");
    PUBLISH(ch, .exchange = x->name, .key = "k", .body = "before");
    queue_bind(ch, q, x, "k");
    PUBLISH(ch, .exchange = x->name, .key = "k", .body = "during");
    queue_unbind(ch, q, x, "k");
    PUBLISH(ch, .exchange = x->name, .key = "k", .body = "after");
    expect_contents(ch, q, "during");
}

CASE_ON_CLASSIC(bindings, a_change_reaches_publishers_on_other_connections_at_once)
{
    struct channel *publisher = channel_connect();
    const struct exchange *x = exchange_create(ch, "topic");

    PUBLISH(publisher, .exchange = x->name, .key = "k", .body = "before");
    channel_sync(publisher);
    queue_bind(ch, q, x, "*");
    PUBLISH(publisher, .exchange = x->name, .key = "k", .body = "during");
    channel_sync(publisher);
    queue_unbind(ch, q, x, "*");
    PUBLISH(publisher, .exchange = x->name, .key = "k", .body = "after");
    expect_contents(publisher, q, "during");
}

CASE(bindings, binding_twice_makes_one_binding)
{
    const struct exchange *x = exchange_create(ch, "direct");
    const struct queue *q = queue_create_bound(ch, x, "a");
    queue_bind(ch, q, x, "a");
    queue_unbind(ch, q, x, "a");
    message_publish_keys(ch, x, "a");
    expect_contents(ch, q, "");
}

CASE(bindings, bindings_that_differ_only_in_arguments_are_distinct)
{
    for (const char **type = text_words("direct fanout topic"); *type; type++) {
        const struct exchange *x = exchange_create(ch, *type);
        const struct queue *q = queue_create_bound(ch, x, "a");
        CALL(ch, queue_bind, .queue = q->id, .exchange = x->id, .routing_key = bytes_of("a"),
             .arguments = TABLE1("n", INTEGER(1)));
        queue_unbind(ch, q, x, "a");
        message_publish_keys(ch, x, "a");
        expect_contents(ch, q, "a");
    }
}

CASE_ON_CLASSIC(bindings, the_order_of_arguments_does_not_matter)
{
    const struct exchange *x = exchange_create(ch, "fanout");
    CALL(ch, queue_bind, .queue = q->id, .exchange = x->id,
         .arguments = TABLE(ENTRY("a", INTEGER(1)), ENTRY("b", INTEGER(2))));
    CALL(ch, queue_unbind, .queue = q->id, .exchange = x->id,
         .arguments = TABLE(ENTRY("b", INTEGER(2)), ENTRY("a", INTEGER(1))));
    message_publish_keys(ch, x, "a");
    expect_contents(ch, q, "");
}

CASE_ON_CLASSIC(bindings, binding_a_queue_needs_both_ends)
{
    const struct exchange *no_exchange = exchange_undeclared();
    const struct queue *no_queue = queue_undeclared(CLASSIC);

    SEND(ch, queue_bind, .queue = q->id, .exchange = no_exchange->id);
    expect_channel_error(ch, METHOD_queue_bind, 404, "NOT_FOUND - no %s", no_exchange->label);
    SEND(ch, queue_bind, .queue = no_queue->id, .exchange = bytes_of("amq.direct"));
    expect_channel_error(ch, METHOD_queue_bind, 404, "NOT_FOUND - no %s", no_queue->label);
    SEND(ch, queue_bind, .queue = no_queue->id, .exchange = no_exchange->id);
    expect_channel_error(ch, METHOD_queue_bind, 404, "NOT_FOUND - no %s", no_exchange->label);
}

CASE(bindings, binding_an_exchange_needs_both_ends)
{
    const struct exchange *x = exchange_create(ch, "direct");
    const struct exchange *missing = exchange_undeclared();

    SEND(ch, exchange_bind, .destination = x->id, .source = missing->id);
    expect_channel_error(ch, METHOD_exchange_bind, 404, "NOT_FOUND - no %s", missing->label);
    SEND(ch, exchange_bind, .destination = missing->id, .source = x->id);
    expect_channel_error(ch, METHOD_exchange_bind, 404, "NOT_FOUND - no %s", missing->label);
}

CASE_ON_CLASSIC(bindings, unbinding_succeeds_whatever_is_missing)
{
    const struct exchange *x = exchange_create(ch, "direct");
    queue_unbind(ch, q, x, "a");
    queue_unbind(ch, q, exchange_undeclared(), "a");
    queue_unbind(ch, queue_undeclared(CLASSIC), x, "a");
    CALL(ch, exchange_unbind, .destination = x->id, .source = exchange_undeclared()->id);
    CALL(ch, exchange_unbind, .destination = exchange_undeclared()->id, .source = x->id);
    expect_silence(ch);
}

CASE_ON_EVERY_TYPE(bindings, deleting_a_queue_removes_its_bindings)
{
    const struct exchange *x = exchange_create(ch, "fanout");
    queue_bind(ch, q, x, "");
    queue_delete(ch, q);
    queue_send_declare(ch, q, NO_FIELDS);
    channel_await(ch, METHOD_queue_declare_ok);
    PUBLISH(ch, .exchange = x->name, .body = "a", .mandatory = true);
    CHECK_TEXT(expect_return(ch)->body, "a");
}

CASE_ON_CLASSIC(bindings, no_wait_binds_and_unbinds_without_an_answer)
{
    const struct exchange *front = exchange_create(ch, "fanout");
    const struct exchange *back = exchange_create(ch, "fanout");

    SEND(ch, queue_bind, .queue = q->id, .exchange = back->id, .nowait = true);
    SEND(ch, exchange_bind, .destination = back->id, .source = front->id, .nowait = true);
    message_publish_keys(ch, front, "bound");
    SEND(ch, exchange_unbind, .destination = back->id, .source = front->id, .nowait = true);
    message_publish_keys(ch, front, "unbound");
    expect_silence(ch);
    expect_contents(ch, q, "bound");
}

CASE(bindings, each_exchange_on_a_path_applies_its_own_rule)
{
    const struct exchange *front = exchange_create(ch, "topic");
    const struct exchange *back = exchange_create(ch, "direct");
    const struct queue *q = queue_create_bound(ch, back, "a.x");

    queue_bind(ch, q, back, "b.x");
    exchange_bind(ch, back, front, "a.*");
    message_publish_keys(ch, front, "a.x a.y b.x");
    expect_contents(ch, q, "a.x");
}

CASE(bindings, a_message_names_the_exchange_it_was_published_to)
{
    const struct exchange *front = exchange_create(ch, "fanout");
    const struct exchange *back = exchange_create(ch, "fanout");
    const struct queue *q = queue_create_bound(ch, back, "");

    exchange_bind(ch, back, front, "");
    message_publish_keys(ch, front, "a");
    CHECK_TEXT(message_get(ch, q)->exchange, front->name);
}

CASE_ON_EVERY_TYPE(bindings, a_message_that_takes_two_paths_arrives_once)
{
    const struct exchange *top = exchange_create(ch, "fanout");
    for (int i = 0; i < 2; i++) {
        const struct exchange *side = exchange_create(ch, "fanout");
        exchange_bind(ch, side, top, "");
        queue_bind(ch, q, side, "");
    }
    message_publish_keys(ch, top, "a");
    expect_contents(ch, q, "a");
}

CASE(bindings, a_message_goes_round_a_cycle_once)
{
    const struct exchange *ring[3];
    const struct queue *queues[3];

    for (size_t i = 0; i < 3; i++) {
        ring[i] = exchange_create(ch, "fanout");
        queues[i] = queue_create_bound(ch, ring[i], "");
    }
    for (size_t i = 0; i < 3; i++)
        exchange_bind(ch, ring[(i + 1) % 3], ring[i], "");
    message_publish_keys(ch, ring[1], "a");
    for (size_t i = 0; i < 3; i++)
        expect_contents(ch, queues[i], "a");
}

CASE(bindings, an_exchange_can_be_bound_to_itself)
{
    const struct exchange *x = exchange_create(ch, "fanout");
    const struct queue *q = queue_create_bound(ch, x, "");
    exchange_bind(ch, x, x, "");
    message_publish_keys(ch, x, "a");
    expect_contents(ch, q, "a");
}
