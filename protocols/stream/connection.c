#include "protocols/stream/connection.h"

#include <stdarg.h>
#include <stdio.h>

#include "broker/routing/activity.h"
#include "core/base/logger.h"

enum {
    FRAME_MAX_BEFORE_OPEN = 32 * 1024,
    COMMAND_SIZE_MAX = 1024 * 1024, /* Of all but Publish. */
    PUBLISH_OVERHEAD_MAX = 64 * 1024,
    REPLIES_UNSENT_MAX = 16 * 1024 * 1024,
    /* Milliseconds. */
    LEADER_TIMEOUT = 2000,
    RETRY_DELAY = 10,
};

/* ---- Pausing ---- */

static void pause_reading(struct stream_connection *connection, enum stream_connection_pause reason)
{
    connection->paused |= reason;
    link_set_reading(connection->link, false);
}

static void resume(struct stream_connection *connection, unsigned reasons)
{
    if (!(connection->paused & reasons))
        return;
    connection->paused &= ~reasons;
    if (!connection->paused)
        link_set_reading(connection->link, true);
}

void stream_connection_await_room(struct stream_connection *connection, struct queue *queue)
{
    pause_reading(connection, PAUSED_FOR_ROOM);
    queue_await_room(queue, &connection->room);
}

static void on_room(struct task *task)
{
    resume(CONTAINER_OF(task, struct stream_connection, room), PAUSED_FOR_ROOM);
}

void stream_connection_block(struct stream_connection *connection)
{
    pause_reading(connection, PAUSED_FOR_ALARM);
    alarms_await_clear(&connection->server->broker->alarms, &connection->unblock);
}

static void unblock(struct task *task)
{
    resume(CONTAINER_OF(task, struct stream_connection, unblock), PAUSED_FOR_ALARM);
}

bool stream_connection_await_leader(struct stream_connection *connection)
{
    if (!connection->retry_until)
        connection->retry_until = connection->loop->now + LEADER_TIMEOUT;
    if (connection->loop->now >= connection->retry_until)
        return false;
    pause_reading(connection, PAUSED_FOR_LEADER);
    timer_set(connection->loop, &connection->retry, RETRY_DELAY);
    return true;
}

static void retry(struct timer *timer)
{
    resume(CONTAINER_OF(timer, struct stream_connection, retry), PAUSED_FOR_LEADER);
}

void stream_connection_await(struct stream_connection *connection, void (*finish)(struct stream_connection *connection))
{
    connection->finish = finish;
    pause_reading(connection, PAUSED_FOR_ANSWER);
}

static void on_answer(struct task *task)
{
    struct stream_connection *connection = CONTAINER_OF(task, struct stream_connection, query.request.done);
    connection->finish(connection);
    query_reset(&connection->query);
    slots_sweep(connection);
    resume(connection, PAUSED_FOR_ANSWER);
}

/* A client that deletes a stream hears of its success first. */
static void sweep(struct task *task)
{
    struct stream_connection *connection = CONTAINER_OF(task, struct stream_connection, sweep);
    if (!(connection->paused & PAUSED_FOR_ANSWER))
        slots_sweep(connection);
}

static void on_drained(struct link_user *user)
{
    struct stream_connection *connection = CONTAINER_OF(user, struct stream_connection, link_user);
    resume(connection, PAUSED_FOR_OUTPUT);
    list_move_all(&connection->loop->soon, &connection->starved);
}

/* ---- Ending ---- */

static void reap(struct task *task)
{
    struct stream_connection *connection = CONTAINER_OF(task, struct stream_connection, reap);
    list_remove(&connection->in_server);
    bytes_free(connection->client_properties);
    free(connection);
}

void stream_connection_drop(struct stream_connection *connection, const char *reason)
{
    if (connection->state == SESSION_CLOSED)
        return;
    if (reason)
        logger_write(connection->link->bytes_received ? LOGGER_WARNING : LOGGER_DEBUG,
                     "closing stream connection %s: %s", link_name(connection->link).text, reason);
    connection->state = SESSION_CLOSED;
    slots_free(&connection->producers);
    slots_free(&connection->subscriptions);
    query_reset(&connection->query);
    client_close(&connection->client);
    meter_free(&connection->server->broker->meters, &connection->meter);
    task_cancel(&connection->room);
    task_cancel(&connection->unblock);
    task_cancel(&connection->sweep);
    timer_cancel(connection->loop, &connection->timer);
    timer_cancel(connection->loop, &connection->retry);
    link_close(connection->link);
    loop_defer(connection->loop, &connection->reap);
}

