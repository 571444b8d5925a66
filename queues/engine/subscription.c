/* The consumers of a classic or quorum queue: attaching, the single active consumer, settling and detaching. */
#include "core/message/table.h"
#include "queues/engine/engine_internal.h"

/* The prefetch that RabbitMQ assumes for an unlimited consumer when it ranks consumers. */
enum { UNLIMITED_PREFETCH = 2000 };
enum { CANDIDATES_MAX = 4096 };

static bool read_priority(const struct queue *queue, struct bytes arguments, int64_t *priority, struct error *err)
{
    struct field field;
    *priority = 0;
    if (!table_find(arguments, BYTES("x-priority"), &field) || field_to_integer(field, priority))
        return true;
    return error_set(err, ERROR_INVALID, "invalid arg 'x-priority' for %s: expected integer, got %s",
                     queue->identity->label, field_type_name(field.type));
}

static bool check_consumer(const struct engine *engine, const struct consumer *consumer, struct bytes arguments,
                           struct error *err)
{
    const char *label = engine->queue.identity->label;
    struct field field;
    if (table_find(arguments, BYTES("x-stream-offset"), &field))
        return error_set(err, ERROR_INVALID, "invalid arg 'x-stream-offset' for %s of queue type rabbit_%.*s_queue",
                         label, BYTES_ARGS(queue_type_name(engine->queue_state->type)));
    /* Choosing the active consumer looks at every consumer, so their number is bounded. */
    if (engine_has_single_consumer(engine) && engine->consumer_count >= CANDIDATES_MAX)
        return error_set(err, ERROR_INVALID, "%s has a single active consumer, and so at most %d in all", label,
                         CANDIDATES_MAX);
    if (consumer->options.shares_prefetch && !engine_traits(engine).takes_shared_prefetch)
        return error_set(err, ERROR_UNSUPPORTED, "%s does not support global qos", label);
    if (!engine_traits(engine).takes_exclusive_consumer)
        return true;
    if (engine->exclusively_used || (consumer->options.exclusive && engine_has_single_consumer(engine)) ||
        (consumer->options.exclusive && engine->consumer_count > 0))
        return error_set(err, ERROR_DENIED, "%s in exclusive use", label);
    return true;
}

static bool check_get(const struct engine *engine, const struct consumer *consumer, struct error *err)
{
    if (consumer->mode == CONSUMER_INTERNAL || !engine_traits(engine).preempts_active_consumer ||
        !engine_has_single_consumer(engine))
        return true;
    return error_set(err, ERROR_CONFLICT,
                     "cannot obtain access to locked %s. basic.get operations are not supported by quorum queues with "
                     "single active consumer",
                     engine->queue.identity->label);
}

static uint32_t effective_prefetch(const struct subscription *subscription)
{
    return subscription->consumer->options.prefetch ? subscription->consumer->options.prefetch : UNLIMITED_PREFETCH;
}

