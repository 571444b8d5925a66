/* Handles a message that a consumer requeues or loses. The requeue is counted, and the message is delivered again,
 * perhaps after a delay or in isolation, or it is dead-lettered at the delivery limit. */
#include "core/base/heap.h"
#include "core/message/expiration.h"
#include "queues/engine/engine_internal.h"

enum { DEFAULT_RETRY_MIN = 1000 };

/* ---- Waiting and isolated messages ---- */

static struct queue_item take_first(struct retries *retries, struct ring *heap)
{
    struct queue_item item = RING_AT(heap, struct ranked_item, 0).item;
    heap_pop(heap);
    retries->size -= item.size;
    return item;
}

static void await_first(struct retries *retries)
{
    struct loop *loop = retries->engine->queue.host->loop;
    const struct ranked_item *first = ring_first(&retries->waiting);
    if (first)
        timer_set(loop, &retries->timer, first->rank - MIN(first->rank, loop->now));
}

static void wake_due(struct timer *timer)
{
    struct retries *retries = CONTAINER_OF(timer, struct retries, timer);
    struct engine *engine = retries->engine;
    const struct ranked_item *first;
    for (unsigned left = engine->queue.host->loop->slice;
         left > 0 && (first = ring_first(&retries->waiting)) && first->rank <= engine->queue.host->loop->now; left--)
        redelivery_put_back(engine, take_first(retries, &retries->waiting));
    await_first(retries);
    dispatch_schedule(engine);
}

static struct retries *retries_of(struct engine *engine)
{
    if (!engine->retries) {
        engine->retries = xmalloc(sizeof *engine->retries);
        *engine->retries = (struct retries){.engine = engine,
                                            .waiting = RING_OF(struct ranked_item),
                                            .isolated = RING_OF(struct ranked_item),
                                            .timer.fire = wake_due};
    }
    return engine->retries;
}

static void set_aside(struct retries *retries, struct ring *heap, uint64_t rank, struct queue_item item)
{
    backlog_check_out(&retries->engine->backlog, &item);
    heap_push(heap, &(struct ranked_item){rank, item});
    retries->size += item.size;
}

/* An item that no client has seen stays behind those that come back later. A single active consumer without a delivery
 * limit, such as an MQTT session's, gets its messages in order however often it reconnects. */
static bool keeps_place(const struct engine *engine, const struct queue_item *item)
{
    return !(item->redelivered || item->requeue_count) ||
           (engine_has_single_consumer(engine) && engine->limits.delivery_limit == UINT64_MAX);
}

void redelivery_put_back(struct engine *engine, struct queue_item item)
{
    if (item.isolated)
        set_aside(retries_of(engine), &retries_of(engine)->isolated, item.offset, item);
    else if (item.group)
        message_groups_requeue(engine->groups, item);
    else
        backlog_requeue(&engine->backlog, &item, keeps_place(engine, &item));
}

static void put_back_at(struct engine *engine, struct queue_item item, uint64_t due)
{
    const struct loop *loop = engine->queue.host->loop;
    if (due <= loop->wall) {
        redelivery_put_back(engine, item);
        return;
    }
    struct retries *retries = retries_of(engine);
    set_aside(retries, &retries->waiting, loop->now + due - loop->wall, item);
    await_first(retries);
}

enum log_read redelivery_peek_isolated(struct engine *engine, struct queue_item **item)
{
    *item = &RING_AT(&engine->retries->isolated, struct ranked_item, 0).item;
    return backlog_fetch(&engine->backlog, *item, &engine->retries->source, &engine->dispatch.task);
}

struct queue_item redelivery_take_isolated(struct engine *engine)
{
    struct retries *retries = engine->retries;
    if (retries->isolated.count == 1)
        message_source_close(&retries->source);
    return take_first(retries, &retries->isolated);
}

static void settle_taken(struct engine *engine, const struct queue_item *item)
{
    engine->retries->size -= item->size;
    message_source_close(&engine->retries->source);
    backlog_settle(&engine->backlog, item);
}

bool redelivery_remove(struct engine *engine, uint64_t offset)
{
    struct retries *retries = engine->retries;
    struct queue_item item;
    if (!retries ||
        !(ranked_items_take(&retries->waiting, offset, &item) || ranked_items_take(&retries->isolated, offset, &item)))
        return false;
    settle_taken(engine, &item);
    return true;
}

void redelivery_remove_lost(struct engine *engine, struct range lost)
{
    struct retries *retries = engine->retries;
    for (struct queue_item item; retries && (ranked_items_take_lost(&retries->waiting, lost, &item) ||
                                             ranked_items_take_lost(&retries->isolated, lost, &item));)
        settle_taken(engine, &item);
}

static void clear(struct engine *engine, void (*dispose)(struct backlog *backlog, const struct queue_item *item))
{
    struct retries *retries = engine->retries;
    struct ring *heaps[] = {&retries->waiting, &retries->isolated};
    for (size_t heap = 0; heap < LENGTH(heaps); heap++) {
        for (size_t i = 0; i < heaps[heap]->count; i++)
            dispose(&engine->backlog, &RING_AT(heaps[heap], struct ranked_item, i).item);
        ring_free(heaps[heap]);
    }
    retries->size = 0;
    message_source_close(&retries->source);
    timer_cancel(engine->queue.host->loop, &retries->timer);
}

