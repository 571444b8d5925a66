#include "amqp/connection.h"

#include "amqp/channel.h"
#include "broker/topology/topology.h"
#include "core/base/logger.h"

enum {
    CLOSE_TIMEOUT = 3000,
    LAST_WORK_TIMEOUT = 30000,
};

static void send_blocked(struct connection *base, const char *reason)
{
    struct amqp_connection *connection = amqp_connection_of(base);
    if (connection->takes_blocked && reason)
        amqp_send(connection, CONNECTION_BLOCKED, ARGUMENTS({.string = bytes_of(reason)}));
    else if (connection->takes_blocked)
        amqp_send(connection, CONNECTION_UNBLOCKED, NULL);
}

/* ---- Ending ---- */

static void end_channels(struct amqp_connection *connection)
{
    for (size_t i = 0; i < connection->channel_slots; i++)
        if (connection->channels[i])
            channel_quiesce(connection->channels[i]);
    for (size_t i = 0; i < connection->channel_slots; i++)
        if (connection->channels[i])
            channel_destroy(connection->channels[i]);
}

static void release(struct connection *base)
{
    struct amqp_connection *connection = amqp_connection_of(base);
    connection->state = CONNECTION_CLOSED;
    end_channels(connection);
    free(connection->channels);
    connection->channel_slots = 0;
    if (connection->close_request)
        request_cancel(connection->close_request);
    free(connection->close_request);
}

static void begin_closing(struct amqp_connection *connection, enum connection_state state)
{
    connection->state = state;
    end_channels(connection);
    connection_begin_closing(&connection->base);
    connection_set_deadline(&connection->base, CLOSE_TIMEOUT);
}

void amqp_fail(struct amqp_connection *connection, const struct error *err, enum method cause)
{
    if (connection->state > CONNECTION_RUNNING)
        return;
    logger_write(err->code == ERROR_FORCED_CLOSE ? LOGGER_INFO : LOGGER_ERROR, "closing AMQP connection %s: %s - %s",
                 connection_name(&connection->base).text, reply_code_of(err->code).name, err->text);
    begin_closing(connection, CONNECTION_AWAITING_CLOSE_OK);
    frame_add_close(connection_output(&connection->base), 0, err, cause);
    if (connection->input_ended)
        connection_drop(&connection->base, NULL);
}

static void force_close(struct client *client, const struct error *reason)
{
    amqp_fail(amqp_connection_of(connection_of(client)), reason, METHOD_NONE);
}

static void recheck_permissions(struct client *client)
{
    const struct amqp_connection *connection = amqp_connection_of(connection_of(client));
    for (size_t i = 0; i < connection->channel_slots; i++)
        if (connection->channels[i])
            receiver_recheck_permissions(&connection->channels[i]->receiver);
}

/* The client hangs up first: some send connection.close from several threads, and take our hanging up as a fault. */
static void send_close_ok(struct amqp_connection *connection)
{
    connection->state = CONNECTION_AWAITING_HANGUP;
    amqp_send(connection, CONNECTION_CLOSE_OK, NULL);
    connection_resume(&connection->base, PAUSE_FOR_BROKER);
    if (connection->input_ended)
        connection_drop(&connection->base, NULL);
}

struct close_request {
    struct request request;
    struct amqp_connection *connection;
};

static void on_caught_up(struct task *task)
{
    send_close_ok(CONTAINER_OF(task, struct close_request, request.done)->connection);
}

static void answer_close(struct amqp_connection *connection)
{
    logger_info("closing AMQP connection %s, as the client asked", connection_name(&connection->base).text);
    begin_closing(connection, CONNECTION_ANSWERING_CLOSE);
    connection_pause(&connection->base, PAUSE_FOR_BROKER);
    struct close_request *close_request = xcalloc(1, sizeof *close_request);
    close_request->request.done.run = on_caught_up;
    close_request->connection = connection;
    connection->close_request = &close_request->request;
    topology_catch_up(broker_topology(connection->base.set->broker), connection->close_request);
}

static void on_ended(struct connection *base, const char *reason)
{
    struct amqp_connection *connection = amqp_connection_of(base);
    connection->input_ended = true;
    if (connection->state == CONNECTION_ANSWERING_CLOSE)
        return;
    /* What was sent before the end is still carried out. */
    if (connection->waiting_channels == 0)
        connection_drop(&connection->base, connection->state > CONNECTION_RUNNING ? NULL : reason);
    else
        connection_set_deadline(base, LAST_WORK_TIMEOUT);
}

void amqp_check_channels(struct amqp_connection *connection)
{
    if (connection->state != CONNECTION_RUNNING)
        return;
    if (connection->input_ended && connection->waiting_channels == 0)
        connection_drop(&connection->base, "the client closed the TCP connection");
    else if (!deferred_frames_are_full(&connection->base))
        connection_resume(&connection->base, PAUSE_FOR_BROKER);
}

/* ---- Frames ---- */

static void refuse_frame(struct amqp_connection *connection, enum error_code code, struct frame frame,
                         const char *fault)
{
    struct error err;
    error_format(&err, code, "type %u, %zu octets on channel %u: %s", frame.type, frame.payload.size, frame.channel,
                 fault);
    if (connection->state < CONNECTION_OPENING)
        connection_drop(&connection->base, err.text);
    else
        amqp_fail(connection, &err, METHOD_NONE);
}

