/* Takes messages from the head of a queue: for consumers, for pulls such as basic.get, or to dead-letter them. */
#include "core/base/logger.h"
#include "core/message/table.h"
#include "queues/engine/engine_internal.h"

enum {
    UNACKED_MAX = 2 * 1024 * 1024,
    ASSUMED_PREFETCH = 256, /* For the mark's step, if a consumer has no limit. */
    MARK_STEP_MIN = 2,
    MARK_STEP_MAX = 128 * 1024,
    MARK_GROWTH_TIME = 500, /* Milliseconds. A step that is used up sooner is doubled. */
};

void dispatch_propose_mark(struct engine *engine, uint64_t mark)
{
    engine->mark.proposed = mark;
    queue_state_add_mark(backlog_add_control(&engine->backlog), mark);
}

static void keep_mark_ahead(struct engine *engine, uint64_t offset, uint64_t expected)
{
    struct mark_plan *plan = &engine->mark;
    if (offset + plan->step / 2 < plan->proposed)
        return;
    uint64_t now = engine->queue.host->loop->now;
    plan->step = now - plan->renewed_at < MARK_GROWTH_TIME ? 2 * plan->step : plan->step / 2;
    plan->step = MIN(MAX(plan->step, MAX(MARK_STEP_MIN, 2 * expected)), MARK_STEP_MAX);
    plan->renewed_at = now;
    dispatch_propose_mark(engine, MAX(plan->proposed, offset + plan->step));
}

/* A message that survives a crash may go out only once a restart would know to call it redelivered. */
static bool may_deliver(struct engine *engine, const struct queue_item *item, const struct consumer *consumer)
{
    if (!item->logged || item->transient)
        return true;
    if (engine_traits(engine).is_replicated) {
        uint64_t prefetch = consumer->options.prefetch ? consumer->options.prefetch : ASSUMED_PREFETCH;
        keep_mark_ahead(engine, item->offset, consumer_pulls(consumer) ? 0 : prefetch);
        if (item->offset >= engine->queue_state->end)
            return false;
    }
    return item->offset < engine->queue_state->delivered_mark;
}

struct message *dispatch_add_delivery_count(const struct message *message, uint32_t requeue_count)
{
    struct buffer headers = {0};
    table_add_u64(&headers, DELIVERY_COUNT_KEY, FIELD_INT64, requeue_count);
    struct message *stamped = message_with_headers(message, buffer_bytes(&headers));
    stamped->flags |= message->flags & MESSAGE_HISTORY_FLAGS;
    buffer_free(&headers);
    return stamped;
}

static struct message *describe_requeues(const struct engine *engine, const struct queue_item *item,
                                         uint32_t *failure_count)
{
    struct message *modified = modify_apply(&engine->backlog, item);
    struct message *stamped = dispatch_add_delivery_count(modified, item->requeue_count);
    message_release(modified);
    *failure_count = item->requeue_count - MIN(modify_find(&engine->backlog, item).release_count, item->requeue_count);
    return stamped;
}

static void deliver(struct engine *engine, struct subscription *subscription, struct queue_item item)
{
    struct consumer *consumer = subscription->consumer;
    struct delivery delivery = {
        .message = item.message,
        .id = subscription->next_id++,
        .redelivered = item.redelivered || item.requeue_count,
        .remaining = engine_queued(engine).count + (engine->retries ? engine->retries->isolated.count : 0),
        .offset = item.offset,
    };
    if (item.requeue_count)
        delivery.message = describe_requeues(engine, &item, &delivery.failure_count);
    consumer_deliver(consumer, &delivery);
    if (item.requeue_count)
        message_release(delivery.message);
    engine->mark.delivered_end = MAX(engine->mark.delivered_end, item.offset + 1);
    if (consumer->options.no_ack) {
        backlog_settle(&engine->backlog, &item);
        return;
    }
    backlog_check_out(&engine->backlog, &item);
    ((struct unacked *)id_table_add(&subscription->unacked, delivery.id))->item = item;
    if (item.isolated && consumer->mode != CONSUMER_INTERNAL)
        engine->retries->isolated_holder = subscription;
    if (engine->limits.visibility != UINT64_MAX)
        visibility_timeout_add(engine, subscription);
    engine->unacked_size += item.size;
    if (++engine->unacked_count == UNACKED_MAX)
        logger_limited(LOGGER_WARNING, "%s has %d unacknowledged messages, and delivers no more until some are settled",
                       engine->queue.identity->label, UNACKED_MAX);
}

