#include "amqp/connection.h"

#include "amqp/channel.h"
#include "broker/routing/activity.h"
#include "core/base/logger.h"

enum {
    CLOSE_TIMEOUT = 3000,
    LAST_WORK_TIMEOUT = 30000,
    SET_ASIDE_MAX = 1024 * 1024,
    REPLIES_UNSENT_MAX = 16 * 1024 * 1024,
};

/* ---- Pausing ---- */

static void connection_pause(struct connection *connection, enum pause_reason reason)
{
    connection->paused |= reason;
    link_set_reading(connection->link, false);
}

static void resume(struct connection *connection, unsigned reasons)
{
    if (!(connection->paused & reasons))
        return;
    connection->paused &= ~reasons;
    if (!connection->paused)
        link_set_reading(connection->link, true);
}

void connection_await_room(struct connection *connection, struct queue *queue)
{
    connection_pause(connection, PAUSE_FOR_ROOM);
    queue_await_room(queue, &connection->room);
    alarms_await_raised(&connection->server->broker->alarms, &connection->block);
}

static void on_room(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, room);
    task_cancel(&connection->block);
    resume(connection, PAUSE_FOR_ROOM);
}

/* One that waits for room is not read, so no publish of its own would meet the alarm and tell it why. */
static void on_alarm(struct task *task)
{
    connection_block(CONTAINER_OF(task, struct connection, block));
}

void connection_block(struct connection *connection)
{
    struct alarms *alarms = &connection->server->broker->alarms;
    if (connection->paused & PAUSE_FOR_ALARM)
        return;
    connection_pause(connection, PAUSE_FOR_ALARM);
    alarms_await_clear(alarms, &connection->unblock);
    if (!connection->takes_blocked)
        return;
    struct buffer *out = connection_output(connection);
    size_t frame = frame_begin(out, 0, CONNECTION_BLOCKED);
    buffer_add_short(out, bytes_of(alarms_reason(alarms)));
    frame_end(out, frame);
}

static void unblock(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, unblock);
    if (connection->takes_blocked)
        frame_add_method(connection_output(connection), 0, CONNECTION_UNBLOCKED);
    resume(connection, PAUSE_FOR_ALARM);
}

static void on_drained(struct link_user *user)
{
    struct connection *connection = CONTAINER_OF(user, struct connection, link_user);
    body_send_more(connection);
    resume(connection, PAUSE_FOR_OUTPUT);
    consumers_resume(&connection->starved);
}

/* ---- Ending ---- */

static void end_channels(struct connection *connection)
{
    for (size_t i = 0; i < connection->channel_slots; i++)
        if (connection->channels[i])
            channel_silence(connection->channels[i]);
    for (size_t i = 0; i < connection->channel_slots; i++)
        if (connection->channels[i])
            channel_destroy(connection->channels[i]);
    client_close(&connection->client);
    meter_free(&connection->server->broker->meters, &connection->meter);
    task_cancel(&connection->room);
    task_cancel(&connection->block);
    task_cancel(&connection->unblock);
    resume(connection, ~0U);
}

static void reap(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, reap);
    list_remove(&connection->in_server);
    free(connection->channels);
    bytes_free(connection->client_properties);
    free(connection);
}

void connection_drop(struct connection *connection, const char *reason)
{
    if (connection->state == CONNECTION_CLOSED)
        return;
    if (reason)
        logger_write(connection->state == CONNECTION_AWAITING_HEADER ? LOGGER_DEBUG : LOGGER_WARNING,
                     "closing AMQP connection %s: %s", connection_name(connection).text, reason);
    connection->state = CONNECTION_CLOSED;
    end_channels(connection);
    if (connection->farewell)
        request_cancel(connection->farewell);
    free(connection->farewell);
    timer_cancel(connection->loop, &connection->timer);
    link_close(connection->link);
    loop_defer(connection->loop, &connection->reap);
}

void connection_fail(struct connection *connection, const struct error *err, enum method cause)
{
    if (connection->state > CONNECTION_RUNNING)
        return;
    logger_write(err->code == ERROR_FORCED_CLOSE ? LOGGER_INFO : LOGGER_ERROR, "closing AMQP connection %s: %s - %s",
                 connection_name(connection).text, reply_code_of(err->code).name, err->text);
    connection->state = CONNECTION_AWAITING_CLOSE_OK;
    end_channels(connection);
    frame_add_close(connection_output(connection), 0, err, cause);
    timer_set(connection->loop, &connection->timer, CLOSE_TIMEOUT);
    if (connection->input_ended)
        connection_drop(connection, NULL);
}

static void force_close(struct client *client, const struct error *reason)
{
    connection_fail(CONTAINER_OF(client, struct connection, client), reason, METHOD_NONE);
}

