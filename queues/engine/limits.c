/* The limits of a classic or quorum queue: on its length and size, and on the age of its messages. */
#include "core/message/expiration.h"
#include "queues/engine/engine_internal.h"

static struct loop *loop_of(const struct engine *engine)
{
    return engine->queue.host->loop;
}

static uint64_t limit_of(const struct engine *engine, enum setting setting, int64_t fallback)
{
    int64_t limit = queue_setting(&engine->queue, setting, fallback);
    return limit < 0 ? UINT64_MAX : (uint64_t)limit;
}

/* ---- Length and size ---- */

static bool exceeds(const struct limits *limits, uint64_t count, uint64_t size)
{
    return count > limits->length || size > limits->size;
}

/* As in RabbitMQ, a quorum queue takes the message that puts it over its limit, and then none until it is down to four
 * fifths. Dead letters that no target takes count too. A full queue still takes a dead letter that would be lost. */
static void update_full(struct engine *engine)
{
    struct limits *limits = &engine->limits;
    struct totals stuck = dead_letterer_is_stuck(engine->dead_letterer) ? dead_letterer_totals(engine->dead_letterer)
                                                                        : (struct totals){0};
    uint64_t count = engine_queued(engine).count + stuck.count, size = engine_queued(engine).size + stuck.size;
    if (limits->full)
        limits->full = exceeds(limits, count + (count + 3) / 4, size + (size + 3) / 4);
    else
        limits->full = exceeds(limits, count, size);
}

bool limits_admit(struct engine *engine, const struct message *message)
{
    struct limits *limits = &engine->limits;
    if (limits->overflow == OVERFLOW_DROP_HEAD)
        return true;
    dispatch_catch_up(engine);
    if (!engine_traits(engine).has_soft_limits)
        return !exceeds(limits, engine_queued(engine).count + 1, engine_queued(engine).size + message->body_size);
    /* Messages that a consumer waits for only have to commit, and do not count towards the limit. */
    if (limits->full || list_empty(&engine->eligible))
        update_full(engine);
    return !limits->full || (message->flags & MESSAGE_AT_MOST_ONCE);
}

/* ---- Time ---- */

/* UINT64_MAX for none. `message` may be NULL. */
static uint64_t ttl_of(const struct engine *engine, const struct message *message)
{
    uint64_t own = message && (message->flags & MESSAGE_HAS_EXPIRATION) ? expiration_of(message) : UINT64_MAX;
    return MIN(own, engine->limits.ttl);
}

static void clamp_arrivals(struct engine *engine)
{
    uint64_t now = loop_of(engine)->wall;
    arrival_times_add(&engine->limits.arrivals, engine->backlog.next_offset, now);
    if (cluster_supports(engine->queue.host->cluster, FEATURE_VERSION_2))
        queue_state_add_arrival(backlog_add_control(&engine->backlog), engine->appender->offsets.end, now);
}

/* Notices that the clock is behind the log, or that it has stepped back. */
static void check_clock(struct engine *engine)
{
    if (time_is_in_future(engine->limits.latest_time, loop_of(engine)->wall))
        clamp_arrivals(engine);
    engine->limits.latest_time = loop_of(engine)->wall;
}

uint64_t limits_deadline(struct engine *engine, const struct message *message)
{
    uint64_t ttl = ttl_of(engine, message);
    if (ttl == UINT64_MAX)
        return 0;
    engine->limits.enforced = true;
    check_clock(engine);
    return loop_of(engine)->wall + ttl;
}

uint64_t limits_expiry(const struct engine *engine, const struct queue_item *item)
{
    const struct arrival_times *logged = &engine->queue_state->arrivals, *own = &engine->limits.arrivals;
    uint64_t now = loop_of(engine)->wall;
    if (item->deadline <= now || (arrival_times_are_empty(logged) && arrival_times_are_empty(own)))
        return item->deadline;
    uint64_t ttl = MIN(ttl_of(engine, item->message), item->deadline);
    uint64_t arrival = arrival_times_clamp(logged, item->offset, item->deadline - ttl, now);
    return arrival_times_clamp(own, item->offset, arrival, now) + ttl;
}

