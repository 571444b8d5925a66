#include "queues/mqtt/session_keeper.h"

#include "core/base/logger.h"

enum {
    TICK = 1000,     /* Milliseconds. */
    GRACE_TICKS = 5, /* For which a node may be down, or its clients may reconnect, before their wills are due. */
};

void session_keeper_log(struct session_keeper *keeper, const struct session_command *command)
{
    struct buffer *out = appender_add_control(keeper->appender);
    buffer_add_u64(out, keeper->table.loop->wall);
    session_command_encode(command, out);
}

/* ---- Clocks ---- */

static void on_deadline(struct timer *timer)
{
    struct stored_session *session = CONTAINER_OF(timer, struct stored_session, timer);
    session_keeper_log(CONTAINER_OF(session->table, struct session_keeper, table),
                       &(struct session_command){SESSION_CHECK, .client_id = session->by_id.key});
}

static void set_timer(struct session_table *table, struct stored_session *session)
{
    uint64_t deadline = stored_session_deadline(session);
    session->timer.fire = on_deadline;
    if (deadline < UINT64_MAX && CONTAINER_OF(table, struct session_keeper, table)->is_serving)
        timer_set(table->loop, &session->timer, deadline - MIN(deadline, table->loop->wall));
    else
        timer_cancel(table->loop, &session->timer);
}

static void set_timers(struct session_table *table)
{
    HASH_EACH (session, &table->sessions, struct stored_session, by_id)
        set_timer(table, session);
}

/* ---- Owners that have gone ---- */

static void close_orphans(struct session_keeper *keeper, struct mesh *mesh)
{
    HASH_EACH (session, &keeper->table.sessions, struct stored_session, by_id) {
        const struct peer *peer = mesh_find(mesh, session->owner.node);
        if (!session->closed_at && (!peer || peer->node.boot != session->owner.boot))
            session_keeper_log(keeper, &(struct session_command){SESSION_CLOSE, session->by_id.key, session->owner,
                                                                 .expiry = session->expiry});
    }
}

static void on_tick(struct timer *timer)
{
    struct session_keeper *keeper = CONTAINER_OF(timer, struct session_keeper, tick);
    struct mesh *mesh = &keeper->queue->host->cluster->mesh;
    uint64_t peers = 0;
    LIST_EACH (peer, &mesh->peers, struct peer, in_mesh)
        peers += peer->node.boot;
    keeper->stable_ticks = peers == keeper->peers ? MIN(keeper->stable_ticks + 1, GRACE_TICKS + 1) : 0;
    keeper->peers = peers;
    if (keeper->stable_ticks == GRACE_TICKS)
        close_orphans(keeper, mesh);
    session_keeper_send_wills(keeper);
    timer_set(keeper->table.loop, timer, TICK);
}

/* ---- Wills ---- */

void session_keeper_send_wills(struct session_keeper *keeper)
{
    const struct session_table *table = &keeper->table;
    struct queue_host *host = keeper->queue->host;
    while (keeper->is_serving && keeper->next_will < table->sent_count + table->due_wills.count &&
           !task_waiting(&keeper->room) && queue_host_knows_topology(host)) {
        struct message *will = RING_AT(&table->due_wills, struct message *, keeper->next_will++ - table->sent_count);
        const struct ring *queues = host->route(host, keeper->queue, will);
        struct confirm_token token = confirm_tracker_begin(keeper->tracker);
        for (size_t i = 0; queues && i < queues->count; i++)
            if (!queue_publish(RING_AT(queues, struct queue *, i), will, token) && !task_waiting(&keeper->room))
                queue_await_room(RING_AT(queues, struct queue *, i), &keeper->room);
        confirm_token_answer(token, 1, queues != NULL);
    }
}

static void on_room(struct task *task)
{
    session_keeper_send_wills(CONTAINER_OF(task, struct session_keeper, room));
}

/* Sending a will again would repeat it in the queues that have taken it, and long after its time. */
static void take_outcomes(struct task *task)
{
    struct session_keeper *keeper = CONTAINER_OF(task, struct session_keeper, take_outcomes);
    for (struct confirm_run run; confirm_tracker_take(keeper->tracker, &run);) {
        if (run.outcome == PUBLISH_REFUSED)
            logger_limited(LOGGER_WARNING, "a will from %s was refused by a queue, or its exchange is missing",
                           keeper->queue->identity->label);
        session_keeper_log(
            keeper, &(struct session_command){SESSION_WILL_SENT, .owner.connection = keeper->first_will + run.last});
    }
}

/* ---- Starting and stopping ---- */

void session_keeper_init(struct session_keeper *keeper, struct queue *queue, struct appender *appender,
                         struct retained_set *retained)
{
    *keeper = (struct session_keeper){
        .queue = queue,
        .appender = appender,
        .table = {queue->host->loop, retained, set_timer, .due_wills = RING_OF(struct message *)},
        .tick.fire = on_tick,
        .take_outcomes.run = take_outcomes,
        .room.run = on_room,
    };
}

/* Wills wait for the first tick, since their queues may still be opening. */
void session_keeper_start(struct session_keeper *keeper)
{
    keeper->is_serving = true;
    keeper->stable_ticks = 0;
    keeper->tracker = confirm_tracker_create(keeper->table.loop, &keeper->take_outcomes);
    keeper->first_will = keeper->next_will = keeper->table.sent_count;
    set_timers(&keeper->table);
    timer_set(keeper->table.loop, &keeper->tick, TICK);
}

void session_keeper_stop(struct session_keeper *keeper)
{
    if (!keeper->is_serving)
        return;
    keeper->is_serving = false;
    confirm_tracker_abandon(keeper->tracker);
    task_cancel(&keeper->take_outcomes);
    task_cancel(&keeper->room);
    timer_cancel(keeper->table.loop, &keeper->tick);
    set_timers(&keeper->table);
}
