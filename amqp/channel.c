#include "amqp/channel.h"

#include "broker/session/client_events.h"
#include "broker/topology/topology.h"
#include "core/base/logger.h"

void channel_send(struct channel *channel, enum method method, const union method_argument *arguments)
{
    frame_add_method(channel_output(channel), channel->number, method, arguments);
}

bool channel_reply(struct channel *channel, const union method_argument *arguments)
{
    if (!channel->no_wait)
        channel_send(channel, channel->method == EXCHANGE_UNBIND ? EXCHANGE_UNBIND_OK : channel->method + 1, arguments);
    return true;
}

bool channel_expand_queue(const struct channel *channel, struct bytes *name, struct error *err)
{
    if (name->size == 0)
        *name = channel->last_queue;
    return name->size > 0 || error_set(err, ERROR_NOT_FOUND, "no previously declared queue");
}

/* ---- Ending ---- */

/* Milliseconds. A client that has sent a method with no answer expects to hear of its failure during its next call, as
 * it does from RabbitMQ. Java's throws an unchecked exception if the news comes before that call has begun. */
enum { CLOSE_HOLD_TIME = 20 };

struct held_close {
    struct timer timer;
    struct channel *channel;
    struct error err;
    enum method cause;
};

static void send_held_close(struct channel *channel)
{
    struct held_close *held = channel->held_close;
    if (!held)
        return;
    timer_cancel(channel->connection->base.loop, &held->timer);
    if (channel->connection->state != CONNECTION_CLOSED)
        frame_add_close(channel_output(channel), channel->number, &held->err, held->cause);
    channel->held_close = NULL;
    free(held);
}

static void on_held_close(struct timer *timer)
{
    send_held_close(CONTAINER_OF(timer, struct held_close, timer)->channel);
}

static void send_close(struct channel *channel, const struct error *err, enum method cause)
{
    if (cause != BASIC_PUBLISH && cause != BASIC_ACK && cause != BASIC_NACK && cause != BASIC_REJECT) {
        frame_add_close(channel_output(channel), channel->number, err, cause);
        return;
    }
    channel->held_close = xmalloc(sizeof *channel->held_close);
    *channel->held_close =
        (struct held_close){.timer.fire = on_held_close, .channel = channel, .err = *err, .cause = cause};
    timer_set(channel->connection->base.loop, &channel->held_close->timer, CLOSE_HOLD_TIME);
}

static struct channel_wait *take_wait(struct channel *channel)
{
    struct channel_wait *wait = channel->wait;
    if (wait) {
        request_cancel(&wait->request);
        channel->wait = NULL;
        channel->connection->waiting_channels--;
    }
    return wait;
}

void channel_quiesce(struct channel *channel)
{
    if (channel->connection->unsent_body.channel == channel)
        body_send_rest(channel->connection);
    send_held_close(channel);
    if (channel->wait)
        request_cancel(&channel->wait->request);
    receiver_cancel_all(&channel->receiver);
}

/* Frees all that the channel holds of the broker. */
static void release(struct channel *channel)
{
    channel_quiesce(channel);
    free(take_wait(channel));
    content_close(channel);
    sender_close(&channel->sender);
    receiver_close(&channel->receiver);
    task_cancel(&channel->raise_fault);
}

void channel_destroy(struct channel *channel)
{
    struct amqp_connection *connection = channel->connection;
    release(channel);
    connection->channels[channel->number] = NULL;
    connection->channel_count--;
    client_event_channel(&channel->session, false);
    client_remove_channel(&connection->base.client);
    deferred_frames_free(&channel->deferred, &connection->base);
    bytes_free(channel->last_queue);
    meter_free(broker_meters(connection->base.set->broker), &channel->meter);
    free(channel->fault);
    free(channel);
}

void channel_fail(struct channel *channel, const struct error *err, enum method cause)
{
    struct amqp_connection *connection = channel->connection;
    if (reply_code_of(err->code).number >= REPLY_HARD_ERROR_MIN) {
        amqp_fail(connection, err, cause);
        return;
    }
    logger_error("closing channel %u of AMQP connection %s: %s - %s", channel->number,
                 connection_name(&connection->base).text, reply_code_of(err->code).name, err->text);
    sender_report_outcomes(&channel->sender);
    release(channel);
    channel->closing = true;
    send_close(channel, err, cause);
}

/* ---- Waiting ---- */

static struct deferred_frames take_deferred(struct channel *channel)
{
    return deferred_frames_take(&channel->deferred, &channel->connection->base);
}

static size_t dispatch_first(struct connection *base, struct bytes frames)
{
    struct frame frame = frame_at(frames.data);
    amqp_dispatch(amqp_connection_of(base), frame);
    return frame_bytes(frame).size;
}

