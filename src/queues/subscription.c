/* The consumers of a classic or quorum queue: their coming and going, and their settlements. */
#include "message/table.h"
#include "queues/engine_internal.h"

/* What RabbitMQ takes no prefetch limit for, when it ranks consumers. */
enum { UNLIMITED_APPETITE = 2000 };

static bool read_priority(const struct queue *queue, struct bytes arguments, int64_t *priority, struct error *err)
{
    struct field field;
    *priority = 0;
    if (!table_find(arguments, BYTES("x-priority"), &field) || field_to_integer(field, priority))
        return true;
    return error_set(err, REPLY_PRECONDITION_FAILED, "invalid arg 'x-priority' for %s: expected integer, got %s",
                     queue->identity->label, field_type_name(field.type));
}

static bool check_consumer(const struct engine *engine, const struct consumer *consumer, struct bytes arguments,
                           struct error *err)
{
    const char *label = engine->queue.identity->label;
    struct field field;
    if (table_find(arguments, BYTES("x-stream-offset"), &field))
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "invalid arg 'x-stream-offset' for %s of queue type rabbit_%.*s_queue", label,
                         BYTES_ARGS(queue_type_name(engine->ledger.type)));
    if (engine_is_quorum(engine))
        return !consumer->shares_prefetch ||
               error_set(err, REPLY_NOT_IMPLEMENTED, "%s does not support global qos", label);
    if (engine->exclusively_used || (consumer->exclusive && engine_has_single_consumer(engine)) ||
        (consumer->exclusive && engine->consumer_count > 0))
        return error_set(err, REPLY_ACCESS_REFUSED, "%s in exclusive use", label);
    return true;
}

static bool check_get(const struct engine *engine, struct error *err)
{
    if (!engine_is_quorum(engine) || !engine_has_single_consumer(engine))
        return true;
    return error_set(err, REPLY_RESOURCE_LOCKED,
                     "cannot obtain access to locked %s. basic.get operations are not supported by quorum queues with "
                     "single active consumer",
                     engine->queue.identity->label);
}

static uint32_t appetite_of(const struct subscription *subscription)
{
    return subscription->consumer->prefetch ? subscription->consumer->prefetch : UNLIMITED_APPETITE;
}

static bool outranks(const struct engine *engine, const struct subscription *a, const struct subscription *b)
{
    if (a->priority != b->priority)
        return a->priority > b->priority;
    return engine_is_quorum(engine) && b != engine->active && appetite_of(a) > appetite_of(b);
}

/* The single active consumer is the first to come, among those of the highest priority. Of those that wait, a quorum
 * queue prefers the larger prefetch. */
static struct subscription *best_consumer(struct engine *engine)
{
    struct subscription *best = engine->active;
    LIST_EACH (subscription, &engine->subscriptions, struct subscription, in_all)
        if (!subscription->cancelled && (!best || outranks(engine, subscription, best)))
            best = subscription;
    return best;
}

/* In a quorum queue, one of a higher priority takes over as soon as the active one has settled all that it holds. */
static void choose_active(struct engine *engine)
{
    struct subscription *active = engine->active;
    if (!engine_has_single_consumer(engine) || (active && !engine_is_quorum(engine)))
        return;
    struct subscription *best = best_consumer(engine);
    if (active)
        list_remove(&active->in_turn);
    if (!active || active->unacked.count == 0)
        engine->active = best;
    if (active)
        active->consumer->is_single_active = false;
    if (engine->active) {
        engine->active->consumer->is_single_active = true;
        /* It goes on yielding even if the one that it yields to has left. */
        engine->active->yielding = engine->active->unacked.count > 0 && (engine->active->yielding || best != active);
        dispatch_offer_turn(engine, engine->active);
        dispatch_schedule(engine);
    }
}

bool subscription_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err)
{
    struct engine *engine = engine_of(queue);
    int64_t priority;
    if (!read_priority(queue, arguments, &priority, err) ||
        !(consumer->polls ? check_get(engine, err) : check_consumer(engine, consumer, arguments, err)))
        return false;
    struct subscription *subscription = xmalloc(sizeof *subscription);
    *subscription = (struct subscription){
        .consumer = consumer,
        .priority = priority,
        .cancelled = consumer->polls,
        .unacked = ROSTER_OF(struct unacked),
    };
    consumer->state = subscription;
    list_add(&engine->subscriptions, &subscription->in_all);
    if (!consumer->polls) {
        engine->consumer_count++;
        engine->exclusively_used = consumer->exclusive && !engine_is_quorum(engine);
        engine->backlog.wanted = true;
        choose_active(engine);
    }
    limits_note_use(engine);
    return true;
}

void subscription_resume(struct consumer *consumer)
{
    struct engine *engine = engine_of(consumer->queue);
    struct subscription *subscription = consumer->state;
    subscription->started = true;
    dispatch_offer_turn(engine, subscription);
    dispatch_schedule(engine);
}

