/* basic.get, basic.consume and basic.cancel. */
#include "harness/case.h"

CASE_ON_CLASSIC_AND_QUORUM(consuming, get_takes_the_oldest_message_and_counts_the_rest)
{
    queue_fill(ch, q, "a b");
    const struct message *first = message_get(ch, q);
    CHECK_TEXT(first->body, "a");
    CHECK_TEXT(first->exchange, "");
    CHECK_TEXT(first->key, q->name);
    CHECK_EQUAL(first->remaining, 1);
    CHECK(!first->redelivered);
    CHECK_EQUAL(message_get(ch, q)->remaining, 0);
    expect_get_empty(ch, q);
}

CASE_ON_CLASSIC(consuming, get_sees_what_the_same_channel_has_just_published)
{
    PUBLISH(ch, .key = q->name, .body = "a");
    CHECK_TEXT(message_get(ch, q)->body, "a");
}

CASE_ON_CLASSIC_AND_QUORUM(consuming, get_without_ack_removes_the_message)
{
    queue_fill(ch, q, "a b");
    SEND(ch, basic_get, .queue = q->id, .no_ack = true);
    CHECK_EQUAL(EXPECT(ch, basic_get_ok)->delivery_tag, 1);
    channel_close(ch);
    expect_contents(channel_connect(), q, "b");
}

CASE_ON_CLASSIC_AND_QUORUM(consuming, a_consumer_without_acks_removes_messages)
{
    queue_fill(ch, q, "a b");
    CALL(ch, basic_consume, .queue = q->id, .no_ack = true);
    expect_deliveries(ch, "a b");
    channel_close(ch);
    expect_contents(channel_connect(), q, "");
}

CASE_ON_EVERY_TYPE(consuming, a_consumer_gets_the_backlog_and_then_new_messages)
{
    queue_fill(ch, q, "a b");
    consumer_start(ch, q, 10);
    queue_fill(channel_connect(), q, "c d");
    expect_deliveries(ch, "a b c d");
}

CASE_ON_CLASSIC_AND_QUORUM(consuming, consume_ok_comes_before_the_first_delivery)
{
    queue_fill(ch, q, "a");
    SEND(ch, basic_consume, .queue = q->id);
    CHECK_EQUAL(channel_peek(ch), METHOD_basic_consume_ok);
}

CASE_ON_EVERY_TYPE(consuming, a_delivery_carries_the_tag_that_the_client_chose)
{
    channel_prefetch(ch, 1);
    CHECK_TEXT(text_of(CALL(ch, basic_consume, .queue = q->id, .consumer_tag = bytes_of("mine"))->consumer_tag),
               "mine");
    queue_fill(ch, q, "a");
    CHECK_TEXT(message_receive(ch)->consumer, "mine");
}

CASE_ON_CLASSIC(consuming, the_server_makes_up_a_different_tag_for_each_consumer)
{
    const char *first = consumer_start(ch, q, 0);
    CHECK_TEXT(first, "amq.ctag-...");
    CHECK_EQUAL(strlen(first), 31);
    CHECK(strcmp(first, consumer_start(ch, q, 0)) != 0);
}

CASE_ON_CLASSIC(consuming, a_tag_in_use_on_the_channel_closes_the_connection)
{
    CALL(ch, basic_consume, .queue = q->id, .consumer_tag = bytes_of("mine"));
    SEND(ch, basic_consume, .queue = q->id, .consumer_tag = bytes_of("mine"));
    expect_connection_error(ch, METHOD_basic_consume, 530, "NOT_ALLOWED - attempt to reuse consumer tag 'mine'");
}

CASE_ON_CLASSIC_AND_QUORUM(consuming, a_tag_is_free_on_other_channels_and_after_a_cancel)
{
    CALL(ch, basic_consume, .queue = q->id, .consumer_tag = bytes_of("mine"));
    CALL(channel_open(ch->connection), basic_consume, .queue = q->id, .consumer_tag = bytes_of("mine"));
    consumer_cancel(ch, "mine");
    CALL(ch, basic_consume, .queue = q->id, .consumer_tag = bytes_of("mine"));
    EVENTUALLY(queue_consumers(ch, q) == 2);
}

CASE_ON_CLASSIC_AND_QUORUM(consuming, delivery_tags_count_from_1_across_gets_and_consumers)
{
    struct channel *other = channel_open(ch->connection);
    queue_fill(ch, q, "a b c d");
    CHECK_EQUAL(message_get(ch, q)->tag, 1);
    CHECK_EQUAL(message_get(other, q)->tag, 1);
    consumer_start(ch, q, 0);
    CHECK_EQUAL(message_receive(ch)->tag, 2);
    CHECK_EQUAL(message_receive(ch)->tag, 3);
}

CASE_ON_CLASSIC(consuming, no_local_is_ignored)
{
    CALL(ch, basic_consume, .queue = q->id, .no_local = true);
    PUBLISH(ch, .key = q->name, .body = "a");
    expect_deliveries(ch, "a");
}

