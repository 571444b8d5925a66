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

static bool is_paused(const struct visibility_timeout *timeout)
{
    return timeout->subscription->consumer->is_timeout_paused;
}

static uint64_t running_time(const struct visibility_timeout *timeout)
{
    uint64_t now = is_paused(timeout) ? timeout->paused_at : timeout->engine->queue.host->loop->now;
    return now - timeout->paused_for;
}

static void await_first(struct visibility_timeout *timeout)
{
    struct loop *loop = timeout->engine->queue.host->loop;
    const struct timed_delivery *first = ring_first(&timeout->runs);
    if (first && !is_paused(timeout))
        timer_set(loop, &timeout->timer, first->due - MIN(first->due, running_time(timeout)));
    else
        timer_cancel(loop, &timeout->timer);
}

static void expire(struct timer *timer)
{
    struct visibility_timeout *timeout = CONTAINER_OF(timer, struct visibility_timeout, timer);
    uint64_t end_id = RING_AT(&timeout->runs, struct timed_delivery, 0).end_id;
    ring_pop(&timeout->runs);
    await_first(timeout);
    if (timeout->engine->limits.visibility != UINT64_MAX)
        subscription_time_out(timeout->engine, timeout->subscription, end_id);
}

void visibility_timeout_add(struct engine *engine, struct subscription *subscription)
{
    if (subscription->consumer->mode == CONSUMER_INTERNAL)
        return;
    struct visibility_timeout *timeout = subscription->visibility_timeout;
    if (!timeout) {
        timeout = subscription->visibility_timeout = xmalloc(sizeof *timeout);
        *timeout =
            (struct visibility_timeout){engine, subscription, RING_OF(struct timed_delivery), .timer.fire = expire};
        timeout->paused_at = engine->queue.host->loop->now;
    }
    uint64_t limit = engine->limits.visibility, step = limit / STEPS + 1;
    uint64_t due = ((running_time(timeout) + limit) / step + 1) * step;
    /* A timeout that has been shortened holds for the earlier deliveries too. */
    for (const struct timed_delivery *last; (last = ring_last(&timeout->runs)) && last->due >= due;)
        timeout->runs.count--;
    RING_PUSH(&timeout->runs, struct timed_delivery) = (struct timed_delivery){due, subscription->next_id};
    if (timeout->runs.count == 1 && (!timer_is_set(&timeout->timer) || timeout->timer.due != due + timeout->paused_for))
        await_first(timeout);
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
    struct visibility_timeout *timeout = ((struct subscription *)consumer->state)->visibility_timeout;
    if (!timeout)
        return;
    uint64_t now = consumer->queue->host->loop->now;
    if (consumer->is_timeout_paused)
        timeout->paused_at = now;
    else
        timeout->paused_for += now - timeout->paused_at;
    await_first(timeout);
}

void visibility_timeout_close(struct engine *engine, struct subscription *subscription)
{
    struct visibility_timeout *timeout = subscription->visibility_timeout;
    if (!timeout)
        return;
    timer_cancel(engine->queue.host->loop, &timeout->timer);
    ring_free(&timeout->runs);
    free(timeout);
}
