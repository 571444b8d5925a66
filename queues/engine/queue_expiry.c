/* The end of a classic or quorum queue that has gone unused for as long as its `expires` setting says. */
#include "queues/engine/engine_internal.h"

enum { DEAD_LETTER_POLL_TIME = 10 };

struct disuse {
    struct engine *engine;
    struct timer timer;
    struct request last_commit;
};

static void discard(struct engine *engine)
{
    engine->queue.host->discard(engine->queue.host, &engine->queue);
}

static void on_last_commit(struct task *task)
{
    struct disuse *disuse = CONTAINER_OF(task, struct disuse, last_commit.done);
    if (!request_failed(&disuse->last_commit))
        discard(disuse->engine);
}

/* A leader that is cut off sees no use, although its successor may. So it must first show that it can still commit. */
static void expire(struct disuse *disuse)
{
    struct engine *engine = disuse->engine;
    if (!engine_is_quorum(engine)) {
        discard(engine);
        return;
    }
    disuse->last_commit = (struct request){.done.run = on_last_commit};
    dispatch_propose_mark(engine, engine->mark.proposed);
    appender_await_request(engine->appender, &disuse->last_commit);
}

static void on_timer(struct timer *timer)
{
    struct engine *engine = CONTAINER_OF(timer, struct disuse, timer)->engine;
    /* Messages that have expired before their queue are dead-lettered first, however late the timers are. */
    dispatch_run(engine);
    struct disuse *disuse = engine->limits.disuse;
    if (!disuse)
        return;
    if (engine->trimming || (graveyard_tally(engine->graveyard).count && !graveyard_is_stuck(engine->graveyard)))
        timer_set(engine->queue.host->loop, &disuse->timer, DEAD_LETTER_POLL_TIME);
    else
        expire(disuse);
}

void disuse_restart(struct engine *engine)
{
    struct loop *loop = engine->queue.host->loop;
    struct disuse **disuse = &engine->limits.disuse;
    if (*disuse) {
        request_cancel(&(*disuse)->last_commit);
        timer_cancel(loop, &(*disuse)->timer);
        free(*disuse);
        *disuse = NULL;
    }
    int64_t lease = settings_integer(engine->queue.identity->settings, SETTING_EXPIRES, -1);
    if (lease < 0 || engine->consumer_count > 0 || engine->limits.stopped || engine->queue.host->is_outdated)
        return;
    *disuse = xmalloc(sizeof **disuse);
    **disuse = (struct disuse){.engine = engine, .timer.fire = on_timer};
    timer_set(loop, &(*disuse)->timer, (uint64_t)lease);
}
