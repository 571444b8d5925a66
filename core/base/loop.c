#include "core/base/loop.h"

void loop_init(struct loop *loop)
{
    *loop = (struct loop){.slice = LOOP_BUDGET, .timers = RING_OF(struct timer *)};
    list_init(&loop->soon);
    list_init(&loop->last);
    list_init(&loop->next_turn);
}

void loop_free(struct loop *loop)
{
    ring_free(&loop->timers);
}

static struct timer *timer_at(const struct loop *loop, size_t index)
{
    return RING_AT(&loop->timers, struct timer *, index);
}

static void put_timer(struct loop *loop, size_t index, struct timer *timer)
{
    RING_AT(&loop->timers, struct timer *, index) = timer;
    timer->slot = (uint32_t)index + 1;
}

/* Moves the hole at `index` up or down the heap until `timer` fits there. */
static void sift(struct loop *loop, size_t index, struct timer *timer)
{
    for (; index > 0 && timer_at(loop, (index - 1) / 2)->due > timer->due; index = (index - 1) / 2)
        put_timer(loop, index, timer_at(loop, (index - 1) / 2));
    for (size_t child; (child = 2 * index + 1) < loop->timers.count; index = child) {
        if (child + 1 < loop->timers.count && timer_at(loop, child + 1)->due < timer_at(loop, child)->due)
            child++;
        if (timer_at(loop, child)->due >= timer->due)
            break;
        put_timer(loop, index, timer_at(loop, child));
    }
    put_timer(loop, index, timer);
}

void timer_set(struct loop *loop, struct timer *timer, uint64_t delay)
{
    timer->due = loop->now + MIN(MAX(delay, 1), UINT64_MAX - loop->now);
    if (!timer_is_set(timer)) {
        ring_push(&loop->timers);
        timer->slot = loop->timers.count;
    }
    sift(loop, timer->slot - 1, timer);
}

void timer_cancel(struct loop *loop, struct timer *timer)
{
    if (!timer_is_set(timer))
        return;
    struct timer *moved = timer_at(loop, --loop->timers.count);
    if (moved != timer)
        sift(loop, timer->slot - 1, moved);
    timer->slot = 0;
}

static struct task *next_task(struct loop *loop)
{
    return LIST_POP(list_empty(&loop->soon) ? &loop->last : &loop->soon, struct task, link);
}

void loop_run(struct loop *loop)
{
    uint32_t resumed = 0;
    for (struct task *task; resumed < LOOP_RESUMED_MAX && (task = LIST_POP(&loop->next_turn, struct task, link));
         resumed++)
        loop_defer(loop, task);
    loop->turn++;
    loop->slice = MAX(LOOP_BUDGET / MAX(resumed, 1U), LOOP_SLICE_MIN);
    while (loop->timers.count && timer_at(loop, 0)->due <= loop->now) {
        struct timer *timer = timer_at(loop, 0);
        timer_cancel(loop, timer);
        timer->fire(timer);
    }
    for (struct task *task; (task = next_task(loop));)
        task->run(task);
}

uint64_t loop_idle_time(const struct loop *loop)
{
    if (!list_empty(&loop->soon) || !list_empty(&loop->last) || !list_empty(&loop->next_turn))
        return 0;
    if (loop->timers.count == 0)
        return UINT64_MAX;
    uint64_t due = timer_at(loop, 0)->due;
    return due > loop->now ? due - loop->now : 0;
}
