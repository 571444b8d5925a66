/* basic.qos, for each consumer and for the whole channel. */
#include "harness/case.h"

static void limit_channel(struct channel *ch, uint16_t count)
{
    CALL(ch, basic_qos, .prefetch_count = count, .global = true);
}

static void expect_only(struct channel *ch, const struct queue *q, const char *bodies)
{
    expect_deliveries(ch, bodies);
    expect_no_delivery(ch, q);
}

CASE_ON_EVERY_TYPE(prefetch, a_consumer_holds_no_more_than_its_limit)
{
    queue_fill(ch, q, "a b c d e");
    consumer_start(ch, q, 2);
    expect_only(ch, q, "a b");
    SEND(ch, basic_ack, .delivery_tag = 2, .multiple = true);
    expect_only(ch, q, "c d");
}

CASE_ON_CLASSIC_AND_QUORUM(prefetch, each_ack_reject_or_nack_frees_one_place)
{
    queue_fill(ch, q, "a b c d e f g");
    consumer_start(ch, q, 3);
    expect_only(ch, q, "a b c");
    SEND(ch, basic_ack, .delivery_tag = 2);
    expect_only(ch, q, "d");
    SEND(ch, basic_reject, .delivery_tag = 1);
    expect_only(ch, q, "e");
    SEND(ch, basic_nack, .delivery_tag = 3);
    expect_only(ch, q, "f");
}

CASE_ON_CLASSIC_AND_QUORUM(prefetch, each_consumer_has_the_limit_to_itself)
{
    queue_fill(ch, q, "a b c d e");
    consumer_start(ch, q, 2);
    expect_only(ch, q, "a b");
    consumer_start(ch, q, 2);
    expect_only(ch, q, "c d");
}

CASE_ON_CLASSIC_AND_QUORUM(prefetch, a_new_limit_applies_only_to_later_consumers)
{
    queue_fill(ch, q, "a b c d e");
    consumer_start(ch, q, 1);
    channel_prefetch(ch, 3);
    expect_only(ch, q, "a");
    consumer_start(ch, q, 0);
    expect_only(ch, q, "b c d");
}

CASE_ON_CLASSIC_AND_QUORUM(prefetch, a_limit_of_0_is_no_limit)
{
    queue_fill(ch, q, "a b c");
    channel_prefetch(ch, 1);
    channel_prefetch(ch, 0);
    consumer_start(ch, q, 0);
    expect_deliveries(ch, "a b c");
}

CASE_ON_CLASSIC_AND_QUORUM(prefetch, a_consumer_without_acks_is_not_limited)
{
    queue_fill(ch, q, "a b c");
    channel_prefetch(ch, 1);
    CALL(ch, basic_consume, .queue = q->id, .no_ack = true);
    expect_deliveries(ch, "a b c");
}

CASE_ON_CLASSIC_AND_QUORUM(prefetch, get_is_not_limited)
{
    queue_fill(ch, q, "a b");
    channel_prefetch(ch, 1);
    message_get(ch, q);
    CHECK_TEXT(message_get(ch, q)->body, "b");
}

CASE(prefetch, a_limit_in_bytes_is_not_implemented)
{
    SEND(ch, basic_qos, .prefetch_size = 4096);
    expect_connection_error(ch, METHOD_basic_qos, 540, "NOT_IMPLEMENTED - prefetch_size!=0 (4096)");
}

CASE_ON_CLASSIC(prefetch, a_global_limit_is_shared_by_consumers_of_different_queues)
{
    const struct queue *other = queue_create(ch, CLASSIC);
    queue_fill(ch, q, "a b");
    queue_fill(ch, other, "c d e");
    limit_channel(ch, 3);
    consumer_start(ch, q, 0);
    expect_only(ch, q, "a b");
    consumer_start(ch, other, 0);
    expect_only(ch, other, "c");
    SEND(ch, basic_ack, .delivery_tag = 1);
    expect_only(ch, other, "d");
}

CASE_ON_CLASSIC(prefetch, a_global_limit_does_not_reach_other_channels)
{
    struct channel *other = channel_open(ch->connection);
    queue_fill(ch, q, "a b c");
    limit_channel(ch, 1);
    consumer_start(other, q, 0);
    expect_deliveries(other, "a b c");
}

CASE_ON_CLASSIC(prefetch, raising_or_lifting_a_global_limit_reaches_running_consumers)
{
    queue_fill(ch, q, "a b c d");
    limit_channel(ch, 1);
    consumer_start(ch, q, 0);
    expect_only(ch, q, "a");
    limit_channel(ch, 2);
    expect_only(ch, q, "b");
    limit_channel(ch, 0);
    expect_deliveries(ch, "c d");
}

CASE_ON_CLASSIC(prefetch, lowering_a_global_limit_holds_deliveries_until_enough_are_settled)
{
    queue_fill(ch, q, "a b c d");
    limit_channel(ch, 2);
    consumer_start(ch, q, 0);
    expect_only(ch, q, "a b");
    limit_channel(ch, 1);
    SEND(ch, basic_ack, .delivery_tag = 1);
    expect_no_delivery(ch, q);
    SEND(ch, basic_ack, .delivery_tag = 2);
    expect_only(ch, q, "c");
}

CASE_ON_CLASSIC(prefetch, a_global_limit_and_a_consumers_limit_both_apply)
{
    queue_fill(ch, q, "a b c d e");
    channel_prefetch(ch, 2);
    limit_channel(ch, 3);
    consumer_start(ch, q, 0);
    expect_only(ch, q, "a b");
    consumer_start(ch, q, 0);
    expect_only(ch, q, "c");
}

CASE_ON_CLASSIC(prefetch, setting_a_consumer_limit_lifts_the_global_one)
{
    queue_fill(ch, q, "a b c d");
    limit_channel(ch, 1);
    consumer_start(ch, q, 3);
    expect_only(ch, q, "a b c");
}

CASE_ON_QUORUM_AND_STREAM(prefetch, a_global_limit_is_not_implemented)
{
    channel_prefetch(ch, 1);
    limit_channel(ch, 1);
    SEND(ch, basic_consume, .queue = q->id);
    expect_connection_error(ch, METHOD_basic_consume, 540, "NOT_IMPLEMENTED - %s does not support global qos",
                            q->label);
}
