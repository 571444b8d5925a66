#include "core/net/tls_handshake.h"

#include "core/base/logger.h"
#include "core/base/thread_pool.h"
#include "core/net/address.h"

enum {
    STEPS_PER_THREAD = 16, /* Enough to keep a thread busy through a long turn of the loop. */
    SILENT_SECONDS_MAX = 120,
};

/* A handshake that has been answered goes before a new one, so that under overload some complete in time. */
enum precedence { PRECEDENCE_URGENT, PRECEDENCE_ANSWERED, PRECEDENCE_NEW, PRECEDENCE_COUNT };

struct handshake_pool {
    struct thread_pool *threads;
    struct watch finished;
    struct list waiting[PRECEDENCE_COUNT];
    size_t room; /* How many more steps may be submitted. */
};

struct handshake {
    struct reactor *reactor;
    struct tls *tls;
    struct address peer;
    bool urgent;
    struct event *ready;
    struct list in_waiting;
    struct thread_job step;
    bool is_submitted;
    enum tls_status status; /* The result of the last step. */
    handshake_callback *ended;
    void (*release)(void *argument); /* NULL unless the handshake is cancelled. */
    void *argument;
};

/* ---- The pool ---- */

static void submit_waiting(struct handshake_pool *pool)
{
    for (struct list *waiting = pool->waiting; waiting < pool->waiting + PRECEDENCE_COUNT; waiting++) {
        for (struct handshake *next; pool->room > 0 && (next = LIST_POP(waiting, struct handshake, in_waiting));) {
            pool->room--;
            next->is_submitted = true;
            thread_pool_submit(pool->threads, &next->step);
        }
    }
}

static void collect(struct task *task)
{
    struct handshake_pool *pool = CONTAINER_OF(task, struct handshake_pool, finished.task);
    thread_pool_collect(pool->threads);
    submit_waiting(pool);
}

/* One processor is left to the loop. */
static size_t thread_count(void)
{
    return MAX(1, MIN(thread_pool_processors() - 1, THREAD_POOL_SIZE_MAX));
}

static struct handshake_pool *open_pool(struct reactor *reactor)
{
    size_t count = thread_count();
    struct handshake_pool *pool = xmalloc(sizeof *pool);
    *pool = (struct handshake_pool){.threads = thread_pool_open(count), .room = count * STEPS_PER_THREAD};
    for (size_t i = 0; i < PRECEDENCE_COUNT; i++)
        list_init(&pool->waiting[i]);
    watch_descriptor(&pool->finished, reactor, thread_pool_descriptor(pool->threads), collect);
    return pool;
}

void handshake_pool_close(struct handshake_pool *pool)
{
    if (!pool)
        return;
    watch_stop(&pool->finished);
    thread_pool_close(pool->threads);
    free(pool);
}

/* ---- One handshake ---- */

static void destroy(struct handshake *handshake)
{
    event_free(handshake->ready);
    list_remove(&handshake->in_waiting);
    if (handshake->release)
        handshake->release(handshake->argument);
    free(handshake);
}

/* `failure` is NULL for success. */
static void end(struct handshake *handshake, const char *failure)
{
    /* Load balancers check a port by connecting and hanging up. */
    if (failure && (tls_has_received(handshake->tls) || tls_has_sent(handshake->tls)))
        logger_limited(LOGGER_WARNING, "TLS handshake with %s failed: %s", address_format(&handshake->peer).text,
                       failure);
    handshake_callback *ended = handshake->ended;
    void *owner = handshake->argument;
    destroy(handshake);
    ended(owner, !failure);
}

static void on_ready(int descriptor, short what, void *argument)
{
    struct handshake *handshake = argument;
    struct handshake_pool *pool = handshake->reactor->handshakes;
    reactor_wake(handshake->reactor);
    if (what == EV_TIMEOUT) {
        end(handshake, "the peer has gone silent");
        return;
    }
    enum precedence precedence = tls_has_sent(handshake->tls) ? PRECEDENCE_ANSWERED : PRECEDENCE_NEW;
    list_add(&pool->waiting[handshake->urgent ? PRECEDENCE_URGENT : precedence], &handshake->in_waiting);
    submit_waiting(pool);
}

static void await_descriptor(struct handshake *handshake)
{
    event_assign(handshake->ready, handshake->reactor->base, event_get_fd(handshake->ready),
                 handshake->status == TLS_WANTS_WRITE ? EV_WRITE : EV_READ, on_ready, handshake);
    event_add(handshake->ready, &(struct timeval){.tv_sec = SILENT_SECONDS_MAX});
}

static void run_step(struct thread_job *job)
{
    struct handshake *handshake = CONTAINER_OF(job, struct handshake, step);
    handshake->status = tls_handshake(handshake->tls);
}

static void after_step(struct thread_job *job)
{
    struct handshake *handshake = CONTAINER_OF(job, struct handshake, step);
    handshake->reactor->handshakes->room++;
    handshake->is_submitted = false;
    if (handshake->release)
        destroy(handshake);
    else if (handshake->status == TLS_READY || handshake->status == TLS_ENDED)
        end(handshake, tls_end_reason(handshake->tls));
    else
        await_descriptor(handshake);
}

struct handshake *handshake_start(struct reactor *reactor, struct tls *tls, bool urgent, handshake_callback *ended,
                                  void *owner)
{
    if (!reactor->handshakes)
        reactor->handshakes = open_pool(reactor);
    struct handshake *handshake = xmalloc(sizeof *handshake);
    *handshake = (struct handshake){
        .reactor = reactor,
        .tls = tls,
        .peer = address_of_peer(tls_descriptor(tls)),
        .urgent = urgent,
        .ready = reactor_new_event(reactor, tls_descriptor(tls), 0, on_ready, handshake),
        .step = {.work = run_step, .done = after_step},
        .status = tls_speaks_first(tls) ? TLS_WANTS_WRITE : TLS_WANTS_READ,
        .ended = ended,
        .argument = owner,
    };
    await_descriptor(handshake);
    return handshake;
}

void handshake_cancel(struct handshake *handshake, void (*release)(void *argument), void *argument)
{
    handshake->release = release;
    handshake->argument = argument;
    if (!handshake->is_submitted)
        destroy(handshake);
}
