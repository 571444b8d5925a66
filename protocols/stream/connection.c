#include "protocols/stream/connection.h"

#include <stdarg.h>
#include <stdio.h>

#include "core/base/logger.h"
#include "broker/routing/activity.h"

enum {
    FRAME_MAX_BEFORE_OPEN = 32 * 1024,
    COMMAND_SIZE_MAX = 1024 * 1024, /* Of all but Publish. */
    PUBLISH_OVERHEAD_MAX = 64 * 1024,
    REPLIES_UNSENT_MAX = 16 * 1024 * 1024,
    /* Milliseconds. */
    LEADER_PATIENCE = 2000,
    RETRY_DELAY = 10,
};

/* ---- Pausing ---- */

static void pause_reading(struct session *session, enum session_pause reason)
{
    session->paused |= reason;
    link_set_reading(session->link, false);
}

static void resume(struct session *session, unsigned reasons)
{
    if (!(session->paused & reasons))
        return;
    session->paused &= ~reasons;
    if (!session->paused)
        link_set_reading(session->link, true);
}

void session_await_room(struct session *session, struct queue *queue)
{
    pause_reading(session, PAUSED_FOR_ROOM);
    queue_await_room(queue, &session->room);
}

static void on_room(struct task *task)
{
    resume(CONTAINER_OF(task, struct session, room), PAUSED_FOR_ROOM);
}

void session_block(struct session *session)
{
    pause_reading(session, PAUSED_FOR_ALARM);
    alarms_await_clear(&session->server->broker->alarms, &session->unblock);
}

static void unblock(struct task *task)
{
    resume(CONTAINER_OF(task, struct session, unblock), PAUSED_FOR_ALARM);
}

bool session_await_leader(struct session *session)
{
    if (!session->retry_until)
        session->retry_until = session->loop->now + LEADER_PATIENCE;
    if (session->loop->now >= session->retry_until)
        return false;
    pause_reading(session, PAUSED_FOR_LEADER);
    timer_set(session->loop, &session->retry, RETRY_DELAY);
    return true;
}

static void retry(struct timer *timer)
{
    resume(CONTAINER_OF(timer, struct session, retry), PAUSED_FOR_LEADER);
}

void session_await(struct session *session, void (*finish)(struct session *session))
{
    session->finish = finish;
    pause_reading(session, PAUSED_FOR_ANSWER);
}

static void on_answer(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, query.request.done);
    session->finish(session);
    query_reset(&session->query);
    slots_sweep(session);
    resume(session, PAUSED_FOR_ANSWER);
}

/* A client that deletes a stream hears of its success first. */
static void sweep(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, sweep);
    if (!(session->paused & PAUSED_FOR_ANSWER))
        slots_sweep(session);
}

static void on_drained(struct link_user *user)
{
    struct session *session = CONTAINER_OF(user, struct session, link_user);
    resume(session, PAUSED_FOR_OUTPUT);
    list_move_all(&session->loop->soon, &session->starved);
}

/* ---- Ending ---- */

static void reap(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, reap);
    list_remove(&session->in_server);
    bytes_free(session->client_properties);
    free(session);
}

void session_drop(struct session *session, const char *reason)
{
    if (session->state == SESSION_CLOSED)
        return;
    if (reason)
        logger_write(session->link->bytes_received ? LOGGER_WARNING : LOGGER_DEBUG, "closing stream connection %s: %s",
                     link_name(session->link).text, reason);
    session->state = SESSION_CLOSED;
    slots_free(&session->producers);
    slots_free(&session->subscriptions);
    query_reset(&session->query);
    client_close(&session->client);
    meter_free(&session->server->broker->meters, &session->meter);
    task_cancel(&session->room);
    task_cancel(&session->unblock);
    task_cancel(&session->sweep);
    timer_cancel(session->loop, &session->timer);
    timer_cancel(session->loop, &session->retry);
    link_close(session->link);
    loop_defer(session->loop, &session->reap);
}