static struct deferred_frames *find_waiting(struct connection *base, uint16_t number)
{
    struct channel *channel = amqp_channel(amqp_connection_of(base), number);
    return channel && channel->wait ? &channel->deferred : NULL;
}

static void replay(struct amqp_connection *connection, uint16_t number, struct deferred_frames taken)
{
    static const struct replay_ops ops = {dispatch_first, find_waiting};
    deferred_frames_replay(taken, &connection->base, number, &ops);
    amqp_check_channels(connection);
}

static void end_wait(struct task *task)
{
    struct channel *channel = CONTAINER_OF(task, struct channel_wait, request.done)->channel;
    struct amqp_connection *connection = channel->connection;
    uint16_t number = channel->number;
    struct deferred_frames frames = take_deferred(channel);
    struct channel_wait *wait = take_wait(channel);
    if (request_failed(&wait->request))
        channel_fail(channel, &wait->request.err, channel->method);
    else if (wait->finish)
        wait->finish(channel, wait);
    else
        channel_reply(channel, NULL);
    free(wait);
    replay(connection, number, frames);
}

static void raise_fault(struct task *task)
{
    struct channel *channel = CONTAINER_OF(task, struct channel, raise_fault);
    struct amqp_connection *connection = channel->connection;
    uint16_t number = channel->number;
    struct deferred_frames frames = take_deferred(channel);
    struct error fault = *channel->fault;
    channel_fail(channel, &fault, METHOD_NONE);
    replay(connection, number, frames);
}

void channel_raise(struct channel *channel, const struct error *err)
{
    if (channel->fault)
        return;
    channel->fault = error_copy(err);
    loop_defer(channel->connection->base.loop, &channel->raise_fault);
}

struct request *channel_wait(struct channel *channel,
                             void (*finish)(struct channel *channel, struct channel_wait *wait))
{
    channel->wait = xmalloc(sizeof *channel->wait);
    *channel->wait = (struct channel_wait){.request.done.run = end_wait, .channel = channel, .finish = finish};
    channel->connection->waiting_channels++;
    return &channel->wait->request;
}

void channel_await_access(struct channel *channel, void (*finish)(struct channel *channel, struct channel_wait *wait))
{
    free(take_wait(channel));
    channel->no_wait = true;
    client_await_access(channel_client(channel), &channel_wait(channel, finish)->done);
}

static void defer(struct channel *channel, struct frame frame)
{
    deferred_frames_add(&channel->deferred, &channel->connection->base, frame_bytes(frame));
}

/* ---- The channel's own methods ---- */

static bool handle_open(struct channel *channel, struct scanner *in, struct error *err)
{
    if (channel->opened)
        return error_set(err, ERROR_BAD_STATE, "second 'channel.open' seen");
    channel->opened = true;
    return channel_reply(channel, ARGUMENTS({.string = BYTES("")}));
}

static void finish_close(struct channel *channel, struct channel_wait *wait)
{
    channel_reply(channel, NULL);
    channel_destroy(channel);
}

static bool handle_close(struct channel *channel, struct scanner *in, struct error *err)
{
    sender_report_outcomes(&channel->sender);
    release(channel);
    /* Waits for the topology, so that auto-delete queues have gone by the time of the reply. */
    topology_catch_up(broker_topology(channel_client(channel)->broker), channel_wait(channel, finish_close));
    return true;
}

static bool handle_flow(struct channel *channel, struct scanner *in, struct error *err)
{
    if (!(scan_u8(in) & 1))
        return error_set(err, ERROR_UNSUPPORTED, "active=false");
    return channel_reply(channel, ARGUMENTS({true}));
}

static bool handle_access_request(struct channel *channel, struct scanner *in, struct error *err)
{
    return channel_reply(channel, ARGUMENTS({1}));
}

/* ---- Frames ---- */

