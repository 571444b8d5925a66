/* reactor.h: drives a loop with real clocks and libevent. Threading: loop thread only. */
#pragma once

#include <event2/event.h>

#include "base/clock.h"
#include "base/histogram.h"
#include "base/loop.h"

struct reactor {
    struct loop loop;
    struct event_base *base;
    struct event *alarm;
    struct clock clock;
    bool clock_is_stale;
    uint64_t woke_at;
    struct histogram turns; /* How long each kept the loop from the sockets. */

    /* For the sockets. */
    uint8_t *read_space;
    struct list sockets, warm_sockets;
    size_t socket_count;
    struct timer cooling;
};

void reactor_open(struct reactor *reactor);
void reactor_close(struct reactor *reactor);
/* Waits for events or timers, handles them, and runs the work that follows. */
void reactor_turn(struct reactor *reactor);
/* Reads the clocks, once a turn. An event callback that does more than defer a task begins with this. */
void reactor_wake(struct reactor *reactor);

/* Turns a readable descriptor, or a signal, into a task. */
struct watch {
    struct reactor *reactor;
    struct event *event;
    struct task task;
};

void watch_descriptor(struct watch *watch, struct reactor *reactor, int descriptor, void (*run)(struct task *task));
void watch_signal(struct watch *watch, struct reactor *reactor, int number, void (*run)(struct task *task));
/* Takes a zeroed watch too. */
void watch_stop(struct watch *watch);
/* Like event_new(), but cannot fail. */
struct event *reactor_new_event(struct reactor *reactor, int descriptor, short what, event_callback_fn callback,
                                void *argument);
