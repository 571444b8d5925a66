/* Opening and closing channels, and the small methods that belong to no other file. */
#include "harness/case.h"

static void provoke_channel_error(struct channel *ch)
{
    SEND(ch, tx_commit, 0);
    CHECK_EQUAL(EXPECT(ch, channel_close)->reply_code, 406);
}

CASE(channels, any_number_up_to_channel_max_can_be_opened)
{
    struct channel *last = connection_channel(ch->connection, DEFAULT_CHANNEL_MAX);
    CALL(last, channel_open, .out_of_band = amqp_empty_bytes);
    expect_silence(last);
}

CASE(channels, opening_more_than_channel_max_closes_the_connection)
{
    struct connection *connection = connection_open_tuned((struct tuning){.channel_max = 2});
    channel_open(connection);
    channel_open(connection);
    SEND(connection_channel(connection, 3), channel_open, .out_of_band = amqp_empty_bytes);
    expect_connection_error(connection->control, METHOD_none, 530,
                            "NOT_ALLOWED - number of channels opened (2) has reached the negotiated channel_max (2)");
}

CASE(channels, a_number_is_reused_with_fresh_state)
{
    CALL(ch, tx_select, 0);
    channel_close(ch);
    CALL(ch, channel_open, .out_of_band = amqp_empty_bytes);
    SEND(ch, tx_commit, 0);
    expect_channel_error(ch, METHOD_tx_commit, 406, "PRECONDITION_FAILED - channel is not transactional");
}

CASE(channels, opening_an_open_channel_closes_the_connection)
{
    SEND(ch, channel_open, .out_of_band = amqp_empty_bytes);
    expect_connection_error(ch, METHOD_channel_open, 504, "CHANNEL_ERROR - second 'channel.open' seen");
}

CASE(channels, using_a_channel_that_was_never_opened_closes_the_connection)
{
    SEND(connection_channel(ch->connection, 7), tx_select, 0);
    expect_connection_error(ch, METHOD_tx_select, 504, "CHANNEL_ERROR - expected 'channel.open'");
}

CASE(channels, using_a_closed_channel_closes_the_connection)
{
    channel_close(ch);
    SEND(ch, basic_qos, .prefetch_count = 1);
    expect_connection_error(ch, METHOD_basic_qos, 504, "CHANNEL_ERROR - expected 'channel.open'");
}

CASE_ON_CLASSIC(channels, an_error_leaves_the_other_channels_working)
{
    consumer_start(ch, q, 0);
    struct channel *other = channel_open(ch->connection);
    provoke_channel_error(other);
    PUBLISH(ch, .key = q->name, .body = "a");
    expect_deliveries(ch, "a");
}

CASE_ON_CLASSIC(channels, methods_and_content_after_an_error_are_ignored)
{
    provoke_channel_error(ch);
    PUBLISH(ch, .key = q->name, .body = "ignored");
    SEND(ch, queue_delete, .queue = q->id);
    SEND(ch, channel_close_ok, 0);
    CALL(ch, channel_open, .out_of_band = amqp_empty_bytes);
    expect_contents(ch, q, "");
}

CASE(channels, a_close_that_crosses_the_brokers_close_is_answered)
{
    provoke_channel_error(ch);
    channel_close(ch);
    SEND(ch, channel_close_ok, 0);
    expect_silence(channel_open(ch->connection));
}

CASE(channels, pipelined_methods_are_answered_in_order)
{
    const struct queue *q = queue_undeclared(CLASSIC);
    const struct exchange *x = exchange_undeclared();

    SEND(ch, exchange_declare, .exchange = x->id, .type = bytes_of("fanout"), .durable = true);
    queue_send_declare(ch, q, NO_FIELDS);
    SEND(ch, queue_bind, .queue = q->id, .exchange = x->id);
    PUBLISH(ch, .exchange = x->name, .body = "a");
    SEND(ch, basic_get, .queue = q->id);
    channel_await(ch, METHOD_exchange_declare_ok);
    channel_await(ch, METHOD_queue_declare_ok);
    channel_await(ch, METHOD_queue_bind_ok);
    CHECK_TEXT(message_of(channel_await(ch, METHOD_basic_get_ok))->body, "a");
}

CASE(channels, flow_can_be_switched_on)
{
    CHECK(CALL(ch, channel_flow, .active = true)->active);
}

CASE(channels, flow_cannot_be_switched_off)
{
    SEND(ch, channel_flow, .active = false);
    expect_connection_error(ch, METHOD_channel_flow, 540, "NOT_IMPLEMENTED - active=false");
}

CASE(channels, an_access_request_gets_ticket_1)
{
    CHECK_EQUAL(CALL(ch, access_request, .realm = bytes_of("/data"))->ticket, 1);
}

CASE(channels, a_method_that_only_brokers_send_closes_the_connection)
{
    SEND(ch, basic_qos_ok, 0);
    expect_connection_error(ch, METHOD_basic_qos_ok, 503, "COMMAND_INVALID - unimplemented method");
}

CASE(channels, an_error_text_is_cut_to_fit_a_short_string)
{
    SEND(ch, queue_declare, .queue = bytes_of(text_repeat('n', 255)), .passive = true);
    const amqp_channel_close_t *close =
        expect_channel_error(ch, METHOD_queue_declare, 404, "NOT_FOUND - no queue '%s...", text_repeat('n', 230));
    CHECK_EQUAL(close->reply_text.len, 255);
    CHECK(memcmp(text_of(close->reply_text) + 252, "...", 3) == 0);
}