void session_fail(struct session *session, enum stream_code code, const char *format, ...)
{
    char reason[sizeof((struct error){0}.text)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    /* Until a client has logged in, it learns nothing but refusals. */
    if (session->state == SESSION_RUNNING) {
        struct buffer *out = session_output(session);
        size_t frame = wire_begin(out, KEY_CLOSE, 1);
        buffer_add_u32(out, ++session->last_correlation);
        buffer_add_u16(out, (uint16_t)code);
        wire_add_string(out, bytes_of(reason));
        buffer_end_long(out, frame);
    }
    session_drop(session, reason);
}

/* As in RabbitMQ, with no Close, which some clients would take for final. */
static void expel(struct client *client, const struct error *reason)
{
    struct session *session = CONTAINER_OF(client, struct session, client);
    logger_info("closing stream connection %s: %s", link_name(session->link).text, reason->text);
    session_drop(session, NULL);
}

static void review(struct client *client)
{
    struct session *session = CONTAINER_OF(client, struct session, client);
    slots_review(&session->producers);
    slots_review(&session->subscriptions);
}

static void on_ended(struct link_user *user, const char *reason)
{
    session_drop(CONTAINER_OF(user, struct session, link_user), reason);
}

/* ---- Time ---- */

void session_start_heartbeat(struct session *session)
{
    pulse_await_tick(session->loop, &session->timer, session->heartbeat);
}

static void on_timer(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);
    if (session->state != SESSION_RUNNING) {
        session_drop(session, "the handshake took too long");
        return;
    }
    enum pulse_verdict verdict =
        pulse_tick(&session->pulse, session->link, session->paused & ~(unsigned)PAUSED_FOR_OUTPUT);
    if (verdict == PULSE_LOST) {
        session_drop(session, "missed heartbeats from client");
        return;
    }
    if (verdict == PULSE_DUE) {
        struct buffer *out = link_output(session->link);
        buffer_end_long(out, wire_begin(out, KEY_HEARTBEAT, 1));
    }
    session_start_heartbeat(session);
}

/* ---- Frames ---- */

/* RabbitMQ does not hold a client to the size that they agreed on, and some clients rely on that. */
static uint64_t frame_limit(const struct session *session, uint16_t key)
{
    const struct stream_server_options *options = &session->server->options;
    if (session->state != SESSION_RUNNING)
        return FRAME_MAX_BEFORE_OPEN;
    return key == KEY_PUBLISH ? MAX(options->frame_max, options->max_message_size + PUBLISH_OVERHEAD_MAX)
                              : COMMAND_SIZE_MAX;
}

/* Returns the size of the frame that it served, or zero. */
static size_t receive_frame(struct session *session, struct bytes input)
{
    struct scanner in = scanner_of(input);
    uint32_t size = scan_u32(&in);
    uint64_t limit = frame_limit(session, in.rest.size >= 2 ? load_u16(in.rest.data) : KEY_PUBLISH);
    if (size > limit) {
        session_fail(session, CODE_FRAME_TOO_LARGE, "a frame of %u bytes is over the limit of %ju", size,
                     (uintmax_t)limit);
        return 0;
    }
    struct bytes frame = scan_bytes(&in, size);
    if (in.failed)
        return 0;
    commands_dispatch(session, frame);
    if (session->paused & (PAUSED_FOR_ALARM | PAUSED_FOR_LEADER))
        return 0;
    session->retry_until = 0;
    return sizeof size + size;
}

/* Deliveries stop at congestion by themselves, one chunk later, and must not stop the credit for them. */
static bool has_unread_replies(const struct session *session)
{
    uint64_t limit = REPLIES_UNSENT_MAX + session->server->options.max_message_size;
    return session->link->output.size > (session->state == SESSION_RUNNING ? limit : LINK_OUTPUT_HIGH);
}

/* Heartbeats are left out, so that an idle connection keeps no history. */
static void count_bytes(struct session *session, enum counter counter, size_t size)
{
    if (session->state == SESSION_RUNNING && size > WIRE_HEADER_SIZE)
        activity_count(&session->client, &session->meter, counter, size);
}

static void on_sent(struct link_user *user, size_t size)
{
    count_bytes(CONTAINER_OF(user, struct session, link_user), COUNT_BYTES_SENT, size);
}

static size_t on_receive(struct link_user *user, struct bytes input)
{
    struct session *session = CONTAINER_OF(user, struct session, link_user);
    size_t taken = 0;
    session->pulse.heard = true;
    for (size_t size = 1; size && session->state != SESSION_CLOSED && !session->paused; taken += size) {
        size = receive_frame(session, bytes_skip(input, taken));
        if (session->state != SESSION_CLOSED && has_unread_replies(session))
            pause_reading(session, PAUSED_FOR_OUTPUT);
    }
    count_bytes(session, COUNT_BYTES_RECEIVED, taken);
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
    struct session *session = xmalloc(sizeof *session);
    *session = (struct session){
        .server = server,
        .loop = server->broker->loop,
        .link = link,
        .link_user = {.receive = on_receive, .drained = on_drained, .ended = on_ended, .sent = on_sent},
        .client = {.expel = expel, .review = review, .reporter = &session_reporter},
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
    link->user = &session->link_user;
    list_init(&session->starved);
    list_add(&server->connections, &session->in_server);
    timer_set(session->loop, &session->timer, server->options.login.timeout);
}

void stream_server_close(struct stream_server *server)
{
    LIST_EACH (session, &server->connections, struct session, in_server)
        session_drop(session, NULL);
}