static bool outranks(const struct engine *engine, const struct subscription *a, const struct subscription *b)
{
    if (a->priority != b->priority)
        return a->priority > b->priority;
    return engine_traits(engine).preempts_active_consumer && b != engine->active &&
           effective_prefetch(a) > effective_prefetch(b);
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

/* In a quorum queue, a consumer of higher priority takes over as soon as the active one has settled all that it
 * holds. */
static void choose_active(struct engine *engine)
{
    struct subscription *active = engine->active;
    if (!engine_has_single_consumer(engine) || (active && !engine_traits(engine).preempts_active_consumer))
        return;
    struct subscription *best = best_consumer(engine);
    if (active)
        list_remove(&active->in_eligible);
    if (!active || active->unacked.count == 0)
        engine->active = best;
    if (active)
        active->consumer->is_single_active = false;
    if (engine->active) {
        engine->active->consumer->is_single_active = true;
        /* The active consumer goes on yielding even if its successor has left. */
        engine->active->yielding = engine->active->unacked.count > 0 && (engine->active->yielding || best != active);
        dispatch_make_eligible(engine, engine->active);
        dispatch_schedule(engine);
    }
}

static void resume(struct consumer *consumer)
{
    struct engine *engine = engine_of(consumer->queue);
    struct subscription *subscription = consumer->state;
    subscription->started = true;
    dispatch_make_eligible(engine, subscription);
    dispatch_schedule(engine);
}

static void drain(struct consumer *consumer, struct request *request)
{
    struct engine *engine = engine_of(consumer->queue);
    request->awaited = engine->groups ? engine->groups->unlock_count : 0;
    list_add(&engine->drains, &request->done.link);
    if (consumer_pulls(consumer))
        job_run(&engine->dispatch);
    else
        job_wake(&engine->dispatch);
}

struct queue_item engine_take_unacked(struct engine *engine, struct id_table *table, struct unacked *unacked)
{
    struct queue_item item = unacked->item;
    engine->unacked_size -= item.size;
    id_table_remove(table, unacked);
    engine->unacked_count--;
    return item;
}

void engine_forget_unacked(struct engine *engine, struct id_table *table)
{
    for (struct unacked *unacked; (unacked = id_table_first(table));) {
        struct queue_item item = engine_take_unacked(engine, table, unacked);
        backlog_release(&engine->backlog, &item);
    }
    id_table_free(table);
}

static struct queue_item take_unacked(struct engine *engine, struct subscription *subscription, struct unacked *unacked)
{
    struct queue_item item = engine_take_unacked(engine, &subscription->unacked, unacked);
    consumer_renew_credit(subscription->consumer, 1);
    if (item.isolated && engine->retries->isolated_holder == subscription)
        engine->retries->isolated_holder = NULL;
    return item;
}

static void apply_outcome(struct engine *engine, struct queue_item item, const struct settlement *settlement)
{
    enum outcome outcome = settlement->outcome;
    if ((settlement->details.is_release || settlement->details.annotations.size) && item.logged &&
        engine_traits(engine).counts_deliveries)
        modify_note(&engine->backlog, &engine->queue, &item, settlement->details);
    if (outcome == OUTCOME_ACK)
        backlog_settle(&engine->backlog, &item);
    else if (outcome == OUTCOME_REJECT)
        engine_dead_letter(engine, item, DEATH_REJECTED);
    else if (outcome == OUTCOME_RELEASE)
        redelivery_put_back(engine, item);
    else
        redelivery_requeue(engine, item, outcome == OUTCOME_FAIL ? REQUEUE_REJECTED : REQUEUE_NACKED);
}

static void note_room(struct engine *engine, struct subscription *subscription)
{
    if (subscription->yielding && subscription->unacked.count == 0)
        choose_active(engine);
    dispatch_make_eligible(engine, subscription);
    dispatch_schedule(engine);
}

void subscription_time_out(struct engine *engine, struct subscription *subscription, uint64_t end_id)
{
    uint32_t held = subscription->unacked.count;
    for (struct unacked *unacked; (unacked = id_table_first(&subscription->unacked)) && id_table_id(unacked) < end_id;)
        redelivery_requeue(engine, take_unacked(engine, subscription, unacked), REQUEUE_LOST);
    if (subscription->unacked.count == held)
        return;
    /* The consumer moves to the back, so that the others get the messages first. */
    list_remove(&subscription->in_eligible);
    note_room(engine, subscription);
}

static void settle(struct consumer *consumer, const struct settlement *settlement)
{
    struct engine *engine = engine_of(consumer->queue);
    struct subscription *subscription = consumer->state;
    if (engine->bulk_requeue && settlement->outcome != OUTCOME_ACK && engine_traits(engine).requeues_in_sequence)
        bulk_requeue_finish(engine);
    /* Requeues that arrive together must not add up to an excess that none of them alone would cause. */
    if (engine->limits.has_requeued && !settlement->follows)
        dispatch_catch_up(engine);
    for (uint64_t i = 0; i < settlement->count; i++) {
        struct unacked *unacked = id_table_find(&subscription->unacked, settlement->first_id + i);
        if (unacked)
            apply_outcome(engine, take_unacked(engine, subscription, unacked), settlement);
    }
    if (settlement->token.tracker) {
        backlog_log_settled(&engine->backlog);
        appender_await_token(engine->appender, settlement->token);
    }
    note_room(engine, subscription);
}

/* Returns whether it was the last consumer. */
static bool stop_consuming(struct engine *engine, struct subscription *subscription)
{
    if (subscription->cancelled)
        return false;
    subscription->cancelled = true;
    list_remove(&subscription->in_eligible);
    engine->exclusively_used = false;
    engine->backlog.has_consumers = --engine->consumer_count > 0;
    if (engine->active == subscription)
        engine->active = NULL;
    choose_active(engine);
    queue_expiry_restart(engine);
    /* The messages that this consumer was about to take now count against the limits. */
    dispatch_schedule(engine);
    return engine->consumer_count == 0;
}

static void cancel(struct consumer *consumer)
{
    struct queue *queue = consumer->queue;
    if (stop_consuming(engine_of(queue), consumer->state) && queue->identity->spec.auto_delete)
        queue->host->discard(queue->host, queue);
}

static void suspend(struct consumer *consumer, bool suspends)
{
    struct engine *engine = engine_of(consumer->queue);
    struct subscription *subscription = consumer->state;
    if (subscription->suspends == suspends)
        return;
    subscription->suspends = suspends;
    if (suspends)
        engine->suspensions++;
    else if (--engine->suspensions == 0)
        dispatch_schedule(engine);
}

static void destroy(struct engine *engine, struct subscription *subscription, bool take_back)
{
    engine->suspensions -= subscription->suspends;
    consumer_renew_credit(subscription->consumer, subscription->unacked.count);
    if (engine->retries && engine->retries->isolated_holder == subscription)
        engine->retries->isolated_holder = NULL;
    if (take_back)
        bulk_requeue_add(engine, subscription);
    else
        engine_forget_unacked(engine, &subscription->unacked);
    if (subscription->consumer->options.grants_credit)
        LIST_EACH (request, &engine->drains, struct request, done.link)
            if (request->consumer == subscription->consumer)
                request_complete(request, engine->queue.host->loop);
    visibility_timeout_close(engine, subscription);
    list_remove(&subscription->in_all);
    free(subscription);
}

static void detach(struct consumer *consumer)
{
    struct engine *engine = engine_of(consumer->queue);
    destroy(engine, consumer->state, true);
    dispatch_schedule(engine);
}

bool subscription_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err)
{
    static const struct attachment_ops ops = {.settle = settle,
                                              .detach = detach,
                                              .resume = resume,
                                              .drain = drain,
                                              .pause_timeout = visibility_timeout_pause,
                                              .cancel = cancel,
                                              .suspend = suspend};
    struct engine *engine = engine_of(queue);
    int64_t priority;
    if (!read_priority(queue, arguments, &priority, err) ||
        !(consumer_pulls(consumer) ? check_get(engine, consumer, err)
                                   : check_consumer(engine, consumer, arguments, err)))
        return false;
    struct subscription *subscription = xmalloc(sizeof *subscription);
    *subscription = (struct subscription){
        .consumer = consumer,
        .priority = priority,
        .cancelled = consumer_pulls(consumer),
        .unacked = ID_TABLE_OF(struct unacked),
    };
    consumer->attachment = &ops;
    consumer->state = subscription;
    list_add(&engine->subscriptions, &subscription->in_all);
    if (!consumer_pulls(consumer)) {
        engine->consumer_count++;
        engine->exclusively_used = consumer->options.exclusive && engine_traits(engine).takes_exclusive_consumer;
        engine->backlog.has_consumers = true;
        choose_active(engine);
    }
    queue_expiry_restart(engine);
    return true;
}

void subscription_drop(struct engine *engine, struct subscription *subscription, const struct error *cause)
{
    struct consumer *consumer = subscription->consumer;
    stop_consuming(engine, subscription);
    consumer->exit = EXIT_EVICTED;
    destroy(engine, subscription, cause != NULL);
    queue_drop_consumer(consumer, cause);
}