void redelivery_purge(struct engine *engine)
{
    if (engine->retries)
        clear(engine, backlog_settle);
}

void redelivery_close(struct engine *engine)
{
    if (engine->retries)
        clear(engine, backlog_release);
    free(engine->retries);
    engine->retries = NULL;
}

/* ---- Requeueing ---- */

static bool is_delayed(const struct engine *engine, enum requeue_cause cause)
{
    int64_t type = settings_retry_type(engine->queue.identity->settings);
    return type == RETRY_ALL || type == (cause == REQUEUE_NACKED ? RETRY_RETURNED : RETRY_FAILED);
}

/* The delay after the n-th requeue. */
static uint64_t backoff(const struct engine *engine, uint32_t n)
{
    double wait = (double)queue_setting(&engine->queue, SETTING_RETRY_MIN, DEFAULT_RETRY_MIN);
    double longest = (double)queue_setting(&engine->queue, SETTING_RETRY_MAX, TTL_MAX);
    double factor = (double)queue_setting(&engine->queue, SETTING_RETRY_MULTIPLIER, 0) / 1000;
    if (factor == 0)
        wait *= n;
    for (uint32_t exponent = n - 1; factor > 0 && exponent > 0; exponent /= 2) {
        wait *= exponent % 2 ? factor : 1;
        factor *= factor;
    }
    return (uint64_t)MIN(wait, longest);
}

/* The clock was read at the start of the turn, and rounded down. */
static uint64_t due_from_now(const struct engine *engine, const struct queue_item *item)
{
    return engine->queue.host->loop->wall + 1 + backoff(engine, MAX(item->requeue_count, 1));
}

/* A due time that is more than a whole wait away was logged under a wrong clock. It is logged anew, so that the wait
 * begins again only once. */
void redelivery_recover(struct engine *engine, struct queue_item item)
{
    uint64_t due = queue_state_delivery_state(engine->queue_state, item.level, item.offset).due,
             latest = due_from_now(engine, &item);
    item.has_due_time = false;
    if (time_is_in_future(due, latest)) {
        due = latest;
        backlog_log_delivery_state(&engine->backlog, &item, due);
    }
    put_back_at(engine, item, due);
}

static bool counts_requeues(const struct engine *engine)
{
    return engine_traits(engine).counts_deliveries || engine->limits.delivery_limit != UINT64_MAX ||
           settings_retry_type(engine->queue.identity->settings) != RETRY_DISABLED ||
           queue_setting(&engine->queue, SETTING_ISOLATE_FAILURES, false);
}

/* With no delivery limit, a quorum queue requeues at the end, so that a message which is requeued for ever does not
 * hold up the others or pin the log. A message whose body was unloaded keeps its place this time. */
static bool goes_to_end(const struct engine *engine, const struct queue_item *item, enum requeue_cause cause)
{
    return engine_traits(engine).requeues_in_sequence && cause != REQUEUE_LOST &&
           engine->limits.delivery_limit == UINT64_MAX && item->message && !item->group && !engine->backlog.borrowed;
}

/* A message that was lost together with others is not known to be at fault, so that requeue never passes the limit. */
static void count_requeue(const struct engine *engine, struct queue_item *item, enum requeue_cause cause)
{
    bool was_alone = item->isolated;
    item->isolated = cause == REQUEUE_LOST && queue_setting(&engine->queue, SETTING_ISOLATE_FAILURES, false);
    item->requeue_count += item->requeue_count < UINT32_MAX;
    if (item->isolated && !was_alone)
        item->requeue_count = (uint32_t)MIN(item->requeue_count, engine->limits.delivery_limit);
}

/* The copy has the annotations in it, and only the count of releases stays beside the log. */
static void move_to_end(struct engine *engine, const struct queue_item *item)
{
    struct record_notes notes = {.deadline = limits_expiry(engine, item), .requeue_count = item->requeue_count};
    struct modification carried = {1, modify_find(&engine->backlog, item).release_count, BYTES("")};
    struct message *message = modify_apply(&engine->backlog, item);
    uint64_t offset = engine->backlog.next_offset;
    engine_enqueue(engine, message, notes);
    if (carried.release_count)
        queue_state_add_modification(backlog_add_control(&engine->backlog),
                                     queue_state_level_of(engine->queue_state, message, notes), offset, carried);
    message_release(message);
    backlog_settle(&engine->backlog, item);
}

void redelivery_requeue(struct engine *engine, struct queue_item item, enum requeue_cause cause)
{
    item.redelivered = true;
    engine->limits.has_requeued |= engine->limits.enforced && !engine_traits(engine).has_soft_limits;
    /* A node's trouble is not the message's fault, and does not count against its limit. */
    if (!counts_requeues(engine) || cause == REQUEUE_EVICTED || engine->limits.stopped ||
        engine->queue.host->stopping) {
        item.isolated = false;
        redelivery_put_back(engine, item);
        return;
    }
    count_requeue(engine, &item, cause);
    uint64_t due = is_delayed(engine, cause) ? due_from_now(engine, &item) : 0;
    if (item.requeue_count > engine->limits.delivery_limit) {
        engine_dead_letter(engine, item, DEATH_DELIVERY_LIMIT);
    } else if (!due && goes_to_end(engine, &item, cause)) {
        move_to_end(engine, &item);
    } else {
        backlog_log_delivery_state(&engine->backlog, &item, due);
        put_back_at(engine, item, due);
    }
}
