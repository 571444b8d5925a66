/* loop.h: the time, the timers and the follow-up work of one node. It does no I/O and reads no clock: a driver
 * (core/net/reactor.h, or a test) sets the time and calls loop_run().
 * Ownership: tasks and timers live inside their owners, who cancel them before freeing them.
 * Threading: loop thread only. */
#pragma once

#include "core/base/list.h"
#include "core/base/ring.h"

struct task {
    struct list link;
    void (*run)(struct task *task);
};

struct timer {
    void (*fire)(struct timer *timer);
    uint64_t due;
    uint32_t slot; /* The timer's index in the heap plus one, or zero when it is not set. */
};

/* The most yielded tasks that one turn resumes. They resume in order. */
enum { LOOP_RESUMED_MAX = 128 };
/* What the jobs of one turn may cost together, and the least that each of them gets. See job.h. */
enum { LOOP_BUDGET = 8192, LOOP_SLICE_MIN = 256 };

struct loop {
    uint64_t now;    /* Monotonic milliseconds. */
    uint64_t wall;   /* Milliseconds since 1970, by the broker's clock: see clock.h. */
    bool took_input; /* A socket was read in this turn, so more input may be on its way. */
    uint64_t turn;
    uint32_t slice; /* What each job may cost in this turn. */
    struct list soon, last, next_turn;
    struct ring timers; /* A binary heap of struct timer pointers. */
};

void loop_init(struct loop *loop);
void loop_free(struct loop *loop);
/* Ends a turn: fires the timers that are due, and runs tasks until only those for later turns are left. */
void loop_run(struct loop *loop);
/* Milliseconds until loop_run() has work, or UINT64_MAX. */
uint64_t loop_idle_time(const struct loop *loop);

/* These three do nothing to a task that is already waiting. */
static inline void loop_defer(struct loop *loop, struct task *task)
{
    list_add(&loop->soon, &task->link);
}

/* Runs after the ordinary tasks of this turn. For writes, so that each takes all that the turn produced. */
static inline void loop_defer_last(struct loop *loop, struct task *task)
{
    list_add(&loop->last, &task->link);
}

/* Runs after the sockets have had a turn. */
static inline void loop_yield(struct loop *loop, struct task *task)
{
    list_add(&loop->next_turn, &task->link);
}

static inline bool task_waiting(const struct task *task)
{
    return list_linked(&task->link);
}

static inline void task_cancel(struct task *task)
{
    list_remove(&task->link);
}

/* Sets the timer to fire once, at least a millisecond from now, in place of any earlier setting. */
void timer_set(struct loop *loop, struct timer *timer, uint64_t delay);
void timer_cancel(struct loop *loop, struct timer *timer);

static inline bool timer_is_set(const struct timer *timer)
{
    return timer->slot != 0;
}