static bool has_credit(const struct engine *engine, const struct subscription *subscription)
{
    if (engine->retries && engine->retries->isolated_holder == subscription)
        return false;
    return subscription->consumer->credit > 0;
}

/* Finds the first consumer of a lower priority. It searches from both ends, because either side may have very many. */
static struct list *first_below(struct list *eligible, int64_t priority)
{
    struct list *back = eligible;
    LIST_EACH (front, eligible, struct subscription, in_eligible) {
        if (CONTAINER_OF(back->previous, struct subscription, in_eligible)->priority >= priority)
            break;
        if (front->priority < priority)
            return &front->in_eligible;
        back = back->previous;
    }
    return back;
}

void dispatch_make_eligible(struct engine *engine, struct subscription *subscription)
{
    if (list_linked(&subscription->in_eligible) || !subscription->started || subscription->cancelled ||
        subscription->yielding || !has_credit(engine, subscription) || engine->queue.identity->is_paused ||
        (engine->active != subscription && engine_has_single_consumer(engine)))
        return;
    list_add(first_below(&engine->eligible, subscription->priority), &subscription->in_eligible);
    if (engine->utilisation.is_starved)
        utilisation_update(engine);
}

void dispatch_apply_pause(struct engine *engine)
{
    LIST_EACH (subscription, &engine->subscriptions, struct subscription, in_all) {
        if (engine->queue.identity->is_paused)
            list_remove(&subscription->in_eligible);
        else
            dispatch_make_eligible(engine, subscription);
    }
}

/* While an isolated message waits for an idle consumer, the others get nothing, so that one becomes idle. */
static struct subscription *next_consumer(struct engine *engine)
{
    bool must_be_idle = engine_has_isolated_due(engine);
    LIST_EACH (subscription, &engine->eligible, struct subscription, in_eligible) {
        if (subscription->consumer->credit <= 0 || !consumer_has_room(subscription->consumer))
            list_remove(&subscription->in_eligible);
        else if (!must_be_idle || subscription->unacked.count == 0)
            return subscription;
    }
    return NULL;
}

static void report_damage(struct engine *engine)
{
    struct error err;
    queue_describe_fault(&engine->queue, engine->backlog.fault, &err);
    LIST_EACH (request, &engine->drains, struct request, done.link) {
        request->err = err;
        request_complete(request, engine->queue.host->loop);
    }
    /* Only consumers that have reached the damage are dropped. The others can still settle what they hold. */
    LIST_EACH (subscription, &engine->subscriptions, struct subscription, in_all)
        if (list_linked(&subscription->in_eligible) && subscription->unacked.count == 0)
            subscription_drop(engine, subscription, &err);
}

enum step_result {
    STEP_MADE,
    STEP_AWAITS_COMMIT,
    STEP_AWAITS_WORK, /* For a read from the disk, or for the dead-letterer. */
    STEP_NONE_DUE,
};

static bool can_check_out(const struct engine *engine)
{
    uint64_t waiting = engine->retries ? engine->retries->waiting.count : 0;
    uint64_t out = engine->unacked_count + dead_letterer_totals(engine->dead_letterer).count + waiting;
    if (waiting >= UNACKED_MAX / 2 && out >= UNACKED_MAX)
        logger_limited(LOGGER_WARNING, "%s has %ju messages that wait for a retry, and delivers no more for now",
                       engine->queue.identity->label, (uintmax_t)waiting);
    return out < UNACKED_MAX;
}

/* The item that is next to be delivered, or to be checked against the limits. */
struct queue_head {
    struct queue_item *item; /* NULL if there is none. */
    enum { FROM_BACKLOG, FROM_ISOLATED, FROM_FREE_GROUP, FROM_OLDEST_GROUP } from;
};

static enum log_read find_head(struct engine *engine, bool wanted, struct queue_head *head)
{
    if (wanted && engine_has_isolated_due(engine)) {
        head->from = FROM_ISOLATED;
        return redelivery_peek_isolated(engine, &head->item);
    }
    if (wanted && message_groups_have_free(engine->groups) && !backlog_has_urgent(&engine->backlog)) {
        head->from = FROM_FREE_GROUP;
        return message_groups_peek(engine->groups, &head->item);
    }
    struct queue_item *oldest = !wanted && engine->groups ? message_groups_oldest(engine->groups) : NULL;
    if (oldest && limits_check_head(engine, oldest, false)) {
        *head = (struct queue_head){oldest, FROM_OLDEST_GROUP};
        return LOG_READ_FOUND;
    }
    if (oldest)
        limits_note_idle(engine, oldest);
    return backlog_peek(&engine->backlog, &head->item);
}

