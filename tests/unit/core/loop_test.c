#include "core/base/loop.h"

#include <criterion/criterion.h>
#include <string.h>

#include "support/seeded.h"

static struct loop loop;

static void set_up(void)
{
    loop_init(&loop);
}

static void tear_down(void)
{
    loop_free(&loop);
}

TestSuite(loop, .init = set_up, .fini = tear_down);

struct step {
    struct task task;
    char name;
    struct step *then;
};

static char trace[16];

static void run_step(struct task *task)
{
    struct step *step = CONTAINER_OF(task, struct step, task);
    trace[strlen(trace)] = step->name;
    if (step->then == step)
        loop_yield(&loop, task);
    else if (step->then)
        loop_defer(&loop, &step->then->task);
}

Test(loop, tasks_run_in_order_and_a_yield_waits_a_turn)
{
    struct task task = {.run = run_step};
    static struct step follower, last, first, yielder, cancelled;
    follower = (struct step){task, 'f', NULL};
    last = (struct step){task, 'z', NULL};
    first = (struct step){task, 'a', &follower};
    yielder = (struct step){task, 'y', &yielder};
    cancelled = (struct step){task, 'c', NULL};
    cr_assert_eq(loop_idle_time(&loop), UINT64_MAX);
    loop_defer_last(&loop, &last.task);
    loop_defer(&loop, &first.task);
    loop_defer(&loop, &cancelled.task);
    loop_defer(&loop, &yielder.task);
    loop_defer(&loop, &first.task);
    task_cancel(&cancelled.task);
    loop_run(&loop);
    cr_assert_str_eq(trace, "ayfz");
    cr_assert(task_waiting(&yielder.task) && loop_idle_time(&loop) == 0);
    loop_run(&loop);
    cr_assert_str_eq(trace, "ayfzy");
}

struct alarm {
    struct timer timer;
    uint64_t expected; /* Zero while it should not fire. */
};

static uint64_t last_due;

static void fire_alarm(struct timer *timer)
{
    struct alarm *alarm = CONTAINER_OF(timer, struct alarm, timer);
    if (!alarm->expected || alarm->expected > loop.now || alarm->expected < last_due)
        cr_assert_fail("a timer fired out of turn");
    last_due = alarm->expected;
    alarm->expected = 0;
}

Test(loop, timers_fire_once_in_order_unless_cancelled)
{
    static struct alarm alarms[100];
    struct seeded random = {1};
    for (int round = 0; round < 30000; round++) {
        struct alarm *alarm = &alarms[seeded_below(&random, LENGTH(alarms))];
        uint64_t delay = seeded_below(&random, 300);
        alarm->timer.fire = fire_alarm;
        alarm->expected = seeded_one_in(&random, 4) ? 0 : loop.now + MAX(delay, 1);
        if (alarm->expected)
            timer_set(&loop, &alarm->timer, delay);
        else
            timer_cancel(&loop, &alarm->timer);
        loop.now += seeded_below(&random, 5);
        loop_run(&loop);

        uint64_t idle = UINT64_MAX;
        for (size_t i = 0; i < LENGTH(alarms); i++) {
            if (alarms[i].expected && alarms[i].expected <= loop.now)
                cr_assert_fail("a timer did not fire");
            if (alarms[i].expected)
                idle = MIN(idle, alarms[i].expected - loop.now);
        }
        if (loop_idle_time(&loop) != idle)
            cr_assert_fail("round %d", round);
    }
}

Test(loop, the_longest_delay_does_not_wrap)
{
    static struct alarm alarm = {.timer.fire = fire_alarm};
    loop.now = 1000;
    timer_set(&loop, &alarm.timer, UINT64_MAX);
    loop_run(&loop);
    cr_assert(timer_is_set(&alarm.timer));
}
