/* The visibility timeout. A consumer's deliveries are timed in runs, so that they cost nothing each. */
#include "queues/engine/engine_internal.h"

/* A timeout is cut into this many steps, and may be overrun by one. */
enum { STEPS = 64 };

struct timed_delivery {
    uint64_t due, end_id;
};

struct visibility_timeout {
    struct engine *engine;
    struct subscription *subscription;
    struct ring runs;
    struct timer timer;
    /* The runs are due by a clock that stands still while the timeout is paused. */
    uint64_t paused_at, paused_for;
};

static bool is_paused(const struct visibility_timeout *visibility_timeout)
{
    return visibility_timeout->subscription->consumer->is_timeout_paused;
}

static uint64_t running_time(const struct visibility_timeout *visibility_timeout)
{
    return (is_paused(visibility_timeout) ? visibility_timeout->paused_at
                                          : visibility_timeout->engine->queue.host->loop->now) -
           visibility_timeout->paused_for;
}

static void await_first(struct visibility_timeout *visibility_timeout)
{
    struct loop *loop = visibility_timeout->engine->queue.host->loop;
    const struct timed_delivery *first = ring_first(&visibility_timeout->runs);
    if (first && !is_paused(visibility_timeout))
        timer_set(loop, &visibility_timeout->timer, first->due - MIN(first->due, running_time(visibility_timeout)));
    else
        timer_cancel(loop, &visibility_timeout->timer);
}

static void expire(struct timer *timer)
{
    struct visibility_timeout *visibility_timeout = CONTAINER_OF(timer, struct visibility_timeout, timer);
    uint64_t end_id = RING_AT(&visibility_timeout->runs, struct timed_delivery, 0).end_id;
    ring_pop(&visibility_timeout->runs);
    await_first(visibility_timeout);
    if (visibility_timeout->engine->limits.visibility != UINT64_MAX)
        subscription_time_out(visibility_timeout->engine, visibility_timeout->subscription, end_id);
}

void visibility_timeout_add(struct engine *engine, struct subscription *subscription)
{
    if (subscription->consumer->mode == CONSUMER_INTERNAL)
        return;
    if (!subscription->visibility_timeout) {
        subscription->visibility_timeout = xmalloc(sizeof *subscription->visibility_timeout);
        *subscription->visibility_timeout = (struct visibility_timeout){engine,
                                                                        subscription,
                                                                        RING_OF(struct timed_delivery),
                                                                        {.fire = expire},
                                                                        .paused_at = engine->queue.host->loop->now};
    }
    struct visibility_timeout *visibility_timeout = subscription->visibility_timeout;
    uint64_t timeout = engine->limits.visibility, step = timeout / STEPS + 1;
    uint64_t due = ((running_time(visibility_timeout) + timeout) / step + 1) * step;
    /* A timeout that has been shortened holds for the earlier deliveries too. */
    for (const struct timed_delivery *last; (last = ring_last(&visibility_timeout->runs)) && last->due >= due;)
        visibility_timeout->runs.count--;
    RING_PUSH(&visibility_timeout->runs, struct timed_delivery) = (struct timed_delivery){due, subscription->next_id};
    if (visibility_timeout->runs.count == 1 && (!timer_is_set(&visibility_timeout->timer) ||
                                                visibility_timeout->timer.due != due + visibility_timeout->paused_for))
        await_first(visibility_timeout);
}

void visibility_timeout_configure(struct engine *engine)
{
    if (engine->limits.visibility == UINT64_MAX)
        return;
    LIST_EACH (subscription, &engine->subscriptions, struct subscription, in_all)
        if (subscription->unacked.count)
            visibility_timeout_add(engine, subscription);
}

void visibility_timeout_pause(struct consumer *consumer)
{
    struct visibility_timeout *visibility_timeout = ((struct subscription *)consumer->state)->visibility_timeout;
    if (!visibility_timeout)
        return;
    uint64_t now = consumer->queue->host->loop->now;
    if (consumer->is_timeout_paused)
        visibility_timeout->paused_at = now;
    else
        visibility_timeout->paused_for += now - visibility_timeout->paused_at;
    await_first(visibility_timeout);
}

void visibility_timeout_close(struct engine *engine, struct subscription *subscription)
{
    struct visibility_timeout *visibility_timeout = subscription->visibility_timeout;
    if (!visibility_timeout)
        return;
    timer_cancel(engine->queue.host->loop, &visibility_timeout->timer);
    ring_free(&visibility_timeout->runs);
    free(visibility_timeout);
}
