/* How often a quorum queue lets a message come back. */
#include "harness/case.h"

static struct dead_letter_route limited_to(struct channel *ch, int64_t limit)
{
    return dead_letter_route(ch, QUORUM, TABLE1("x-delivery-limit", INTEGER(limit)));
}

static void requeue_times(struct channel *ch, int count)
{
    for (int i = 0; i < count; i++)
        message_requeue(ch, expect_deliveries(ch, i == 0 ? "a" : "a*"));
}

CASE(delivery_limits, a_message_is_redelivered_as_often_as_the_limit_and_then_dead_lettered)
{
    struct dead_letter_route route = limited_to(ch, 2);
    queue_fill(ch, route.source, "a");
    consumer_start(ch, route.source, 1);
    requeue_times(ch, 3);
    expect_dead(ch, route, "a", "delivery_limit");
    expect_no_delivery(ch, route.source);
}

CASE(delivery_limits, a_limit_of_0_allows_one_delivery)
{
    struct dead_letter_route route = limited_to(ch, 0);
    queue_fill(ch, route.source, "a");
    message_requeue(ch, message_get(ch, route.source));
    expect_dead(ch, route, "a", "delivery_limit");
}

CASE_ON_QUORUM(delivery_limits, by_default_a_message_is_dropped_after_20_redeliveries)
{
    queue_fill(ch, q, "a b");
    consumer_start(ch, q, 1);
    requeue_times(ch, 21);
    expect_deliveries(ch, "b");
}

CASE_ON_CLASSIC(delivery_limits, there_is_no_limit)
{
    queue_fill(ch, q, "a b");
    consumer_start(ch, q, 1);
    requeue_times(ch, 25);
    expect_deliveries(ch, "a*");
}

CASE(delivery_limits, a_negative_limit_means_none)
{
    const struct queue *q = limited_to(ch, -1).source;
    queue_fill(ch, q, "a");
    consumer_start(ch, q, 1);
    requeue_times(ch, 25);
    CHECK_EQUAL(table_get_long(message_receive(ch)->headers, "x-delivery-count"), 25);
}

CASE(delivery_limits, without_a_limit_a_requeued_message_goes_to_the_tail)
{
    const struct queue *q = limited_to(ch, -1).source;
    queue_fill(ch, q, "a b");
    message_requeue(ch, message_get(ch, q));
    EVENTUALLY(queue_ready(ch, q) == 2);
    expect_contents(ch, q, "b a*");
}

CASE(delivery_limits, a_message_that_goes_to_the_tail_loses_its_priority)
{
    const struct queue *q = limited_to(ch, -1).source;
    PUBLISH(ch, .key = q->name, .body = "a", .properties = properties_with_priority(9));
    const struct message *held = message_await(ch, q);
    queue_fill(ch, q, "b");
    message_requeue(ch, held);
    EVENTUALLY(queue_ready(ch, q) == 2);
    expect_contents(ch, q, "b a*");
}

CASE(delivery_limits, a_recover_a_closed_channel_and_a_lost_connection_each_count)
{
    struct dead_letter_route route = limited_to(ch, 2);
    struct channel *worker = channel_connect();
    queue_fill(ch, route.source, "a");

    message_get(worker, route.source);
    CALL(worker, basic_recover, .requeue = true);
    message_await(worker, route.source);
    channel_close(worker);
    message_await(channel_open(worker->connection), route.source);
    connection_drop(worker->connection);
    expect_dead(ch, route, "a", "delivery_limit");
}

CASE(delivery_limits, each_message_has_its_own_count)
{
    struct dead_letter_route route = limited_to(ch, 1);
    queue_fill(ch, route.source, "a b");
    message_requeue(ch, message_get(ch, route.source));
    EVENTUALLY(queue_ready(ch, route.source) == 2);
    consumer_start(ch, route.source, 2);
    SEND(ch, basic_nack, .delivery_tag = expect_deliveries(ch, "a* b")->tag, .multiple = true, .requeue = true);
    expect_deliveries(ch, "b*");
    expect_dead(ch, route, "a", "delivery_limit");
}

CASE_ON_QUORUM(delivery_limits, the_count_starts_again_in_the_next_queue)
{
    const struct queue *source =
        queue_create_with(ch, QUORUM, dead_letter_arguments(q, TABLE1("x-delivery-limit", INTEGER(1))));
    queue_fill(ch, source, "a");
    consumer_start(ch, source, 1);
    requeue_times(ch, 2);
    const struct message *arrived = message_await(ch, q);
    CHECK(!arrived->redelivered);
    message_requeue(ch, arrived);
    CHECK_EQUAL(table_get_long(message_await(ch, q)->headers, "x-delivery-count"), 1);
}