enum death_reason limits_check_head(const struct engine *engine, const struct queue_item *head, bool wanted)
{
    const struct limits *limits = &engine->limits;
    if (head->death_reason)
        return head->death_reason;
    bool in_grace = wanted && head->offset >= limits->grace_offset && !head->redelivered && !head->requeue_count;
    bool expired = head->deadline && limits_expiry(engine, head) <= loop_of(engine)->wall && !in_grace;
    bool excess = (!wanted || limits->has_requeued) && limits->overflow == OVERFLOW_DROP_HEAD &&
                  exceeds(limits, engine_queued(engine).count, engine_queued(engine).size);
    /* Where both hold, RabbitMQ's two types give different reasons. */
    if (excess && !(expired && engine_traits(engine).has_soft_limits))
        return DEATH_MAXLEN;
    return expired ? DEATH_EXPIRED : DEATH_NONE;
}

void limits_note_idle(struct engine *engine, const struct queue_item *head)
{
    struct limits *limits = &engine->limits;
    struct loop *loop = loop_of(engine);
    if (engine_traits(engine).has_soft_limits && limits->overflow != OVERFLOW_DROP_HEAD)
        update_full(engine);
    if (!head || !head->deadline || limits->stopped)
        return;
    check_clock(engine);
    uint64_t delay = MAX(limits_expiry(engine, head), loop->wall) - loop->wall;
    if (!timer_is_set(&limits->head_expiry) || limits->head_expiry.due > loop->now + delay)
        timer_set(loop, &limits->head_expiry, delay);
}

/* This polls, because a stream's shared group is not reconfigured when the node has caught up. */
bool limits_must_wait(struct engine *engine)
{
    enum { POLL_TIME = 100 };
    bool must_wait = engine->queue.host->is_outdated;
    if (must_wait && !engine->limits.stopped)
        timer_set(loop_of(engine), &engine->limits.head_expiry, POLL_TIME);
    return must_wait;
}

static void on_head_expiry(struct timer *timer)
{
    dispatch_schedule(CONTAINER_OF(timer, struct engine, limits.head_expiry));
}

/* ---- Settings ---- */

void limits_configure(struct engine *engine)
{
    struct limits *limits = &engine->limits;
    limits->length = limit_of(engine, SETTING_MAX_LENGTH, -1);
    limits->size = limit_of(engine, SETTING_MAX_LENGTH_BYTES, -1);
    limits->ttl = limit_of(engine, SETTING_MESSAGE_TTL, -1);
    limits->delivery_limit =
        limit_of(engine, SETTING_DELIVERY_LIMIT, engine_traits(engine).counts_deliveries ? DEFAULT_DELIVERY_LIMIT : -1);
    limits->visibility = limit_of(engine, SETTING_VISIBILITY_TIMEOUT, -1);
    limits->overflow = (enum overflow)limit_of(engine, SETTING_OVERFLOW, OVERFLOW_DROP_HEAD);
    limits->enforced |= limits->length != UINT64_MAX || limits->size != UINT64_MAX;
    limits->full = false;
    visibility_timeout_configure(engine);
    bool has_groups = settings_have(engine->queue.identity->settings, SETTING_MESSAGE_GROUP_HEADER);
    if (!engine->groups && (has_groups || engine->queue_state->paused.count))
        engine->groups = message_groups_open(&engine->queue, &engine->backlog);
    engine->backlog.logs_all = engine->groups ||
                               settings_retry_type(engine->queue.identity->settings) != RETRY_DISABLED ||
                               limit_of(engine, SETTING_ISOLATE_FAILURES, false);
    if (engine->backlog.logs_all)
        backlog_log_unlogged(&engine->backlog);
    queue_expiry_restart(engine);
    dispatch_schedule(engine);
}

void limits_init(struct engine *engine)
{
    engine->limits = (struct limits){
        .enforced = engine->queue_state->may_dead_letter,
        .grace_offset = engine->backlog.next_offset,
        .latest_time = engine->appender->timestamp,
        .head_expiry.fire = on_head_expiry,
    };
    if (engine->queue_state->may_dead_letter && !engine->queue_state->borrowed && engine->backlog.count)
        check_clock(engine);
    limits_configure(engine);
}

void limits_stop(struct engine *engine)
{
    engine->limits.stopped = true;
    timer_cancel(loop_of(engine), &engine->limits.head_expiry);
    queue_expiry_restart(engine);
}