static void recheck_permissions(struct client *client)
{
    const struct connection *connection = CONTAINER_OF(client, struct connection, client);
    for (size_t i = 0; i < connection->channel_slots; i++)
        if (connection->channels[i])
            consumers_recheck_permissions(connection->channels[i]);
}

/* The client hangs up first: some send connection.close from several threads, and take our hanging up as a fault. */
static void say_close_ok(struct connection *connection)
{
    connection->state = CONNECTION_AWAITING_HANGUP;
    frame_add_method(connection_output(connection), 0, CONNECTION_CLOSE_OK);
    resume(connection, PAUSE_FOR_CHANNELS);
    if (connection->input_ended)
        connection_drop(connection, NULL);
}

struct farewell {
    struct request request;
    struct connection *connection;
};

static void on_farewell(struct task *task)
{
    say_close_ok(CONTAINER_OF(task, struct farewell, request.done)->connection);
}

static void answer_close(struct connection *connection)
{
    logger_info("closing AMQP connection %s, as the client asked", connection_name(connection).text);
    connection->state = CONNECTION_ANSWERING_CLOSE;
    end_channels(connection);
    connection_pause(connection, PAUSE_FOR_CHANNELS);
    struct farewell *farewell = xcalloc(1, sizeof *farewell);
    farewell->request.done.run = on_farewell;
    farewell->connection = connection;
    connection->farewell = &farewell->request;
    timer_set(connection->loop, &connection->timer, CLOSE_TIMEOUT);
    topology_catch_up(&connection->server->broker->topology, connection->farewell);
}

static void on_ended(struct link_user *user, const char *reason)
{
    struct connection *connection = CONTAINER_OF(user, struct connection, link_user);
    connection->input_ended = true;
    if (connection->state == CONNECTION_ANSWERING_CLOSE)
        return;
    /* What was sent before the end is still carried out. */
    if (connection->waiting_channels == 0)
        connection_drop(connection, connection->state > CONNECTION_RUNNING ? NULL : reason);
    else
        timer_set(connection->loop, &connection->timer, LAST_WORK_TIMEOUT);
}

void connection_check_channels(struct connection *connection)
{
    if (connection->state != CONNECTION_RUNNING)
        return;
    if (connection->input_ended && connection->waiting_channels == 0)
        connection_drop(connection, "the client closed the TCP connection");
    else if (connection->set_aside < SET_ASIDE_MAX)
        resume(connection, PAUSE_FOR_CHANNELS);
}

/* ---- Time ---- */

void connection_start_heartbeat(struct connection *connection)
{
    pulse_await_tick(connection->loop, &connection->timer, connection->heartbeat);
}

static void on_timer(struct timer *timer)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, timer);
    if (connection->state != CONNECTION_RUNNING || connection->input_ended) {
        connection_drop(connection, connection->state < CONNECTION_RUNNING ? "the handshake took too long" : NULL);
        return;
    }
    enum pulse_verdict verdict =
        pulse_tick(&connection->pulse, connection->link, connection->paused & ~(unsigned)PAUSE_FOR_OUTPUT);
    if (verdict == PULSE_LOST) {
        connection_drop(connection, "missed heartbeats from client");
        return;
    }
    if (verdict == PULSE_DUE)
        frame_add_heartbeat(link_output(connection->link));
    connection_start_heartbeat(connection);
}

/* ---- Frames ---- */

static void refuse_frame(struct connection *connection, enum error_code code, struct frame frame, const char *fault)
{
    struct error err;
    error_format(&err, code, "type %u, %zu octets on channel %u: %s", frame.type, frame.payload.size, frame.channel,
                 fault);
    if (connection->state < CONNECTION_OPENING)
        connection_drop(connection, err.text);
    else
        connection_fail(connection, &err, METHOD_NONE);
}

static void receive_while_closing(struct connection *connection, struct frame frame)
{
    if (frame.type != FRAME_METHOD || frame.channel != 0 || frame.payload.size < 4)
        return;
    enum method method = load_u32(frame.payload.data);
    if (method == CONNECTION_CLOSE)
        say_close_ok(connection);
    else if (method == CONNECTION_CLOSE_OK)
        connection_drop(connection, NULL);
}

static void receive_method(struct connection *connection, struct bytes payload)
{
    enum method method;
    struct scanner in;
    struct error err;
    if (!method_decode(payload, &method, &in, &err)) {
        connection_fail(connection, &err, method);
    } else if (method == CONNECTION_CLOSE) {
        answer_close(connection);
    } else if (connection->state != CONNECTION_RUNNING) {
        handshake_receive(connection, method, &in);
    } else if (method == CONNECTION_UPDATE_SECRET) {
        /* Passwords do not expire, so there is nothing to renew. */
        frame_add_method(connection_output(connection), 0, CONNECTION_UPDATE_SECRET_OK);
    } else {
        error_format(&err, ERROR_BAD_STATE, "unexpected method in connection state running");
        connection_fail(connection, &err, method);
    }
}

