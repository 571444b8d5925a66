/* An open connection: heartbeats, channel 0 and closing. */
#include "harness/case.h"

#define HEARTBEAT RAW("\x08\x00\x00\x00\x00\x00\x00\xce")

CASE(connections, the_broker_sends_heartbeats_when_idle)
{
    struct connection *connection = connection_open_tuned((struct tuning){.heartbeat = 2});
    for (int i = 0; i < 2; i++) {
        raw_expect(connection, HEARTBEAT);
        raw_send(connection, HEARTBEAT);
    }
}

CASE(connections, a_client_that_sends_no_heartbeats_is_hung_up_on)
{
    expect_hangup(connection_open_tuned((struct tuning){.heartbeat = 1}));
}

CASE(connections, a_client_that_sends_only_heartbeats_outlives_a_silent_one)
{
    struct channel *beating = channel_open(connection_open_tuned((struct tuning){.heartbeat = 2}));
    struct channel *silent = channel_open(connection_open_tuned((struct tuning){.heartbeat = 2}));
    const struct queue *q = queue_undeclared(CLASSIC);

    CALL(silent, queue_declare, .queue = q->id, .exclusive = true);
    EVENTUALLY((raw_send(beating->connection, HEARTBEAT), !queue_exists(ch->connection, q)));
    channel_sync(beating);
}

CASE(connections, a_heartbeat_is_ignored_when_none_were_agreed)
{
    raw_send(ch->connection, HEARTBEAT);
    expect_silence(ch);
}

CASE(connections, a_close_is_answered_while_channels_are_open)
{
    channel_open(ch->connection);
    SEND(ch->connection->control, connection_close, .reply_code = 200, .reply_text = bytes_of("bye"));
    CHECK_EQUAL(channel_peek(ch->connection->control), METHOD_connection_close_ok);
}

CASE_ON_CLASSIC(connections, what_was_published_before_a_close_is_kept)
{
    struct channel *publisher = channel_connect();
    PUBLISH(publisher, .key = q->name, .body = "a");
    connection_close(publisher->connection);
    expect_contents(ch, q, "a");
}

CASE(connections, the_broker_hangs_up_once_its_close_is_answered)
{
    SEND(ch, basic_qos, .prefetch_size = 1);
    expect_connection_error(ch, METHOD_basic_qos, 540, "NOT_IMPLEMENTED - ...");
    expect_hangup(ch->connection);
}

CASE(connections, a_close_that_crosses_the_brokers_close_is_answered)
{
    SEND(ch, basic_qos, .prefetch_size = 1);
    CHECK_EQUAL(EXPECT(ch->connection->control, connection_close)->reply_code, 540);
    CALL(ch->connection->control, connection_close, .reply_code = 200);
}

CASE(connections, methods_after_the_brokers_close_are_ignored)
{
    const struct queue *q = queue_undeclared(CLASSIC);
    struct channel *other = channel_open(ch->connection);

    SEND(ch, basic_qos, .prefetch_size = 1);
    CHECK_EQUAL(EXPECT(ch->connection->control, connection_close)->reply_code, 540);
    queue_send_declare(other, q, NO_FIELDS);
    SEND(ch->connection->control, connection_close_ok, 0);
    expect_hangup(ch->connection);
    CHECK(!queue_exists(connection_open(), q));
}

CASE(connections, a_second_open_is_an_error)
{
    SEND(ch->connection->control, connection_open, .virtual_host = bytes_of("/"));
    expect_connection_error(ch, METHOD_connection_open, 504,
                            "CHANNEL_ERROR - unexpected method in connection state running");
}

CASE(connections, a_channel_method_on_channel_0_is_an_error)
{
    SEND(ch->connection->control, channel_open, .out_of_band = amqp_empty_bytes);
    expect_connection_error(ch, METHOD_channel_open, 504,
                            "CHANNEL_ERROR - unexpected method in connection state running");
}

CASE(connections, a_connection_method_on_another_channel_is_an_error)
{
    SEND(ch, connection_open, .virtual_host = bytes_of("/"));
    expect_connection_error(ch, METHOD_connection_open, 503, "COMMAND_INVALID - unimplemented method");
}
