/* basic.ack, nack, reject and recover, and what becomes of messages that are never settled. */
#include "harness/case.h"

/* Delivers the messages on `ch` with tags from 1, and leaves no consumer to take them again. */
static void hold(struct channel *ch, const struct queue *q, const char *bodies)
{
    queue_fill(ch, q, bodies);
    const char *tag = consumer_start(ch, q, 0);
    expect_deliveries(ch, bodies);
    consumer_cancel(ch, tag);
}

/* Waits for messages on their way back to the queue, then reads it from another connection. */
static void expect_back(const struct queue *q, const char *bodies)
{
    struct channel *observer = channel_connect();
    uint32_t count = 0;
    for (const char **body = text_words(bodies); *body; body++)
        count++;
    EVENTUALLY(queue_ready(observer, q) >= count);
    expect_contents(observer, q, bodies);
}

static void expect_left_after_close(struct channel *ch, const struct queue *q, const char *bodies)
{
    channel_close(ch);
    expect_back(q, bodies);
}

static void expect_unknown_tag(struct channel *ch, enum method cause, int tag)
{
    expect_channel_error(ch, cause, 406, "PRECONDITION_FAILED - unknown delivery tag %d", tag);
}

CASE_ON_CLASSIC_AND_QUORUM(settling, an_ack_removes_one_message)
{
    hold(ch, q, "a b c");
    SEND(ch, basic_ack, .delivery_tag = 2);
    expect_left_after_close(ch, q, "a* c*");
}

CASE_ON_CLASSIC_AND_QUORUM(settling, a_multiple_ack_removes_all_up_to_its_tag)
{
    hold(ch, q, "a b c d");
    SEND(ch, basic_ack, .delivery_tag = 2);
    SEND(ch, basic_ack, .delivery_tag = 3, .multiple = true);
    expect_left_after_close(ch, q, "d*");
}

CASE_ON_CLASSIC_AND_QUORUM(settling, a_multiple_ack_of_tag_0_removes_all)
{
    hold(ch, q, "a b c");
    SEND(ch, basic_ack, .multiple = true);
    expect_left_after_close(ch, q, "");
}

CASE_ON_CLASSIC_AND_QUORUM(settling, a_multiple_ack_spans_queues)
{
    const struct queue *other = queue_create(ch, CLASSIC);
    hold(ch, q, "a");
    hold(ch, other, "b c");
    SEND(ch, basic_ack, .delivery_tag = 2, .multiple = true);
    expect_left_after_close(ch, q, "");
    expect_back(other, "c*");
}

CASE_ON_CLASSIC_AND_QUORUM(settling, a_reject_or_nack_without_requeue_discards)
{
    hold(ch, q, "a b c d e");
    SEND(ch, basic_reject, .delivery_tag = 4);
    SEND(ch, basic_nack, .delivery_tag = 2, .multiple = true);
    expect_left_after_close(ch, q, "c* e*");
}

CASE_ON_CLASSIC_AND_QUORUM(settling, a_requeued_message_goes_ahead_of_those_never_delivered)
{
    hold(ch, q, "a");
    queue_fill(ch, q, "b c");
    SEND(ch, basic_reject, .delivery_tag = 1, .requeue = true);
    expect_back(q, "a* b c");
}

CASE_ON_CLASSIC_AND_QUORUM(settling, a_nack_requeues_one_message)
{
    hold(ch, q, "a b");
    SEND(ch, basic_nack, .delivery_tag = 2, .requeue = true);
    expect_back(q, "b*");
}

CASE_ON_CLASSIC_AND_QUORUM(settling, a_multiple_nack_requeues_in_order)
{
    hold(ch, q, "a b c d");
    SEND(ch, basic_nack, .delivery_tag = 3, .multiple = true, .requeue = true);
    expect_back(q, "a* b* c*");
}

CASE_ON_CLASSIC_AND_QUORUM(settling, a_multiple_nack_of_tag_0_requeues_all)
{
    hold(ch, q, "a b");
    SEND(ch, basic_nack, .multiple = true, .requeue = true);
    expect_back(q, "a* b*");
}

CASE_ON_CLASSIC_AND_QUORUM(settling, a_redelivery_has_a_new_tag)
{
    queue_fill(ch, q, "a");
    consumer_start(ch, q, 1);
    message_requeue(ch, expect_deliveries(ch, "a"));
    CHECK_EQUAL(expect_deliveries(ch, "a*")->tag, 2);
}