/* The most frequent methods come first. */
static const struct {
    enum method method;
    method_handler *handle;
} handlers[] = {
    {BASIC_PUBLISH, handle_basic_publish},
    {BASIC_ACK, handle_basic_ack},
    {BASIC_NACK, handle_basic_nack},
    {BASIC_REJECT, handle_basic_reject},
    {BASIC_GET, handle_basic_get},
    {BASIC_QOS, handle_basic_qos},
    {BASIC_CONSUME, handle_basic_consume},
    {BASIC_CANCEL, handle_basic_cancel},
    {BASIC_RECOVER, handle_basic_recover},
    {BASIC_RECOVER_ASYNC, handle_basic_recover},
    {CHANNEL_OPEN, handle_open},
    {CHANNEL_CLOSE, handle_close},
    {CHANNEL_FLOW, handle_flow},
    {ACCESS_REQUEST, handle_access_request},
    {EXCHANGE_DECLARE, handle_exchange_declare},
    {EXCHANGE_DELETE, handle_exchange_delete},
    {EXCHANGE_BIND, handle_binding},
    {EXCHANGE_UNBIND, handle_binding},
    {QUEUE_DECLARE, handle_queue_declare},
    {QUEUE_DELETE, handle_queue_delete},
    {QUEUE_PURGE, handle_queue_purge},
    {QUEUE_BIND, handle_binding},
    {QUEUE_UNBIND, handle_binding},
    {CONFIRM_SELECT, handle_confirm_select},
    {TX_SELECT, handle_tx_select},
    {TX_COMMIT, handle_tx_commit},
    {TX_ROLLBACK, handle_tx_rollback},
};

static bool receive_method(struct channel *channel, struct frame frame, struct error *err)
{
    struct scanner in;
    channel->method = METHOD_NONE;
    channel->no_wait = false;
    if (frame.type != FRAME_METHOD)
        return error_set(err, ERROR_UNEXPECTED_FRAME, "expected method frame, got non method frame instead");
    if (!method_decode(frame.payload, &channel->method, &in, err))
        return false;
    if (!channel->opened && channel->method != CHANNEL_OPEN)
        return error_set(err, ERROR_BAD_STATE, "expected 'channel.open'");
    for (size_t i = 0; i < LENGTH(handlers); i++)
        if (handlers[i].method == channel->method)
            return handlers[i].handle(channel, &in, err);
    return error_set(err, ERROR_UNKNOWN_COMMAND, "unimplemented method");
}

static void receive_while_closing(struct channel *channel, struct frame frame)
{
    enum method method = frame.type == FRAME_METHOD && frame.payload.size >= 4 ? load_u32(frame.payload.data) : 0;
    if (frame.type == FRAME_METHOD)
        send_held_close(channel);
    if (method == CHANNEL_CLOSE)
        channel_send(channel, CHANNEL_CLOSE_OK, NULL);
    else if (method == CHANNEL_CLOSE_OK)
        channel_destroy(channel);
}

static bool check_channel_max(const struct amqp_connection *connection, struct error *err)
{
    return connection->channel_count < connection->channel_max ||
           error_set(err, ERROR_NOT_ALLOWED,
                     "number of channels opened (%u) has reached the negotiated channel_max (%u)",
                     connection->channel_count, connection->channel_max);
}

static struct channel *create(struct amqp_connection *connection, uint16_t number)
{
    struct error err;
    if (!check_channel_max(connection, &err) || !client_add_channel(&connection->base.client, &err)) {
        amqp_fail(connection, &err, METHOD_NONE);
        return NULL;
    }
    if (number >= connection->channel_slots) {
        uint32_t old = connection->channel_slots, slots = MAX(2 * old, number + 1U);
        connection->channels = xrealloc(connection->channels, slots * sizeof *connection->channels);
        memset(connection->channels + old, 0, (slots - old) * sizeof *connection->channels);
        connection->channel_slots = slots;
    }
    struct channel *channel = xmalloc(sizeof *channel);
    *channel = (struct channel){
        .connection = connection,
        .number = number,
        .began = ++connection->base.client.sessions_begun,
        .session = {&connection->base.client, &connection->base, number, .meter = &channel->meter},
        .raise_fault.run = raise_fault,
    };
    sender_init(&channel->sender, &channel->session, &channel_sender_ops);
    receiver_init(&channel->receiver, &channel->session, &channel_receiver_ops);
    connection->channel_count++;
    client_event_channel(&channel->session, true);
    return connection->channels[number] = channel;
}

void channel_receive(struct amqp_connection *connection, struct frame frame)
{
    struct channel *channel = amqp_channel(connection, frame.channel);
    if (!channel && !(channel = create(connection, frame.channel)))
        return;
    struct error err;
    channel_client(channel)->session_began = channel->began;
    if (channel->wait) {
        defer(channel, frame);
    } else if (channel->closing) {
        receive_while_closing(channel, frame);
    } else if (channel->incoming.state != CONTENT_NONE) {
        if (!content_receive(channel, frame, &err))
            channel_fail(channel, &err, BASIC_PUBLISH);
    } else if (!receive_method(channel, frame, &err)) {
        if (channel->wait)
            err = channel->wait->request.err;
        if (err.code != ERROR_PENDING) {
            channel_fail(channel, &err, channel->method);
            return;
        }
        channel_await_access(channel, NULL);
        defer(channel, frame);
    }
}
