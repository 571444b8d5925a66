/* Which consumer gets a message: consumer priorities, a single active consumer, and consumers that take too long. */
#include "harness/case.h"

struct consumer {
    struct channel *ch;
    const char *tag;
};

static struct consumer start(const struct queue *q, uint16_t prefetch, int priority)
{
    struct channel *ch = channel_connect();
    amqp_table_t arguments = priority != 0 ? TABLE1("x-priority", INTEGER(priority)) : NO_FIELDS;
    return (struct consumer){ch, consumer_start_with(ch, q, prefetch, arguments)};
}

static const struct queue *create_single_active(struct channel *ch, enum queue_type type)
{
    return queue_create_with(ch, type, TABLE1("x-single-active-consumer", BOOLEAN(true)));
}

CASE_ON_CLASSIC_AND_QUORUM(consumer_priorities, the_highest_gets_all_that_it_has_room_for)
{
    struct consumer low = start(q, 10, -1), high = start(q, 2, 5), plain = start(q, 1, 0);
    queue_fill(ch, q, "a b c d");
    expect_deliveries(high.ch, "a b");
    expect_deliveries(plain.ch, "c");
    expect_deliveries(low.ch, "d");
}

CASE_ON_CLASSIC_AND_QUORUM(consumer_priorities, equals_take_turns)
{
    struct consumer low = start(q, 10, 0), first = start(q, 10, 5), second = start(q, 10, 5);
    queue_fill(ch, q, "a b c d");
    expect_deliveries(first.ch, "a c");
    expect_deliveries(second.ch, "b d");
    expect_no_delivery(low.ch, q);
}

CASE_ON_CLASSIC_AND_QUORUM(consumer_priorities, a_lower_one_takes_over_after_a_cancel)
{
    struct consumer low = start(q, 10, 0), high = start(q, 10, 5);
    consumer_cancel(high.ch, high.tag);
    queue_fill(ch, q, "a");
    expect_deliveries(low.ch, "a");
}

CASE_ON_CLASSIC_AND_QUORUM(consumer_priorities, a_priority_must_be_an_integer)
{
    SEND(ch, basic_consume, .queue = q->id, .arguments = TABLE1("x-priority", STRING("high")));
    expect_channel_error(ch, METHOD_basic_consume, 406, "PRECONDITION_FAILED - invalid arg 'x-priority' for %s: ...",
                         q->label);
}

CASE_ON_STREAM(consumer_priorities, a_priority_is_refused)
{
    channel_prefetch(ch, 1);
    SEND(ch, basic_consume, .queue = q->id, .arguments = TABLE1("x-priority", INTEGER(1)));
    expect_channel_error(ch, METHOD_basic_consume, 406,
                         "PRECONDITION_FAILED - invalid arg 'x-priority' for %s of queue type rabbit_stream_queue",
                         q->label);
}

CASE_ON_QUORUM(exclusive_consumers, the_flag_is_ignored)
{
    CALL(ch, basic_consume, .queue = q->id, .exclusive = true);
    start(q, 1, 0);
    CHECK_EQUAL(queue_consumers(ch, q), 2);
}

CASE_ON_CLASSIC(exclusive_consumers, a_get_is_still_allowed)
{
    channel_prefetch(ch, 1);
    CALL(ch, basic_consume, .queue = q->id, .exclusive = true);
    queue_fill(ch, q, "a b");
    CHECK_TEXT(message_get(channel_connect(), q)->body, "b");
}

CASE_FOR_CLASSIC_AND_QUORUM(single_active_consumer, the_first_gets_everything_even_when_it_is_full)
{
    const struct queue *q = create_single_active(ch, type);
    struct consumer first = start(q, 1, 0), second = start(q, 10, 0);
    queue_fill(ch, q, "a b");
    const struct message *held = expect_deliveries(first.ch, "a");
    expect_no_delivery(second.ch, q);
    CHECK_EQUAL(queue_consumers(ch, q), type == CLASSIC || LEVERET_DIFFERS("plain-consumer-count") ? 2 : 1);
    message_ack(first.ch, held);
    expect_deliveries(first.ch, "b");
}

CASE_FOR_CLASSIC_AND_QUORUM(single_active_consumer, the_others_take_over_in_the_order_they_came)
{
    const struct queue *q = create_single_active(ch, type);
    struct consumer first = start(q, 10, 0), second = start(q, 10, 0), third = start(q, 10, 0);
    consumer_cancel(first.ch, first.tag);
    queue_fill(ch, q, "a");
    expect_deliveries(second.ch, "a");
    connection_drop(second.ch->connection);
    expect_deliveries(third.ch, "a*");
}

CASE_FOR_CLASSIC_AND_QUORUM(single_active_consumer,
                            only_a_quorum_queue_prefers_the_waiting_one_with_the_larger_prefetch)
{
    const struct queue *q = create_single_active(ch, type);
    struct consumer active = start(q, 1, 0), small = start(q, 1999, 0), unlimited = start(q, 0, 0),
                    large = start(q, 2001, 0);
    struct consumer successors[] = {type == QUORUM ? large : small, unlimited, type == QUORUM ? small : large};
    for (size_t i = 0; i < COUNT_OF(successors); i++) {
        consumer_cancel(active.ch, active.tag);
        active = successors[i];
        queue_fill(ch, q, "a");
        message_ack(active.ch, expect_deliveries(active.ch, "a"));
    }
}