CASE_ON_CLASSIC_AND_QUORUM(settling, closing_the_connection_requeues)
{
    hold(ch, q, "a b");
    connection_close(ch->connection);
    expect_back(q, "a* b*");
}

CASE_ON_CLASSIC_AND_QUORUM(settling, losing_the_connection_requeues)
{
    hold(ch, q, "a b");
    connection_drop(ch->connection);
    expect_back(q, "a* b*");
}

CASE_ON_CLASSIC_AND_QUORUM(settling, a_channel_error_requeues)
{
    hold(ch, q, "a b");
    SEND(ch, basic_ack, .delivery_tag = 9);
    expect_unknown_tag(ch, METHOD_basic_ack, 9);
    expect_back(q, "a* b*");
}

CASE_ON_CLASSIC_AND_QUORUM(settling, recover_requeues_all_and_forgets_their_tags)
{
    hold(ch, q, "a b");
    CALL(ch, basic_recover, .requeue = true);
    EVENTUALLY(queue_ready(ch, q) == 2);
    SEND(ch, basic_ack, .delivery_tag = 1);
    expect_unknown_tag(ch, METHOD_basic_ack, 1);
}

CASE_ON_CLASSIC_AND_QUORUM(settling, recover_async_redelivers_without_an_answer)
{
    queue_fill(ch, q, "a");
    consumer_start(ch, q, 1);
    expect_deliveries(ch, "a");
    SEND(ch, basic_recover_async, .requeue = true);
    expect_deliveries(ch, "a*");
    expect_silence(ch);
}

CASE(settling, recover_without_requeue_is_not_implemented)
{
    SEND(ch, basic_recover, .requeue = false);
    expect_connection_error(ch, METHOD_basic_recover, 540, "NOT_IMPLEMENTED - requeue=false");
}

CASE(settling, recover_async_without_requeue_is_not_implemented)
{
    SEND(ch, basic_recover_async, .requeue = false);
    expect_connection_error(ch, METHOD_basic_recover_async, 540, "NOT_IMPLEMENTED - requeue=false");
}

CASE(settling, a_tag_that_was_never_delivered_is_unknown)
{
    SEND(ch, basic_ack, .delivery_tag = 0);
    expect_unknown_tag(ch, METHOD_basic_ack, 0);
    SEND(ch, basic_nack, .delivery_tag = 5);
    expect_unknown_tag(ch, METHOD_basic_nack, 5);
    SEND(ch, basic_reject, .delivery_tag = 6);
    expect_unknown_tag(ch, METHOD_basic_reject, 6);
}

CASE(settling, a_multiple_ack_of_tag_0_with_nothing_outstanding_is_harmless)
{
    SEND(ch, basic_ack, .multiple = true);
    expect_silence(ch);
}

CASE_ON_CLASSIC(settling, a_multiple_ack_beyond_the_last_tag_settles_nothing)
{
    hold(ch, q, "a b");
    SEND(ch, basic_ack, .delivery_tag = 3, .multiple = true);
    expect_unknown_tag(ch, METHOD_basic_ack, 3);
    expect_back(q, "a* b*");
}

CASE_ON_EVERY_TYPE(settling, a_tag_is_unknown_once_it_is_settled)
{
    queue_fill(ch, q, "a");
    consumer_start(ch, q, 1);
    const struct message *message = message_receive(ch);
    message_ack(ch, message);
    message_ack(ch, message);
    expect_unknown_tag(ch, METHOD_basic_ack, 1);
}

CASE_ON_CLASSIC(settling, a_tag_is_unknown_on_other_channels)
{
    struct channel *other = channel_open(ch->connection);
    hold(ch, q, "a");
    SEND(other, basic_ack, .delivery_tag = 1);
    expect_unknown_tag(other, METHOD_basic_ack, 1);
}

CASE_ON_CLASSIC_AND_QUORUM(settling, a_delivery_that_needs_no_ack_cannot_be_acknowledged)
{
    queue_fill(ch, q, "a");
    CALL(ch, basic_consume, .queue = q->id, .no_ack = true);
    message_ack(ch, message_receive(ch));
    expect_unknown_tag(ch, METHOD_basic_ack, 1);
}

CASE_ON_CLASSIC_AND_QUORUM(settling, settling_after_the_queue_is_deleted_is_harmless)
{
    hold(ch, q, "a b");
    queue_delete(ch, q);
    SEND(ch, basic_ack, .delivery_tag = 1);
    SEND(ch, basic_reject, .delivery_tag = 2, .requeue = true);
    expect_silence(ch);
}