void stream_connection_fail(struct stream_connection *connection, enum stream_code code, const char *format, ...)
{
    char reason[sizeof((struct error){0}.text)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    /* Until a client has logged in, it learns nothing but refusals. */
    if (connection->state == SESSION_RUNNING) {
        struct buffer *out = stream_connection_output(connection);
        size_t frame = wire_begin(out, KEY_CLOSE, 1);
        buffer_add_u32(out, ++connection->last_correlation);
        buffer_add_u16(out, (uint16_t)code);
        wire_add_string(out, bytes_of(reason));
        buffer_end_long(out, frame);
    }
    stream_connection_drop(connection, reason);
}

/* As in RabbitMQ, with no Close, which some clients would take for final. */
static void force_close(struct client *client, const struct error *reason)
{
    struct stream_connection *connection = CONTAINER_OF(client, struct stream_connection, client);
    logger_info("closing stream connection %s: %s", link_name(connection->link).text, reason->text);
    stream_connection_drop(connection, NULL);
}

static void recheck_permissions(struct client *client)
{
    struct stream_connection *connection = CONTAINER_OF(client, struct stream_connection, client);
    slots_recheck_permissions(&connection->producers);
    slots_recheck_permissions(&connection->subscriptions);
}

static void on_ended(struct link_user *user, const char *reason)
{
    stream_connection_drop(CONTAINER_OF(user, struct stream_connection, link_user), reason);
}

/* ---- Time ---- */

void stream_connection_start_heartbeat(struct stream_connection *connection)
{
    pulse_await_tick(connection->loop, &connection->timer, connection->heartbeat);
}

static void on_timer(struct timer *timer)
{
    struct stream_connection *connection = CONTAINER_OF(timer, struct stream_connection, timer);
    if (connection->state != SESSION_RUNNING) {
        stream_connection_drop(connection, "the handshake took too long");
        return;
    }
    enum pulse_verdict verdict =
        pulse_tick(&connection->pulse, connection->link, connection->paused & ~(unsigned)PAUSED_FOR_OUTPUT);
    if (verdict == PULSE_LOST) {
        stream_connection_drop(connection, "missed heartbeats from client");
        return;
    }
    if (verdict == PULSE_DUE) {
        struct buffer *out = link_output(connection->link);
        buffer_end_long(out, wire_begin(out, KEY_HEARTBEAT, 1));
    }
    stream_connection_start_heartbeat(connection);
}

/* ---- Frames ---- */

/* RabbitMQ does not hold a client to the size that they agreed on, and some clients rely on that. */
static uint64_t frame_limit(const struct stream_connection *connection, uint16_t key)
{
    const struct stream_server_options *options = &connection->server->options;
    if (connection->state != SESSION_RUNNING)
        return FRAME_MAX_BEFORE_OPEN;
    return key == KEY_PUBLISH ? MAX(options->frame_max, options->max_message_size + PUBLISH_OVERHEAD_MAX)
                              : COMMAND_SIZE_MAX;
}

/* Returns the size of the frame that it served, or zero. */
static size_t receive_frame(struct stream_connection *connection, struct bytes input)
{
    struct scanner in = scanner_of(input);
    uint32_t size = scan_u32(&in);
    uint64_t limit = frame_limit(connection, in.rest.size >= 2 ? load_u16(in.rest.data) : KEY_PUBLISH);
    if (size > limit) {
        stream_connection_fail(connection, CODE_FRAME_TOO_LARGE, "a frame of %u bytes is over the limit of %ju", size,
                               (uintmax_t)limit);
        return 0;
    }
    struct bytes frame = scan_bytes(&in, size);
    if (in.failed)
        return 0;
    commands_dispatch(connection, frame);
    if (connection->paused & (PAUSED_FOR_ALARM | PAUSED_FOR_LEADER))
        return 0;
    connection->retry_until = 0;
    return sizeof size + size;
}

/* Deliveries stop at congestion by themselves, one chunk later, and must not stop the credit for them. */
static bool has_unread_replies(const struct stream_connection *connection)
{
    uint64_t limit = REPLIES_UNSENT_MAX + connection->server->options.max_message_size;
    return connection->link->output.size > (connection->state == SESSION_RUNNING ? limit : LINK_OUTPUT_HIGH);
}

/* Heartbeats are left out, so that an idle connection keeps no history. */
static void count_bytes(struct stream_connection *connection, enum counter counter, size_t size)
{
    if (connection->state == SESSION_RUNNING && size > WIRE_HEADER_SIZE)
        activity_count(&connection->client, &connection->meter, counter, size);
}

static void on_sent(struct link_user *user, size_t size)
{
    count_bytes(CONTAINER_OF(user, struct stream_connection, link_user), COUNT_BYTES_SENT, size);
}

static size_t on_receive(struct link_user *user, struct bytes input)
{
    struct stream_connection *connection = CONTAINER_OF(user, struct stream_connection, link_user);
    size_t taken = 0;
    connection->pulse.heard = true;
    for (size_t size = 1; size && connection->state != SESSION_CLOSED && !connection->paused; taken += size) {
        size = receive_frame(connection, bytes_skip(input, taken));
        if (connection->state != SESSION_CLOSED && has_unread_replies(connection))
            pause_reading(connection, PAUSED_FOR_OUTPUT);
    }
    count_bytes(connection, COUNT_BYTES_RECEIVED, taken);
    return taken;
}

/* ---- The server ---- */

void stream_server_init(struct stream_server *server, struct broker *broker,
                        const struct stream_server_options *options)
{
    *server = (struct stream_server){.broker = broker, .options = *options};
    list_init(&server->connections);
}

void stream_server_accept(struct stream_server *server, struct link *link)
{
    struct stream_connection *connection = xmalloc(sizeof *connection);
    *connection = (struct stream_connection){
        .server = server,
        .loop = server->broker->loop,
        .link = link,
        .link_user = {.receive = on_receive, .drained = on_drained, .ended = on_ended, .sent = on_sent},
        .client = {.force_close = force_close,
                   .recheck_permissions = recheck_permissions,
                   .reporter = &stream_connection_reporter},
        .reap.run = reap,
        .connected_at = server->broker->loop->wall,
        .deliver_version = 1,
        .timer.fire = on_timer,
        .room.run = on_room,
        .unblock.run = unblock,
        .retry.fire = retry,
        .query.request.done.run = on_answer,
        .producers = {.access = ACCESS_WRITE, .destroy = producer_destroy},
        .subscriptions = {.access = ACCESS_READ, .destroy = subscription_destroy},
        .sweep.run = sweep,
    };
    link->user = &connection->link_user;
    list_init(&connection->starved);
    list_add(&server->connections, &connection->in_server);
    timer_set(connection->loop, &connection->timer, server->options.login.timeout);
}

void stream_server_close(struct stream_server *server)
{
    LIST_EACH (connection, &server->connections, struct stream_connection, in_server)
        stream_connection_drop(connection, NULL);
}
