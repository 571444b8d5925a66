/* reactor.h: drives a loop with real clocks and libevent.
 * Threading: loop thread only. */
#pragma once

#include <event2/event.h>

#include "core/base/clock.h"
#include "core/base/histogram.h"
#include "core/base/loop.h"

/* Microseconds per turn for the sockets that are ready, and as many again for postponed work. */
enum { REACTOR_SLICE = 3 * 1000 };

struct reactor {
    struct loop loop;
    struct event_base *base;
    struct event *wakeup;
    struct clock clock;
    bool clock_is_stale;
    uint64_t woke_at;
    struct histogram turns; /* How long each turn kept the loop from polling. */

    struct list postponed; /* Holds struct task. */
    struct task run_postponed;
    uint64_t slice_began_at; /* Zero between slices. */

    /* For the sockets. */
    struct handshake_pool *handshakes; /* NULL until the first TLS handshake. */
    struct io_threads *io_threads;     /* NULL if there are none. The reactor closes them. */
    uint8_t *read_space;
    struct list sockets, sockets_to_trim;
    size_t socket_count;
    struct timer trim_timer;
};

void reactor_open(struct reactor *reactor);
void reactor_close(struct reactor *reactor);
/* Waits for events or timers, handles them, and runs the work that follows. */
void reactor_turn(struct reactor *reactor);
/* Reads the clocks, once a turn. An event callback that does more than defer a task begins with this. */
void reactor_wake(struct reactor *reactor);
/* Whether this turn has lasted for that many slices. Work that can wait is then postponed, so that however many sockets
 * are busy, the timers and the links between nodes are served in time. */
bool reactor_has_used(const struct reactor *reactor, unsigned slices);
/* Runs the task in a later turn, after those that were postponed before it. Does nothing to a task that is waiting. */
void reactor_postpone(struct reactor *reactor, struct task *task);

/* Turns a readable descriptor, or a signal, into a task. */
struct watch {
    struct reactor *reactor;
    struct event *event;
    struct task task;
};

void watch_descriptor(struct watch *watch, struct reactor *reactor, int descriptor, void (*run)(struct task *task));
void watch_signal(struct watch *watch, struct reactor *reactor, int number, void (*run)(struct task *task));
/* Accepts a zeroed watch. */
void watch_stop(struct watch *watch);
/* Like event_new(), but cannot fail. */
struct event *reactor_new_event(struct reactor *reactor, int descriptor, short what, event_callback_fn callback,
                                void *argument);