CASE_FOR_CLASSIC_AND_QUORUM(single_active_consumer, a_waiting_consumer_can_leave)
{
    const struct queue *q = create_single_active(ch, type);
    struct consumer first = start(q, 10, 0), second = start(q, 10, 0), third = start(q, 10, 0);
    consumer_cancel(second.ch, second.tag);
    queue_fill(ch, q, "a");
    expect_deliveries(first.ch, "a");
    channel_close(first.ch);
    expect_deliveries(third.ch, "a*");
}

CASE_FOR_CLASSIC_AND_QUORUM(single_active_consumer, the_next_starts_while_a_cancelled_one_still_holds_messages)
{
    const struct queue *q = create_single_active(ch, type);
    struct consumer first = start(q, 1, 0), second = start(q, 10, 0);
    queue_fill(ch, q, "a b");
    expect_deliveries(first.ch, "a");
    consumer_cancel(first.ch, first.tag);
    expect_deliveries(second.ch, "b");
}

CASE(single_active_consumer, a_higher_priority_waits_like_any_other_on_classic)
{
    const struct queue *q = create_single_active(ch, CLASSIC);
    struct consumer low = start(q, 10, 0);
    start(q, 10, 5);
    queue_fill(ch, q, "a");
    expect_deliveries(low.ch, "a");
}

CASE(single_active_consumer, a_higher_priority_takes_over_once_the_active_one_has_settled_on_quorum)
{
    const struct queue *q = create_single_active(ch, QUORUM);
    struct consumer low = start(q, 10, 0);
    queue_fill(ch, q, "a");
    const struct message *held = expect_deliveries(low.ch, "a");
    struct consumer high = start(q, 10, 5);
    queue_fill(ch, q, "b");
    CHECK_EQUAL(queue_ready(ch, q), 1);
    message_ack(low.ch, held);
    expect_deliveries(high.ch, "b");
}

CASE(single_active_consumer, one_that_was_told_to_yield_must_settle_even_if_its_successor_leaves_on_quorum)
{
    const struct queue *q = create_single_active(ch, QUORUM);
    struct consumer low = start(q, 10, 0);
    queue_fill(ch, q, "a");
    const struct message *held = expect_deliveries(low.ch, "a");
    struct consumer high = start(q, 10, 5);
    consumer_cancel(high.ch, high.tag);
    queue_fill(ch, q, "b");
    CHECK_EQUAL(queue_ready(ch, q), 1);
    message_ack(low.ch, held);
    expect_deliveries(low.ch, "b");
}

CASE(single_active_consumer, one_that_closes_while_yielding_its_last_chance_delivery_lingers_on_quorum)
{
    struct dead_letter_route route = dead_letter_route(
        ch, QUORUM, TABLE(ENTRY("x-single-active-consumer", BOOLEAN(true)), ENTRY("x-delivery-limit", INTEGER(0))));
    struct consumer low = start(route.source, 10, 0);
    queue_fill(ch, route.source, "a");
    expect_deliveries(low.ch, "a");
    struct consumer high = start(route.source, 10, 5);
    channel_close(low.ch);
    expect_dead(ch, route, "a", "delivery_limit");
    consumer_cancel(high.ch, high.tag);
    queue_fill(ch, route.source, "b");
    CHECK_EQUAL(queue_ready(ch, route.source), LEVERET_DIFFERS("no-ghost-consumer") ? 1 : 0);
}

CASE(single_active_consumer, an_exclusive_consumer_is_refused_on_classic)
{
    const struct queue *q = create_single_active(ch, CLASSIC);
    SEND(ch, basic_consume, .queue = q->id, .exclusive = true);
    expect_channel_error(ch, METHOD_basic_consume, 403, "ACCESS_REFUSED - %s in exclusive use", q->label);
}

CASE(single_active_consumer, a_get_is_refused_on_quorum)
{
    const struct queue *q = create_single_active(ch, QUORUM);
    SEND(ch, basic_get, .queue = q->id);
    expect_channel_error(ch, METHOD_basic_get, 405,
                         "RESOURCE_LOCKED - cannot obtain access to locked %s. basic.get operations are not supported "
                         "by %s queues with single active consumer",
                         q->label, LEVERET_DIFFERS("no-erlang-terms") ? "quorum" : "<<\"quorum\">>");
}

CASE_FOR_CLASSIC_AND_QUORUM(consumer_timeouts, a_delivery_held_too_long_closes_the_channel_and_is_requeued)
{
    const struct queue *q = queue_create_with(ch, type, TABLE1("x-consumer-timeout", INTEGER(500)));
    queue_fill(ch, q, "a");
    consumer_start(ch, q, 1);
    expect_deliveries(ch, "a");
    /* RabbitMQ looks once a minute. */
    ch->connection->patience_seconds += 60;
    expect_channel_error(ch, METHOD_none, 406,
                         "PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out. Timeout value used: "
                         "500 ms. This timeout value can be configured, see consumers doc guide to learn more");
    CHECK(message_await(ch, q)->redelivered);
}