void connection_dispatch(struct connection *connection, struct frame frame)
{
    bool for_channel = frame.type == FRAME_METHOD || frame.type == FRAME_BODY ||
                       (frame.type == FRAME_HEADER && frame.payload.size >= CONTENT_HEADER_SIZE);
    if (for_channel && frame.channel && connection->state == CONNECTION_RUNNING) {
        channel_receive(connection, frame);
        if (connection->set_aside >= SET_ASIDE_MAX)
            connection_pause(connection, PAUSE_FOR_CHANNELS);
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
static void lose_framing(struct connection *connection, struct frame frame, const char *fault)
{
    refuse_frame(connection, ERROR_BAD_FRAME, frame, fault);
    connection_drop(connection, NULL);
}

static bool must_wait_for_channels(const struct connection *connection, struct frame frame)
{
    return frame.channel == 0 && connection->waiting_channels > 0 && frame.type == FRAME_METHOD;
}

/* Returns the size of the frames that it handled, or zero. */
static size_t receive_frame(struct connection *connection, struct bytes input)
{
    if (input.size < FRAME_HEADER_SIZE)
        return 0;
    struct frame frame = frame_at(input.data);
    struct channel *channel = connection_channel(connection, frame.channel);
    size_t publish_size = channel && channel_awaits_method(channel) ? content_receive_whole(channel, input) : 0;
    if (publish_size)
        return publish_size;
    /* Like RabbitMQ, we allow clients that do not count the frame's own eight bytes. */
    if (frame.payload.size > connection->frame_max) {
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
        connection_pause(connection, PAUSE_FOR_CHANNELS);
        return 0;
    }
    connection_dispatch(connection, frame);
    return size;
}

/* Deliveries stop at congestion by themselves, one message later, and must not stop the acks for them. */
static bool has_unread_replies(const struct connection *connection)
{
    size_t unsent = connection->link->output.size;
    return unsent > LINK_OUTPUT_HIGH && (connection->state != CONNECTION_RUNNING ||
                                         unsent > REPLIES_UNSENT_MAX + connection->server->options.max_message_size);
}

/* Heartbeats are left out, so that an idle connection keeps no history. */
static void count_bytes(struct connection *connection, enum counter counter, size_t size)
{
    if (connection->state == CONNECTION_RUNNING && size > FRAME_OVERHEAD)
        activity_count(&connection->client, &connection->meter, counter, size);
}

static void on_sent(struct link_user *user, size_t size)
{
    count_bytes(CONTAINER_OF(user, struct connection, link_user), COUNT_BYTES_SENT, size);
}

static size_t on_receive(struct link_user *user, struct bytes input)
{
    struct connection *connection = CONTAINER_OF(user, struct connection, link_user);
    connection->pulse.heard = true;
    size_t taken = connection->state == CONNECTION_AWAITING_HEADER ? handshake_receive_header(connection, input) : 0;
    while (connection->state != CONNECTION_AWAITING_HEADER && connection->state != CONNECTION_CLOSED &&
           !connection->paused) {
        size_t size = receive_frame(connection, bytes_skip(input, taken));
        if (size == 0)
            break;
        taken += size;
        if (connection->state != CONNECTION_CLOSED && has_unread_replies(connection))
            connection_pause(connection, PAUSE_FOR_OUTPUT);
    }
    count_bytes(connection, COUNT_BYTES_RECEIVED, taken);
    return taken;
}

/* ---- The server ---- */

void amqp_server_init(struct amqp_server *server, struct broker *broker, const struct amqp_options *options)
{
    *server = (struct amqp_server){.broker = broker, .options = *options};
    list_init(&server->connections);
}

void amqp_server_accept(struct amqp_server *server, struct link *link)
{
    struct connection *connection = xmalloc(sizeof *connection);
    *connection = (struct connection){
        .server = server,
        .loop = server->broker->loop,
        .link = link,
        .link_user = {.receive = on_receive, .drained = on_drained, .ended = on_ended, .sent = on_sent},
        .client = {.force_close = force_close,
                   .recheck_permissions = recheck_permissions,
                   .reporter = &connection_reporter},
        .connected_at = server->broker->loop->wall,
        .reap.run = reap,
        .frame_max = FRAME_MAX_LOWEST,
        .timer.fire = on_timer,
        .room.run = on_room,
        .block.run = on_alarm,
        .unblock.run = unblock,
    };
    link->user = &connection->link_user;
    list_init(&connection->starved);
    list_add(&server->connections, &connection->in_server);
    timer_set(connection->loop, &connection->timer, server->options.login.timeout);
}

void amqp_server_close(struct amqp_server *server)
{
    LIST_EACH (connection, &server->connections, struct connection, in_server)
        connection_drop(connection, NULL);
}
