#include "broker/session/connection.h"

#include "broker/model/state.h"
#include "broker/session/client_events.h"
#include "broker/session/login.h"
#include "broker/session/procedure.h"
#include "broker/session/session.h"
#include "core/base/logger.h"

enum { REPLIES_UNSENT_MAX = 16 * 1024 * 1024 };
/* How many messages of the greatest size one connection may have half sent, over all its sessions. */
enum { INCOMING_MESSAGES_MAX = 16 };

/* ---- Pausing ---- */

void connection_pause(struct connection *connection, enum pause_reason reason)
{
    connection->paused |= reason;
    link_set_reading(connection->link, false);
}

void connection_resume(struct connection *connection, unsigned reasons)
{
    if (!(connection->paused & reasons))
        return;
    connection->paused &= ~reasons;
    if (!connection->paused && connection->phase != PHASE_CLOSED)
        link_set_reading(connection->link, true);
}

void connection_await_room(struct connection *connection, struct queue *queue)
{
    connection_pause(connection, PAUSE_FOR_ROOM);
    queue_await_room(queue, &connection->room);
    /* Only to tell the client why it waits. A stream consumer that stores offsets must keep its credit flowing. */
    if (connection->ops->blocked)
        alarms_await_raised(&connection->set->broker->alarms, &connection->block);
}

static void on_room(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, room);
    task_cancel(&connection->block);
    connection_resume(connection, PAUSE_FOR_ROOM);
}

bool connection_awaits_access(struct connection *connection, const struct error *err)
{
    if (err->code != ERROR_PENDING)
        return false;
    connection_pause(connection, PAUSE_FOR_ACCESS);
    client_await_access(&connection->client, &connection->permitted);
    return true;
}

static void on_permitted(struct task *task)
{
    connection_resume(CONTAINER_OF(task, struct connection, permitted), PAUSE_FOR_ACCESS);
}

bool connection_may_publish(const struct connection *connection)
{
    struct quota *quota = connection->client.vhost->quota;
    return !connection->set->broker->alarms.raised && (!quota || quota_is_available(quota));
}

static void block(struct connection *connection, const char *reason)
{
    connection_pause(connection, PAUSE_FOR_ALARM);
    if (connection->ops->blocked)
        connection->ops->blocked(connection, reason);
}

static bool hold_for_quota(struct connection *connection, struct quota *quota)
{
    struct error why;
    enum quota_state state = quota_check(quota, &why);
    if (state == QUOTA_STORAGE_REACHED) {
        quota_await(quota, &connection->unblock);
        block(connection, why.text);
    } else if (state == QUOTA_RATE_REACHED) {
        quota_await(quota, &connection->unthrottle);
        connection_pause(connection, PAUSE_FOR_RATE);
    }
    return state != QUOTA_AVAILABLE;
}

bool connection_hold_publisher(struct connection *connection)
{
    struct alarms *alarms = &connection->set->broker->alarms;
    struct quota *quota = connection->client.vhost->quota;
    if (connection->paused & PAUSE_FOR_ALARM)
        return true;
    if (!alarms->raised)
        return quota && hold_for_quota(connection, quota);
    alarms_await_clear(alarms, &connection->unblock);
    block(connection, alarms_reason(alarms));
    return true;
}

bool connection_check_incoming(const struct connection *connection, struct error *err)
{
    return connection->incoming_size < MAX(INCOMING_MESSAGES_MAX * connection->set->max_message_size, 256 * MIB) ||
           error_set(err, ERROR_UNAVAILABLE, "too many large messages are unfinished on this connection");
}

static void unthrottle(struct task *task)
{
    connection_resume(CONTAINER_OF(task, struct connection, unthrottle), PAUSE_FOR_RATE);
}

/* A client that waits for room is not read, so no publish of its own would meet the alarm and tell it why. */
static void on_alarm(struct task *task)
{
    connection_hold_publisher(CONTAINER_OF(task, struct connection, block));
}

static void unblock(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, unblock);
    if (connection->ops->blocked)
        connection->ops->blocked(connection, NULL);
    connection_resume(connection, PAUSE_FOR_ALARM);
}

/* ---- Time ---- */