void subscription_get(struct consumer *consumer, struct request *request)
{
    struct engine *engine = engine_of(consumer->queue);
    request->consumer = consumer;
    list_add(&engine->gets, &request->done.link);
    dispatch_run(engine);
}

/* With no delivery limit, a quorum queue puts what its consumer hands back at the end, so that a message which comes
 * back for ever does not hold up the others or pin the log. One whose body was let go keeps its place this time. */
static bool goes_to_end(const struct engine *engine, const struct item *item, bool asked)
{
    return asked && engine->limits.returns == UINT64_MAX && item->message;
}

static void requeue(struct engine *engine, struct item *item, bool asked)
{
    item->redelivered = true;
    /* A stop of this node is no more the message's fault than a crash is, and does not count against its limit. */
    if (!engine_is_quorum(engine) || engine->limits.stopped) {
        backlog_return(&engine->backlog, item);
        engine->limits.refilled = engine->limits.guarded;
        return;
    }
    item->returns += item->returns < UINT32_MAX;
    if (item->returns > engine->limits.returns) {
        engine_bury(engine, *item, DEATH_DELIVERY_LIMIT);
    } else if (goes_to_end(engine, item, asked)) {
        engine_enqueue(engine, item->message,
                       (struct record_notes){.deadline = item->deadline, .returns = item->returns});
        backlog_settle(&engine->backlog, item);
    } else {
        backlog_log_fate(&engine->backlog, item);
        backlog_return(&engine->backlog, item);
    }
}

static struct item take_unacked(struct engine *engine, struct subscription *subscription, struct unacked *unacked)
{
    struct item item = unacked->item;
    roster_remove(&subscription->unacked, unacked);
    engine->unacked_count--;
    return item;
}

void subscription_settle(struct consumer *consumer, const struct settlement *settlement)
{
    struct engine *engine = engine_of(consumer->queue);
    struct subscription *subscription = consumer->state;
    /* Requeues that arrive together must not add up to an excess that none of them alone would cause. */
    if (engine->limits.refilled && !settlement->follows)
        dispatch_catch_up(engine);
    for (uint64_t i = 0; i < settlement->count; i++) {
        struct unacked *unacked = roster_find(&subscription->unacked, settlement->first_id + i);
        if (!unacked)
            continue;
        struct item item = take_unacked(engine, subscription, unacked);
        if (settlement->outcome == OUTCOME_REQUEUE)
            requeue(engine, &item, true);
        else if (settlement->outcome == OUTCOME_RELEASE)
            backlog_return(&engine->backlog, &item);
        else if (settlement->outcome == OUTCOME_REJECT)
            engine_bury(engine, item, DEATH_REJECTED);
        else
            backlog_settle(&engine->backlog, &item);
    }
    if (subscription->yielding && subscription->unacked.count == 0)
        choose_active(engine);
    if (settlement->receipt.publisher) {
        backlog_log_settled(&engine->backlog);
        appender_await_receipt(&engine->appender, settlement->receipt);
    }
    dispatch_offer_turn(engine, subscription);
    dispatch_schedule(engine);
}

/* Returns whether it was the last consumer. */
static bool stop_consuming(struct engine *engine, struct subscription *subscription)
{
    if (subscription->cancelled)
        return false;
    subscription->cancelled = true;
    list_remove(&subscription->in_turn);
    engine->exclusively_used = false;
    engine->backlog.wanted = --engine->consumer_count > 0;
    if (engine->active == subscription)
        engine->active = NULL;
    choose_active(engine);
    limits_note_use(engine);
    /* What it was about to take now counts against the limits. */
    dispatch_schedule(engine);
    return engine->consumer_count == 0;
}

void subscription_cancel(struct consumer *consumer)
{
    struct queue *queue = consumer->queue;
    if (stop_consuming(engine_of(queue), consumer->state) && queue->identity->spec.auto_delete)
        queue->host->discard(queue->host, queue);
}

static void destroy(struct engine *engine, struct subscription *subscription, bool take_back)
{
    for (struct unacked *unacked; (unacked = roster_first(&subscription->unacked));) {
        struct item item = take_unacked(engine, subscription, unacked);
        if (take_back)
            requeue(engine, &item, false);
        else
            backlog_forget(&engine->backlog, &item);
    }
    roster_free(&subscription->unacked);
    list_remove(&subscription->in_all);
    free(subscription);
}

void subscription_detach(struct consumer *consumer)
{
    struct engine *engine = engine_of(consumer->queue);
    destroy(engine, consumer->state, true);
    dispatch_schedule(engine);
}

void subscription_drop(struct engine *engine, struct subscription *subscription, const struct error *cause)
{
    struct consumer *consumer = subscription->consumer;
    stop_consuming(engine, subscription);
    destroy(engine, subscription, cause != NULL);
    queue_drop_consumer(consumer, cause);
}