static struct queue_item take_head(struct engine *engine, struct queue_head head)
{
    switch (head.from) {
    case FROM_ISOLATED:
        return redelivery_take_isolated(engine);
    case FROM_FREE_GROUP:
        return message_groups_take(engine->groups);
    case FROM_OLDEST_GROUP:
        return message_groups_take_oldest(engine->groups);
    default:
        return backlog_take(&engine->backlog, head.item);
    }
}

static enum step_result dead_letter_head(struct engine *engine, struct queue_head head, enum death_reason reason)
{
    if (dead_letterer_is_busy(engine->dead_letterer) || limits_must_wait(engine))
        return STEP_AWAITS_WORK;
    if (!can_check_out(engine))
        return STEP_NONE_DUE;
    engine_dead_letter(engine, take_head(engine, head), reason);
    return STEP_MADE;
}

/* Delivers the head to `taker`, unless it must first wait for its group, a retry or a commit. */
static enum step_result deliver_head(struct engine *engine, struct queue_head head, struct subscription *taker,
                                     bool *given)
{
    enum group_enqueue_result result = engine->groups && head.from == FROM_BACKLOG
                                           ? message_groups_enqueue(engine->groups, head.item)
                                           : GROUP_ENQUEUE_NOT_NEEDED;
    if (result != GROUP_ENQUEUE_NOT_NEEDED)
        return result == GROUP_ENQUEUE_DONE ? STEP_MADE : STEP_NONE_DUE;
    if (head.item->gone) {
        struct queue_item item = take_head(engine, head);
        backlog_settle(&engine->backlog, &item);
    } else if (head.item->has_due_time || (head.item->isolated && head.from != FROM_ISOLATED)) {
        redelivery_recover(engine, take_head(engine, head));
    } else if (may_deliver(engine, head.item, taker->consumer)) {
        deliver(engine, taker, take_head(engine, head));
        *given = true;
    } else {
        return STEP_AWAITS_COMMIT;
    }
    return STEP_MADE;
}

/* Dead-letters the head if a limit requires that. Otherwise delivers it to `taker`, if any, and sets `*given`. */
static enum step_result step(struct engine *engine, struct subscription *taker, bool *given)
{
    /* A later message of a lost one's group must not be taken for the next until an operator knows. */
    if (engine->groups && log_has_loss(engine->appender->replica.log))
        taker = NULL;
    struct queue_head head = {NULL, FROM_BACKLOG};
    enum log_read result = find_head(engine, taker != NULL, &head);
    if (result == LOG_READ_DAMAGED)
        report_damage(engine);
    if (result == LOG_READ_WAIT || result == LOG_READ_DAMAGED)
        return result == LOG_READ_WAIT ? STEP_AWAITS_WORK : STEP_NONE_DUE;
    enum death_reason death_reason =
        head.item && engine->limits.enforced ? limits_check_head(engine, head.item, taker != NULL) : DEATH_NONE;
    if (death_reason)
        return dead_letter_head(engine, head, death_reason);
    engine->limits.has_requeued = false;
    if (head.item && taker)
        return deliver_head(engine, head, taker, given);
    limits_note_idle(engine, head.item);
    return STEP_NONE_DUE;
}

/* Round-robin: the consumer goes behind the others of its priority. */
static void move_to_back(struct engine *engine, struct subscription *taker)
{
    list_remove(&taker->in_eligible);
    dispatch_make_eligible(engine, taker);
}

bool dispatch_at_once(struct engine *engine, struct message *message)
{
    if (engine->backlog.count || engine->groups || engine->retries || engine->limits.enforced || engine->suspensions ||
        !can_check_out(engine))
        return false;
    struct subscription *taker = next_consumer(engine);
    if (!taker || !taker->consumer->options.no_ack)
        return false;
    struct delivery delivery = {.message = message, .id = taker->next_id++, .offset = engine->backlog.next_offset++};
    consumer_deliver(taker->consumer, &delivery);
    if (engine->consumer_count > 1)
        move_to_back(engine, taker);
    return true;
}

static enum step_result serve_consumer(struct engine *engine)
{
    struct subscription *taker = engine_has_work(engine) && can_check_out(engine) ? next_consumer(engine) : NULL;
    /* A damaged head is read again only if there is a consumer to report that to. */
    if (!taker && (!engine->limits.enforced || engine->backlog.fault)) {
        engine->trimming = false;
        return STEP_NONE_DUE;
    }
    bool given = false;
    enum step_result result = step(engine, taker, &given);
    engine->trimming = !taker && result != STEP_NONE_DUE;
    if (given)
        move_to_back(engine, taker);
    return result;
}

