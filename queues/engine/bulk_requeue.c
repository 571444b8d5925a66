/* Requeues what a consumer held when it left, in slices if that is much. Dispatch is suspended meanwhile, so the
 * messages go out again in the same order as if they had been requeued at once. */
#include "queues/engine/engine_internal.h"

struct left_deliveries {
    struct id_table unacked;
    enum requeue_cause cause;
    bool is_internal;
};

struct bulk_requeue {
    struct engine *engine;
    struct ring consumers; /* Of struct left_deliveries, in the order in which they left. */
    uint64_t count;
    struct job job;
};

static void requeue_first(struct engine *engine, struct left_deliveries *left)
{
    struct queue_item item = engine_take_unacked(engine, &left->unacked, id_table_first(&left->unacked));
    if (left->is_internal)
        redelivery_put_back(engine, item);
    else
        redelivery_requeue(engine, item, left->cause);
}

static void end(struct engine *engine)
{
    task_cancel(&engine->bulk_requeue->job.task);
    ring_free(&engine->bulk_requeue->consumers);
    free(engine->bulk_requeue);
    engine->bulk_requeue = NULL;
    engine->suspensions--;
}

static enum job_status take_step(struct job *job)
{
    struct bulk_requeue *bulk = CONTAINER_OF(job, struct bulk_requeue, job);
    struct engine *engine = bulk->engine;
    struct left_deliveries *left = ring_first(&bulk->consumers);
    bulk->count--;
    requeue_first(engine, left);
    if (left->unacked.count == 0) {
        id_table_free(&left->unacked);
        ring_pop(&bulk->consumers);
    }
    if (bulk->count)
        return JOB_AGAIN;
    end(engine);
    dispatch_schedule(engine);
    return JOB_FREED;
}

static struct bulk_requeue *bulk_requeue_of(struct engine *engine)
{
    static const struct job_type type = {take_step, 1, NULL};
    struct loop *loop = engine->queue.host->loop;
    if (!engine->bulk_requeue) {
        engine->bulk_requeue = xmalloc(sizeof *engine->bulk_requeue);
        *engine->bulk_requeue = (struct bulk_requeue){engine, RING_OF(struct left_deliveries), 0, job_of(loop, &type)};
        engine->suspensions++;
        job_wake(&engine->bulk_requeue->job);
    }
    return engine->bulk_requeue;
}

static bool needs_slices(const struct engine *engine, uint64_t count)
{
    if (engine->bulk_requeue)
        return count > 0;
    /* A queue that refuses publishes at its limit must know its length at once. */
    return count > LOOP_BUDGET && !engine->limits.stopped &&
           !(engine->limits.enforced && engine->limits.overflow != OVERFLOW_DROP_HEAD);
}

void bulk_requeue_add(struct engine *engine, struct subscription *subscription)
{
    const struct consumer *consumer = subscription->consumer;
    struct left_deliveries left = {subscription->unacked,
                                   consumer->exit != EXIT_BY_CLIENT ? REQUEUE_EVICTED : REQUEUE_LOST,
                                   consumer->mode == CONSUMER_INTERNAL};
    subscription->unacked = ID_TABLE_OF(struct unacked);
    if (needs_slices(engine, left.unacked.count)) {
        struct bulk_requeue *bulk = bulk_requeue_of(engine);
        RING_PUSH(&bulk->consumers, struct left_deliveries) = left;
        bulk->count += left.unacked.count;
        return;
    }
    while (left.unacked.count)
        requeue_first(engine, &left);
    id_table_free(&left.unacked);
}

uint64_t bulk_requeue_count(const struct engine *engine)
{
    return engine->bulk_requeue ? engine->bulk_requeue->count : 0;
}

void bulk_requeue_finish(struct engine *engine)
{
    while (engine->bulk_requeue)
        take_step(&engine->bulk_requeue->job);
}

void bulk_requeue_close(struct engine *engine)
{
    if (!engine->bulk_requeue)
        return;
    RING_EACH (left, &engine->bulk_requeue->consumers, struct left_deliveries)
        engine_forget_unacked(engine, &left->unacked);
    end(engine);
}