CASE_ON_CLASSIC_AND_QUORUM(consuming, competing_consumers_take_turns)
{
    struct channel *other = channel_connect();
    consumer_start(ch, q, 10);
    consumer_start(other, q, 10);
    queue_fill(ch, q, "a b c d");
    expect_deliveries(ch, "a c");
    expect_deliveries(other, "b d");
}

CASE_ON_CLASSIC_AND_QUORUM(consuming, a_consumer_at_its_limit_is_passed_over)
{
    struct channel *other = channel_connect();
    consumer_start(ch, q, 1);
    consumer_start(other, q, 10);
    queue_fill(ch, q, "a b c d");
    expect_deliveries(ch, "a");
    expect_deliveries(other, "b c d");
}

CASE_ON_EVERY_TYPE(consuming, a_cancelled_consumer_gets_nothing_more)
{
    consumer_cancel(ch, consumer_start(ch, q, 10));
    queue_fill(ch, q, "a");
    expect_contents(ch, q, "a");
    expect_silence(ch);
}

CASE_ON_CLASSIC_AND_QUORUM(consuming, deliveries_can_be_settled_after_a_cancel)
{
    queue_fill(ch, q, "a b");
    const char *tag = consumer_start(ch, q, 0);
    const struct message *a = expect_deliveries(ch, "a");
    const struct message *b = expect_deliveries(ch, "b");

    consumer_cancel(ch, tag);
    expect_get_empty(ch, q);
    message_ack(ch, a);
    message_requeue(ch, b);
    EVENTUALLY(queue_ready(ch, q) == 1);
    expect_contents(ch, q, "b*");
}

CASE(consuming, cancelling_an_unknown_tag_succeeds)
{
    consumer_cancel(ch, "nobody");
}

CASE_ON_EVERY_TYPE(consuming, no_wait_consumes_and_cancels_without_an_answer)
{
    channel_prefetch(ch, 10);
    SEND(ch, basic_consume, .queue = q->id, .consumer_tag = bytes_of("mine"), .nowait = true);
    PUBLISH(ch, .key = q->name, .body = "a");
    expect_deliveries(ch, "a");
    SEND(ch, basic_cancel, .consumer_tag = bytes_of("mine"), .nowait = true);
    PUBLISH(ch, .key = q->name, .body = "b");
    expect_no_delivery(ch, q);
}

CASE_ON_EVERY_TYPE(consuming, deleting_a_queue_cancels_its_consumers)
{
    const char *tag = consumer_start(ch, q, 1);
    queue_delete(channel_connect(), q);
    const amqp_basic_cancel_t *cancel = EXPECT(ch, basic_cancel);
    CHECK_TEXT(text_of(cancel->consumer_tag), tag);
    CHECK(cancel->nowait);
    /* The channel lives on, and the tag is free. */
    CALL(ch, basic_consume, .queue = queue_create(ch, CLASSIC)->id, .consumer_tag = bytes_of(tag));
}

CASE_ON_CLASSIC(consuming, a_client_that_did_not_ask_is_not_told_of_a_cancel)
{
    struct connection *connection = connection_start();
    connection->without_capabilities = true;
    connection_login(connection, broker_user(), broker_password());
    connection_finish(connection, (struct tuning){0});
    struct channel *untold = channel_open(connection);

    consumer_start(untold, q, 0);
    consumer_start(ch, q, 0);
    queue_delete(ch, q);
    channel_await(ch, METHOD_basic_cancel);
    expect_silence(untold);
}

CASE_ON_CLASSIC_AND_QUORUM(consuming, a_consumer_goes_with_its_channel)
{
    struct channel *other = channel_open(ch->connection);
    consumer_start(other, q, 0);
    CHECK_EQUAL(queue_consumers(ch, q), 1);
    channel_close(other);
    EVENTUALLY(queue_consumers(ch, q) == 0);
}

CASE_ON_CLASSIC_AND_QUORUM(consuming, a_stream_offset_is_refused)
{
    SEND(ch, basic_consume, .queue = q->id, .arguments = TABLE1("x-stream-offset", STRING("first")));
    expect_channel_error(ch, METHOD_basic_consume, 406,
                         "PRECONDITION_FAILED - invalid arg 'x-stream-offset' for %s of queue type rabbit_%s_queue",
                         q->label, queue_type_name(q->type));
}

CASE_ON_CLASSIC(consuming, an_exclusive_consumer_admits_no_other_before_or_after_it)
{
    struct channel *other = channel_connect();
    const char *tag = text_of(CALL(other, basic_consume, .queue = q->id, .exclusive = true)->consumer_tag);

    SEND(ch, basic_consume, .queue = q->id);
    expect_channel_error(ch, METHOD_basic_consume, 403, "ACCESS_REFUSED - %s in exclusive use", q->label);
    consumer_cancel(other, tag);
    consumer_start(other, q, 0);
    SEND(ch, basic_consume, .queue = q->id, .exclusive = true);
    expect_channel_error(ch, METHOD_basic_consume, 403, "ACCESS_REFUSED - %s in exclusive use", q->label);
}