/* A consumer that is pushed to has had all there is for it, unless it was passed over for lack of room. */
static void check_drained(struct engine *engine, struct request *request)
{
    struct subscription *subscription = request->consumer->state;
    bool was_eligible = list_linked(&subscription->in_eligible);
    dispatch_make_eligible(engine, subscription);
    if (was_eligible || !list_linked(&subscription->in_eligible))
        queue_continue_drain(request, false);
}

static enum step_result serve_drain(struct engine *engine)
{
    LIST_EACH (request, &engine->drains, struct request, done.link) {
        if (request->consumer->credit > 0 && !consumer_has_room(request->consumer))
            continue;
        if (!consumer_pulls(request->consumer)) {
            check_drained(engine, request);
            return STEP_MADE;
        }
        /* An operator can still move the messages of a paused queue. */
        bool given = false,
             is_paused = engine->queue.identity->is_paused && request->consumer->mode != CONSUMER_INTERNAL;
        enum step_result result =
            can_check_out(engine) && !is_paused ? step(engine, request->consumer->state, &given) : STEP_NONE_DUE;
        if (!given && result != STEP_NONE_DUE)
            return result;
        /* A client that has settled a message expects to get the next of its group. */
        if (!given && message_groups_are_settling(engine->groups, request->awaited))
            return STEP_AWAITS_COMMIT;
        queue_continue_drain(request, given);
        return STEP_MADE;
    }
    return STEP_NONE_DUE;
}

static enum job_status take_step(struct job *job)
{
    struct engine *engine = CONTAINER_OF(job, struct engine, dispatch);
    if (engine->suspensions) {
        /* Requests for the length wait, if that is not yet what it will be. */
        engine->trimming = engine->limits.enforced || engine->bulk_requeue;
        engine->is_behind = false;
        return JOB_WAIT;
    }
    enum step_result result = serve_consumer(engine);
    if (result != STEP_MADE && result != STEP_AWAITS_COMMIT)
        engine->limits.grace_offset = engine->backlog.next_offset;
    if (result == STEP_NONE_DUE)
        result = serve_drain(engine);
    engine->has_dispatched |= result == STEP_MADE;
    engine->is_behind = result == STEP_MADE;
    return result == STEP_MADE ? JOB_AGAIN : JOB_WAIT;
}

static void end_slice(struct job *job)
{
    struct engine *engine = CONTAINER_OF(job, struct engine, dispatch);
    if (engine->is_behind)
        engine->limits.grace_offset = MAX(engine->limits.grace_offset, engine->queue_state->end);
    /* Other consumers may keep the queue from ever getting to the drains. */
    LIST_EACH (request, &engine->drains, struct request, done.link)
        if (request->consumer->credit <= 0)
            queue_continue_drain(request, false);
    if (!engine->trimming)
        list_move_all(&job->loop->soon, &engine->count_requests);
    if (engine->has_dispatched && list_linked(&engine->backlog.user.link))
        cache_touch(engine->backlog.cache, &engine->backlog.user);
    if (engine->has_dispatched)
        engine->used_at = job->loop->wall;
    if (!engine->utilisation.is_starved && list_empty(&engine->eligible))
        utilisation_update(engine);
    engine->has_dispatched = false;
}

void dispatch_catch_up(struct engine *engine)
{
    if (!task_waiting(&engine->dispatch.task))
        return;
    task_cancel(&engine->dispatch.task);
    job_run(&engine->dispatch);
}

void dispatch_schedule(struct engine *engine)
{
    if (engine_has_work(engine) || (engine->groups && engine->limits.enforced) || engine->trimming ||
        !list_empty(&engine->drains))
        job_wake(&engine->dispatch);
}

void dispatch_init(struct engine *engine)
{
    list_init(&engine->subscriptions);
    list_init(&engine->eligible);
    list_init(&engine->drains);
    list_init(&engine->count_requests);
    engine->utilisation = (struct utilisation){engine->queue.host->loop->now, .average = 1, .is_starved = true};
    static const struct job_type type = {take_step, 1, end_slice};
    engine->dispatch = job_of(engine->queue.host->loop, &type);
    engine->mark = (struct mark_plan){
        .proposed = engine->queue_state->delivered_mark,
        .delivered_end = engine->backlog.recovered_mark,
    };
    /* The exact mark of a clean stop must not outlive the next delivery. */
    if (!engine_traits(engine).is_replicated && engine->queue_state->delivered_mark != UINT64_MAX)
        dispatch_propose_mark(engine, UINT64_MAX);
}
