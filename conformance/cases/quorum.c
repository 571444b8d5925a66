/* What only quorum queues do. */
#include "harness/case.h"

static int64_t delivery_count(const struct message *message)
{
    return table_get_long(message->headers, "x-delivery-count");
}

CASE_ON_QUORUM(quorum, a_first_delivery_has_no_count)
{
    queue_fill(ch, q, "a");
    consumer_start(ch, q, 1);
    CHECK(!table_find(message_receive(ch)->headers, "x-delivery-count"));
}

CASE_ON_QUORUM(quorum, each_reject_or_nack_raises_the_delivery_count)
{
    queue_fill(ch, q, "a");
    consumer_start(ch, q, 1);
    message_requeue(ch, expect_deliveries(ch, "a"));
    const struct message *second = expect_deliveries(ch, "a*");
    CHECK_EQUAL(delivery_count(second), 1);
    SEND(ch, basic_nack, .delivery_tag = second->tag, .requeue = true);
    CHECK_EQUAL(delivery_count(expect_deliveries(ch, "a*")), 2);
}

CASE_ON_QUORUM(quorum, a_lost_consumer_raises_the_delivery_count)
{
    struct channel *lost = channel_connect();
    queue_fill(ch, q, "a");
    consumer_start(lost, q, 1);
    expect_deliveries(lost, "a");
    connection_drop(lost->connection);
    consumer_start(ch, q, 1);
    CHECK_EQUAL(delivery_count(expect_deliveries(ch, "a*")), 1);
}

CASE_ON_QUORUM(quorum, get_shows_the_delivery_count_beside_the_other_headers)
{
    PUBLISH(ch, .key = q->name, .headers = TABLE1("colour", STRING("red")));
    EVENTUALLY(queue_ready(ch, q) == 1);
    message_requeue(ch, message_get(ch, q));
    EVENTUALLY(queue_ready(ch, q) == 1);
    CHECK_TEXT(table_text(message_get(ch, q)->headers), "{colour=S:'red' x-delivery-count=l:0x1}");
}

CASE_ON_QUORUM(quorum, an_unacknowledged_get_counts_as_a_consumer)
{
    queue_fill(ch, q, "a");
    message_get(ch, q);
    CHECK_EQUAL(queue_consumers(ch, q), LEVERET_DIFFERS("plain-consumer-count") ? 0 : 1);
}

CASE_ON_QUORUM(quorum, if_unused_is_not_implemented)
{
    SEND(ch, queue_delete, .queue = q->id, .if_unused = true);
    expect_connection_error(ch, METHOD_queue_delete, 540,
                            "NOT_IMPLEMENTED - cannot delete %s. queue.delete operations with if-unused flag set are "
                            "not supported by quorum queues",
                            q->label);
}

CASE_ON_QUORUM(quorum, if_empty_is_not_implemented)
{
    SEND(ch, queue_delete, .queue = q->id, .if_empty = true);
    expect_connection_error(ch, METHOD_queue_delete, 540,
                            "NOT_IMPLEMENTED - cannot delete %s. queue.delete operations with if-empty flag set are "
                            "not supported by quorum queues",
                            q->label);
}

CASE(quorum, lazy_mode_is_refused)
{
    const struct queue *q = queue_undeclared(QUORUM);
    queue_send_declare(ch, q, TABLE1("x-queue-mode", STRING("lazy")));
    expect_channel_error(ch, METHOD_queue_declare, 406,
                         "PRECONDITION_FAILED - invalid arg 'x-queue-mode' for %s of queue type rabbit_quorum_queue",
                         q->label);
}
