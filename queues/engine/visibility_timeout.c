/* The visibility timeout. A consumer's deliveries are timed in runs, so that they cost nothing each. */
#include "queues/engine/engine_internal.h"

/* A timeout is cut into this many steps, and may be overrun by one. */
enum { STEPS = 64 };

struct lease {
    uint64_t due, end_id;
};

struct leases {
    struct engine *engine;
    struct subscription *subscription;
    struct ring runs;
    struct timer timer;
    /* The runs are due by a clock that stands still while the timeout is paused. */
    uint64_t paused_at, paused_for;
};

static bool is_paused(const struct leases *leases)
{
    return leases->subscription->consumer->is_timeout_paused;
}

static uint64_t running_time(const struct leases *leases)
{
    return (is_paused(leases) ? leases->paused_at : leases->engine->queue.host->loop->now) - leases->paused_for;
}

static void await_first(struct leases *leases)
{
    struct loop *loop = leases->engine->queue.host->loop;
    const struct lease *first = ring_first(&leases->runs);
    if (first && !is_paused(leases))
        timer_set(loop, &leases->timer, first->due - MIN(first->due, running_time(leases)));
    else
        timer_cancel(loop, &leases->timer);
}

static void expire(struct timer *timer)
{
    struct leases *leases = CONTAINER_OF(timer, struct leases, timer);
    uint64_t end_id = ((struct lease *)ring_first(&leases->runs))->end_id;
    ring_pop(&leases->runs);
    await_first(leases);
    if (leases->engine->limits.visibility != UINT64_MAX)
        subscription_time_out(leases->engine, leases->subscription, end_id);
}

void leases_add(struct engine *engine, struct subscription *subscription)
{
    if (subscription->consumer->sifts)
        return;
    if (!subscription->leases) {
        subscription->leases = xmalloc(sizeof *subscription->leases);
        *subscription->leases = (struct leases){
            engine, subscription, RING_OF(struct lease), {.fire = expire}, .paused_at = engine->queue.host->loop->now};
    }
    struct leases *leases = subscription->leases;
    uint64_t timeout = engine->limits.visibility, step = timeout / STEPS + 1;
    uint64_t due = ((running_time(leases) + timeout) / step + 1) * step;
    /* A timeout that has been shortened holds for the earlier deliveries too. */
    for (const struct lease *last; (last = ring_last(&leases->runs)) && last->due >= due;)
        leases->runs.count--;
    *(struct lease *)ring_push(&leases->runs) = (struct lease){due, subscription->next_id};
    if (leases->runs.count == 1 && (!timer_is_set(&leases->timer) || leases->timer.due != due + leases->paused_for))
        await_first(leases);
}

void leases_configure(struct engine *engine)
{
    if (engine->limits.visibility == UINT64_MAX)
        return;
    LIST_EACH (subscription, &engine->subscriptions, struct subscription, in_all)
        if (subscription->unacked.count)
            leases_add(engine, subscription);
}

void leases_pause(struct consumer *consumer)
{
    struct leases *leases = ((struct subscription *)consumer->state)->leases;
    if (!leases)
        return;
    uint64_t now = consumer->queue->host->loop->now;
    if (consumer->is_timeout_paused)
        leases->paused_at = now;
    else
        leases->paused_for += now - leases->paused_at;
    await_first(leases);
}

void leases_close(struct engine *engine, struct subscription *subscription)
{
    struct leases *leases = subscription->leases;
    if (!leases)
        return;
    timer_cancel(engine->queue.host->loop, &leases->timer);
    ring_free(&leases->runs);
    free(leases);
}