void connection_set_deadline(struct connection *connection, uint64_t delay)
{
    connection->has_deadline = true;
    timer_set(connection->loop, &connection->timer, delay);
}

void connection_set_heartbeat(struct connection *connection, uint32_t heartbeat)
{
    connection->heartbeat = heartbeat;
    connection->send_interval = heartbeat * UINT64_C(1000);
    connection->receive_timeout = 2 * connection->send_interval;
}

/* A heartbeat follows a whole tick without output, which may begin almost a tick after the last. Zero for none. */
static uint64_t tick_of(const struct connection *connection)
{
    uint64_t for_sending = connection->send_interval / 2, for_receiving = connection->receive_timeout / 4;
    return for_sending && for_receiving ? MIN(for_sending, for_receiving) : MAX(for_sending, for_receiving);
}

static void await_tick(struct connection *connection)
{
    connection->has_deadline = false;
    timer_cancel(connection->loop, &connection->timer);
    if (tick_of(connection))
        timer_set(connection->loop, &connection->timer, tick_of(connection));
}

static void on_timer(struct timer *timer)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, timer);
    if (connection->has_deadline) {
        connection_drop(connection, connection->phase == PHASE_OPENING ? "the handshake took too long" : NULL);
        return;
    }
    if (connection->has_received || connection_is_unread(connection) || !connection->receive_timeout) {
        connection->silent_ticks = 0;
    } else if (++connection->silent_ticks * tick_of(connection) > connection->receive_timeout) {
        if (connection->ops->timed_out)
            connection->ops->timed_out(connection);
        connection_drop(connection, "missed heartbeats from client");
        return;
    }
    if (connection->send_interval && !connection->has_sent && !link_congested(connection->link))
        connection->ops->add_heartbeat(link_output(connection->link));
    connection->has_received = connection->has_sent = false;
    await_tick(connection);
}

/* ---- The link ---- */

/* Heartbeats are left out, so that an idle connection keeps no history. */
static void count_bytes(struct connection *connection, enum counter counter, size_t size)
{
    if (connection->phase == PHASE_RUNNING && size > connection->ops->heartbeat_size)
        session_count(&(struct session){&connection->client, .meter = &connection->meter}, counter, size);
}

/* Deliveries stop at congestion by themselves, one message later, and must not stop the acks for them. */
static bool has_unread_replies(const struct connection *connection)
{
    size_t unsent = connection->link->output.size;
    return unsent > LINK_OUTPUT_HIGH &&
           (connection->phase != PHASE_RUNNING || unsent > REPLIES_UNSENT_MAX + connection->set->max_message_size);
}

static size_t on_receive(struct link_user *user, struct bytes input)
{
    struct connection *connection = CONTAINER_OF(user, struct connection, link_user);
    size_t taken = 0;
    connection->has_received = true;
    for (size_t size = 1; size && connection->phase != PHASE_CLOSED && !connection->paused; taken += size) {
        size = connection->ops->receive(connection, bytes_skip(input, taken));
        if (connection->paused & PAUSE_FOR_ACCESS)
            size = 0;
        if (size && connection->phase != PHASE_CLOSED && has_unread_replies(connection))
            connection_pause(connection, PAUSE_FOR_OUTPUT);
    }
    count_bytes(connection, COUNT_BYTES_RECEIVED, taken);
    return taken;
}

static void on_sent(struct link_user *user, size_t size)
{
    count_bytes(CONTAINER_OF(user, struct connection, link_user), COUNT_BYTES_SENT, size);
}

static void on_drained(struct link_user *user)
{
    struct connection *connection = CONTAINER_OF(user, struct connection, link_user);
    if (connection->ops->drained)
        connection->ops->drained(connection);
    connection_resume(connection, PAUSE_FOR_OUTPUT);
    list_move_all(&connection->loop->soon, &connection->drain_waiters);
}

static void on_ended(struct link_user *user, const char *reason)
{
    struct connection *connection = CONTAINER_OF(user, struct connection, link_user);
    if (connection->ops->ended)
        connection->ops->ended(connection, reason);
    else
        connection_drop(connection, reason);
}

/* ---- Opening and closing ---- */

