/* Replies without a queue, through amq.rabbitmq.reply-to. */
#include "harness/case.h"

static const char pseudo_queue[] = "amq.rabbitmq.reply-to";

static const char *await_replies(struct channel *ch)
{
    return text_of(CALL(ch, basic_consume, .queue = bytes_of(pseudo_queue), .no_ack = true)->consumer_tag);
}

static void send_request(struct channel *ch, const struct queue *q)
{
    PUBLISH(ch, .key = q->name, .properties = {._flags = AMQP_BASIC_REPLY_TO_FLAG, .reply_to = bytes_of(pseudo_queue)});
}

/* Sends a request, and returns the address that a server finds in it. */
static const char *reply_address(struct channel *ch, const struct queue *q)
{
    struct channel *server = channel_connect();
    send_request(ch, q);
    consumer_start(server, q, 1);
    const struct message *request = message_receive(server);
    message_ack(server, request);
    channel_close(server);
    return text_of(request->properties.reply_to);
}

static bool address_exists(struct connection *connection, const char *address)
{
    return queue_exists(connection, &(struct queue){.id = bytes_of(address)});
}

CASE_ON_EVERY_TYPE(direct_reply_to, a_reply_reaches_the_channel_that_asked)
{
    const char *tag = await_replies(ch);
    const char *address = reply_address(ch, q);
    CHECK_TEXT(address, "amq.rabbitmq.reply-to....");

    PUBLISH(channel_connect(), .key = address, .body = "a", .properties = properties_sample());
    const struct message *reply = expect_deliveries(ch, "a");
    CHECK_TEXT(reply->consumer, tag);
    CHECK_TEXT(reply->exchange, "");
    CHECK_TEXT(reply->key, address);
    CHECK_TEXT(properties_text(reply->properties), properties_text(properties_sample()));
}

CASE_ON_CLASSIC(direct_reply_to, each_channel_has_one_address_of_its_own)
{
    struct channel *other = channel_open(ch->connection);
    await_replies(ch);
    await_replies(other);
    const char *address = reply_address(ch, q);
    CHECK_TEXT(reply_address(ch, q), address);
    PUBLISH(ch, .key = reply_address(other, q), .body = "b");
    PUBLISH(ch, .key = address, .body = "a");
    expect_deliveries(ch, "a");
    expect_deliveries(other, "b");
}

CASE_ON_CLASSIC(direct_reply_to, a_reply_is_confirmed_and_not_returned)
{
    await_replies(ch);
    struct channel *server = channel_open_confirming(connection_open());
    CHECK(OFFER(server, .key = reply_address(ch, q), .body = "a", .mandatory = true));
    expect_deliveries(ch, "a");
    expect_silence(server);
}

CASE_ON_CLASSIC(direct_reply_to, a_declaration_tells_whether_the_requester_is_still_there)
{
    struct channel *requester = channel_connect();
    await_replies(requester);
    const char *address = reply_address(requester, q);
    const amqp_queue_declare_ok_t *ok = CALL(ch, queue_declare, .queue = bytes_of(address));
    CHECK_EQUAL(ok->message_count, 0);
    CHECK_EQUAL(ok->consumer_count, 1);
    channel_close(requester);
    EVENTUALLY(!address_exists(ch->connection, address));
}

CASE_ON_CLASSIC(direct_reply_to, an_address_ends_with_its_consumer)
{
    const char *tag = await_replies(ch);
    const char *old = reply_address(ch, q);
    consumer_cancel(ch, tag);
    await_replies(ch);
    const char *address = reply_address(ch, q);
    PUBLISH(ch, .key = old, .body = "late");
    PUBLISH(ch, .key = address, .body = "a");
    expect_deliveries(ch, "a");
}

CASE(direct_reply_to, a_reply_to_a_made_up_address_is_returned)
{
    PUBLISH(ch, .key = "amq.rabbitmq.reply-to.nobody", .body = "a", .mandatory = true);
    CHECK_TEXT(expect_return(ch)->body, "a");
}

CASE_ON_CLASSIC(direct_reply_to, a_request_needs_a_reply_consumer_on_its_channel)
{
    await_replies(channel_open(ch->connection));
    send_request(ch, q);
    expect_channel_error(ch, METHOD_basic_publish, 406, "PRECONDITION_FAILED - fast reply consumer does not exist");
}

CASE(direct_reply_to, replies_cannot_be_acknowledged)
{
    SEND(ch, basic_consume, .queue = bytes_of(pseudo_queue));
    expect_channel_error(ch, METHOD_basic_consume, 406, "PRECONDITION_FAILED - reply consumer cannot acknowledge");
}

CASE(direct_reply_to, a_channel_has_one_reply_consumer)
{
    await_replies(ch);
    SEND(ch, basic_consume, .queue = bytes_of(pseudo_queue), .no_ack = true);
    expect_channel_error(ch, METHOD_basic_consume, 406, "PRECONDITION_FAILED - reply consumer already set");
}

CASE(direct_reply_to, the_pseudo_queue_can_be_declared)
{
    const amqp_queue_declare_ok_t *ok = CALL(ch, queue_declare, .queue = bytes_of(pseudo_queue));
    CHECK_TEXT(text_of(ok->queue), pseudo_queue);
    CHECK_EQUAL(ok->consumer_count, 1);
}
