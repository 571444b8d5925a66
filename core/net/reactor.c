#include "core/net/reactor.h"

#include "core/base/logger.h"
#include "core/base/system_clock.h"
#include "core/net/io_threads.h"
#include "core/net/tls_handshake.h"

enum { LONGEST_SLEEP = 3600 * 1000 };

static struct clock_reading read_clocks(void)
{
    return (struct clock_reading){system_clock_milliseconds(CLOCK_BOOTTIME), system_clock_milliseconds(CLOCK_REALTIME)};
}

void reactor_wake(struct reactor *reactor)
{
    if (!reactor->clock_is_stale)
        return;
    reactor->clock_is_stale = false;
    reactor->woke_at = histogram_clock();
    reactor->loop.now = reactor->woke_at / 1000;
    reactor->loop.wall = clock_advance(&reactor->clock, read_clocks());
}

bool reactor_has_used(const struct reactor *reactor, unsigned slices)
{
    return histogram_clock() - reactor->woke_at >= (uint64_t)slices * REACTOR_SLICE;
}

static void resume_postponed(struct reactor *reactor)
{
    task_cancel(&reactor->run_postponed);
    loop_defer(&reactor->loop, &reactor->run_postponed);
}

/* Runs one postponed task at a time, so that the tasks which it defers count toward the slice too. */
static void run_postponed(struct task *task)
{
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, run_postponed);
    uint64_t now = histogram_clock();
    if (!reactor->slice_began_at)
        reactor->slice_began_at = now;
    if (list_empty(&reactor->postponed) || now - reactor->slice_began_at >= REACTOR_SLICE) {
        reactor->slice_began_at = 0;
        if (!list_empty(&reactor->postponed))
            loop_yield(&reactor->loop, task);
        return;
    }
    struct task *next = LIST_POP(&reactor->postponed, struct task, link);
    next->run(next);
    /* The task may have postponed another, and so put this one off to the next turn. */
    resume_postponed(reactor);
}

void reactor_postpone(struct reactor *reactor, struct task *task)
{
    list_add(&reactor->postponed, &task->link);
    loop_yield(&reactor->loop, &reactor->run_postponed);
}

struct event *reactor_new_event(struct reactor *reactor, int descriptor, short what, event_callback_fn callback,
                                void *argument)
{
    return xcheck(event_new(reactor->base, descriptor, what, callback, argument));
}

static void on_wakeup(int descriptor, short what, void *reactor)
{
    reactor_wake(reactor);
}

/* By default libevent writes to standard error in its own format, without bound. It exits after an error. */
static void log_for_libevent(int severity, const char *text)
{
    if (severity == EVENT_LOG_ERR)
        logger_error("libevent: %s", text);
    else if (severity == EVENT_LOG_WARN)
        logger_limited(LOGGER_WARNING, "libevent: %s", text);
    else
        logger_debug("libevent: %s", text);
}

void reactor_open(struct reactor *reactor)
{
    event_set_log_callback(log_for_libevent);
    *reactor = (struct reactor){.base = event_base_new(), .clock_is_stale = true, .run_postponed.run = run_postponed};
    if (!reactor->base)
        logger_fatal("cannot set up the event loop");
    reactor->wakeup = reactor_new_event(reactor, -1, 0, on_wakeup, reactor);
    list_init(&reactor->postponed);
    list_init(&reactor->sockets);
    list_init(&reactor->sockets_to_trim);
    loop_init(&reactor->loop);
    clock_init(&reactor->clock, read_clocks());
    reactor_wake(reactor);
}

void reactor_close(struct reactor *reactor)
{
    handshake_pool_close(reactor->handshakes);
    io_threads_close(reactor->io_threads);
    loop_free(&reactor->loop);
    free(reactor->read_space);
    event_free(reactor->wakeup);
    event_base_free(reactor->base);
}

void reactor_turn(struct reactor *reactor)
{
    uint64_t idle = MIN(loop_idle_time(&reactor->loop), LONGEST_SLEEP);
    event_add(reactor->wakeup, &(struct timeval){(time_t)(idle / 1000), (suseconds_t)(idle % 1000 * 1000)});
    reactor->clock_is_stale = true;
    reactor->loop.took_input = false;
    if (event_base_loop(reactor->base, EVLOOP_ONCE) < 0)
        logger_fatal("the event loop has failed");
    reactor_wake(reactor);
    /* The sockets get their slice in every turn, however many long jobs have yielded before it. */
    if (task_waiting(&reactor->run_postponed))
        resume_postponed(reactor);
    loop_run(&reactor->loop);
    histogram_add_since(&reactor->turns, reactor->woke_at);
}

static void on_watched(int descriptor, short what, void *argument)
{
    struct watch *watch = argument;
    loop_defer(&watch->reactor->loop, &watch->task);
}

static void start(struct watch *watch, struct reactor *reactor, int source, short what, void (*run)(struct task *task))
{
    *watch = (struct watch){.reactor = reactor, .task.run = run};
    watch->event = reactor_new_event(reactor, source, (short)(what | EV_PERSIST), on_watched, watch);
    if (event_add(watch->event, NULL) < 0)
        logger_fatal("cannot add to the event loop");
}

void watch_descriptor(struct watch *watch, struct reactor *reactor, int descriptor, void (*run)(struct task *task))
{
    start(watch, reactor, descriptor, EV_READ, run);
}

void watch_signal(struct watch *watch, struct reactor *reactor, int number, void (*run)(struct task *task))
{
    start(watch, reactor, number, EV_SIGNAL, run);
}

void watch_stop(struct watch *watch)
{
    if (watch->event)
        event_free(watch->event);
    task_cancel(&watch->task);
    watch->event = NULL;
}
