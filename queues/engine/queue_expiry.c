/* Deletes a classic or quorum queue that has gone unused for as long as its `expires` setting says. */
#include "queues/engine/engine_internal.h"

enum { DEAD_LETTER_POLL_TIME = 10, MIGRATION_POLL_TIME = 1000 };

struct queue_expiry {
    struct engine *engine;
    struct timer timer;
    struct request last_commit;
    bool is_postponed; /* By a migration. The whole period starts again after that. */
};

static void on_last_commit(struct task *task)
{
    struct queue_expiry *queue_expiry = CONTAINER_OF(task, struct queue_expiry, last_commit.done);
    struct queue *queue = &queue_expiry->engine->queue;
    if (!request_failed(&queue_expiry->last_commit))
        queue->host->discard(queue->host, queue);
}

/* A leader that is cut off sees no use, although its successor may. So it must first show that it can still commit. */
static void expire(struct queue_expiry *queue_expiry)
{
    struct engine *engine = queue_expiry->engine;
    if (!engine_traits(engine).is_replicated) {
        engine->queue.host->discard(engine->queue.host, &engine->queue);
        return;
    }
    queue_expiry->last_commit = (struct request){.done.run = on_last_commit};
    dispatch_propose_mark(engine, engine->mark.proposed);
    appender_await_request(engine->appender, &queue_expiry->last_commit);
}

static void on_timer(struct timer *timer)
{
    struct engine *engine = CONTAINER_OF(timer, struct queue_expiry, timer)->engine;
    /* Messages that have expired before their queue are dead-lettered first, however late the timers are. */
    job_run(&engine->dispatch);
    struct queue_expiry *queue_expiry = engine->limits.queue_expiry;
    if (!queue_expiry)
        return;
    struct queue *queue = &engine->queue;
    if (queue->identity->spec.durable && queue->host->is_migrating(queue->host) && queue_count(queue).ready) {
        queue_expiry->is_postponed = true;
        timer_set(queue->host->loop, &queue_expiry->timer, MIGRATION_POLL_TIME);
    } else if (queue_expiry->is_postponed) {
        queue_expiry_restart(engine);
    } else if (engine->trimming ||
               (dead_letterer_totals(engine->dead_letterer).count && !dead_letterer_is_stuck(engine->dead_letterer))) {
        timer_set(queue->host->loop, &queue_expiry->timer, DEAD_LETTER_POLL_TIME);
    } else {
        expire(queue_expiry);
    }
}

void queue_expiry_restart(struct engine *engine)
{
    struct loop *loop = engine->queue.host->loop;
    struct queue_expiry **queue_expiry = &engine->limits.queue_expiry;
    engine->used_at = loop->wall;
    if (*queue_expiry) {
        request_cancel(&(*queue_expiry)->last_commit);
        timer_cancel(loop, &(*queue_expiry)->timer);
        free(*queue_expiry);
        *queue_expiry = NULL;
    }
    int64_t expires = queue_setting(&engine->queue, SETTING_EXPIRES, -1);
    if (expires < 0 || engine->consumer_count > 0 || engine->limits.stopped || engine->queue.host->is_outdated)
        return;
    *queue_expiry = xmalloc(sizeof **queue_expiry);
    **queue_expiry = (struct queue_expiry){.engine = engine, .timer.fire = on_timer};
    timer_set(loop, &(*queue_expiry)->timer, (uint64_t)expires);
}