static void reap(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, reap);
    list_remove(&connection->in_set);
    bytes_free(connection->client_properties);
    principal_release(connection->trusted);
    free(connection);
}

void connection_open(struct connection *connection, const struct connection_ops *ops, struct connection_set *set,
                     struct link *link)
{
    *connection = (struct connection){
        .ops = ops,
        .set = set,
        .loop = set->broker->loop,
        .link = link,
        .link_user = {.receive = on_receive, .drained = on_drained, .ended = on_ended, .sent = on_sent},
        .client = {ops->protocol, ops->force_close, ops->recheck_permissions, .reporter = ops->reporter},
        .connected_at = set->broker->loop->wall,
        .timer.fire = on_timer,
        .room.run = on_room,
        .block.run = on_alarm,
        .unblock.run = unblock,
        .unthrottle.run = unthrottle,
        .permitted.run = on_permitted,
        .reap.run = reap,
    };
    link->user = &connection->link_user;
    list_init(&connection->drain_waiters);
    list_add(&set->connections, &connection->in_set);
    connection_set_deadline(connection, set->login->timeout);
}

bool connection_enter(struct connection *connection, struct bytes vhost, struct error *err)
{
    if (broker_is_drained(connection->set->broker))
        return error_set(err, ERROR_FORCED_CLOSE, "Node was put into maintenance mode");
    if (!client_enter(&connection->client, vhost, err))
        return false;
    logger_info("%s connection %s: user '%.*s' authenticated and granted access to vhost '%.*s'", connection->ops->name,
                connection_name(connection).text, BYTES_ARGS(connection->client.principal->name), BYTES_ARGS(vhost));
    connection->phase = PHASE_RUNNING;
    client_event_connection(connection, true);
    await_tick(connection);
    return true;
}

void connection_begin_closing(struct connection *connection)
{
    connection->phase = MAX(connection->phase, PHASE_CLOSING);
    login_cancel(connection);
    procedure_end(connection);
    if (connection->client.vhost)
        client_event_connection(connection, false);
    client_close(&connection->client);
    meter_free(&connection->set->broker->meters, &connection->meter);
    task_cancel(&connection->room);
    task_cancel(&connection->block);
    task_cancel(&connection->unblock);
    task_cancel(&connection->unthrottle);
    task_cancel(&connection->permitted);
    connection_resume(connection, ~0U);
}

void connection_give_up_link(struct connection *connection)
{
    connection->phase = PHASE_CLOSED;
    connection->ops->release(connection);
    connection_begin_closing(connection);
    timer_cancel(connection->loop, &connection->timer);
    loop_defer(connection->loop, &connection->reap);
}

void connection_drop(struct connection *connection, const char *reason)
{
    if (connection->phase == PHASE_CLOSED)
        return;
    /* Load balancers check a port by connecting and hanging up. */
    if (reason)
        logger_write(connection->link->bytes_received ? LOGGER_WARNING : LOGGER_DEBUG, "closing %s connection %s: %s",
                     connection->ops->name, connection_name(connection).text, reason);
    connection_give_up_link(connection);
    link_close(connection->link);
}

void connection_set_close(struct connection_set *set)
{
    LIST_EACH (connection, &set->connections, struct connection, in_set)
        connection_drop(connection, NULL);
}

/* Only a protocol that can tell its clients of an alarm has the state "blocking". */
static const char *state_name(const struct connection *connection)
{
    if (connection->paused & PAUSE_FOR_ALARM)
        return "blocked";
    if (connection->set->broker->alarms.raised && connection->ops->blocked)
        return "blocking";
    return connection->paused & (PAUSE_FOR_ROOM | PAUSE_FOR_RATE) ? "flow" : "running";
}

struct connection_report connection_report(const struct connection *connection)
{
    return (struct connection_report){
        .link = connection->link,
        .mechanism = connection->mechanism,
        .state = state_name(connection),
        .properties = connection->client_properties,
        .connected_at = connection->connected_at,
        .frame_max = connection->frame_max,
        .heartbeat = (uint16_t)MIN(connection->heartbeat, UINT16_MAX),
        .meter = connection->meter,
    };
}