static void receive_while_closing(struct amqp_connection *connection, struct frame frame)
{
    if (frame.type != FRAME_METHOD || frame.channel != 0 || frame.payload.size < 4)
        return;
    enum method method = load_u32(frame.payload.data);
    if (method == CONNECTION_CLOSE)
        send_close_ok(connection);
    else if (method == CONNECTION_CLOSE_OK)
        connection_drop(&connection->base, NULL);
}

static void answer_update_secret(struct connection *base, enum error_code code)
{
    struct error err;
    error_format(&err, ERROR_NOT_ALLOWED, "New secret was refused by one of the backends");
    if (code)
        amqp_fail(amqp_connection_of(base), &err, CONNECTION_UPDATE_SECRET);
    else
        amqp_send(amqp_connection_of(base), CONNECTION_UPDATE_SECRET_OK, NULL);
}

static void receive_method(struct amqp_connection *connection, struct bytes payload)
{
    enum method method;
    struct scanner in;
    struct error err;
    if (!method_decode(payload, &method, &in, &err)) {
        amqp_fail(connection, &err, method);
    } else if (method == CONNECTION_CLOSE) {
        answer_close(connection);
    } else if (connection->state != CONNECTION_RUNNING) {
        handshake_receive(connection, method, &in);
    } else if (method == CONNECTION_UPDATE_SECRET) {
        login_renew(&connection->base, scan_long(&in), answer_update_secret);
    } else {
        error_format(&err, ERROR_BAD_STATE, "unexpected method in connection state running");
        amqp_fail(connection, &err, method);
    }
}

void amqp_dispatch(struct amqp_connection *connection, struct frame frame)
{
    bool for_channel = frame.type == FRAME_METHOD || frame.type == FRAME_BODY ||
                       (frame.type == FRAME_HEADER && frame.payload.size >= CONTENT_HEADER_SIZE);
    if (for_channel && frame.channel && connection->state == CONNECTION_RUNNING) {
        channel_receive(connection, frame);
        if (deferred_frames_are_full(&connection->base))
            connection_pause(&connection->base, PAUSE_FOR_BROKER);
    } else if (connection->state > CONNECTION_RUNNING) {
        receive_while_closing(connection, frame);
    } else if (!for_channel && (frame.type != FRAME_HEARTBEAT || frame.payload.size > 0)) {
        refuse_frame(connection, ERROR_BAD_FRAME, frame, "unknown frame");
    } else if (frame.channel == 0 && frame.type == FRAME_METHOD) {
        receive_method(connection, frame.payload);
    } else if (frame.channel != 0 || frame.type != FRAME_HEARTBEAT) {
        refuse_frame(connection, ERROR_UNEXPECTED_FRAME, frame, "not expected here");
    }
}

/* After these faults the next frame cannot be found, so there is no waiting for an answer. */
static void lose_framing(struct amqp_connection *connection, struct frame frame, const char *fault)
{
    refuse_frame(connection, ERROR_BAD_FRAME, frame, fault);
    connection_drop(&connection->base, NULL);
}

static bool must_wait_for_channels(const struct amqp_connection *connection, struct frame frame)
{
    return frame.channel == 0 && connection->waiting_channels > 0 && frame.type == FRAME_METHOD;
}

static size_t receive(struct connection *base, struct bytes input)
{
    struct amqp_connection *connection = amqp_connection_of(base);
    if (connection->state == CONNECTION_AWAITING_HEADER)
        return handshake_receive_header(connection, input);
    if (input.size < FRAME_HEADER_SIZE)
        return 0;
    struct frame frame = frame_at(input.data);
    struct channel *channel = amqp_channel(connection, frame.channel);
    size_t publish_size = channel && channel_awaits_method(channel) ? content_receive_whole(channel, input) : 0;
    if (publish_size)
        return publish_size;
    /* Like RabbitMQ, we allow clients that do not count the frame's own eight bytes. */
    if (frame.payload.size > connection->base.frame_max) {
        lose_framing(connection, frame, "frame too large");
        return 0;
    }
    size_t size = frame_bytes(frame).size;
    if (input.size < size)
        return 0;
    if (input.data[size - 1] != FRAME_END) {
        lose_framing(connection, frame, "invalid frame end marker");
        return 0;
    }
    if (must_wait_for_channels(connection, frame)) {
        connection_pause(&connection->base, PAUSE_FOR_BROKER);
        return 0;
    }
    amqp_dispatch(connection, frame);
    return size;
}

/* ---- The server ---- */

void amqp_server_init(struct amqp_server *server, struct broker *broker, const struct amqp_options *options)
{
    *server = (struct amqp_server){
        {broker, &server->options.login, options->max_message_size, .consumer_timeout = options->consumer_timeout},
        *options};
    list_init(&server->set.connections);
}

void amqp_server_accept(struct amqp_server *server, struct link *link)
{
    static const struct connection_ops ops = {
        .protocol = PROTOCOL_AMQP_091,
        .name = "AMQP",
        .heartbeat_size = FRAME_OVERHEAD,
        .reporter = &amqp_reporter,
        .receive = receive,
        .add_heartbeat = frame_add_heartbeat,
        .release = release,
        .force_close = force_close,
        .recheck_permissions = recheck_permissions,
        .blocked = send_blocked,
        .drained = body_send_more,
        .ended = on_ended,
    };
    struct amqp_connection *connection = xcalloc(1, sizeof *connection);
    connection_open(&connection->base, &ops, &server->set, link);
    connection->options = &server->options;
    connection->base.frame_max = FRAME_MAX_LOWEST;
}
