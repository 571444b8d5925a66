#include "core/net/io_threads.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/base/buffer.h"
#include "core/base/logger.h"
#include "core/base/system_clock.h"
#include "core/base/thread_pool.h"

enum {
    OUTPUT_MAX = 256 * 1024, /* For one socket, beside what the thread is writing. */
    PERIOD = 200,            /* Milliseconds, over which the load is measured. */
    BUSY_USES = 16,          /* A socket with fewer in a period would not repay its handing over. */
    IDLE_PERIODS = 5,
};

struct io_socket {
    struct io_thread *thread;
    /* The loop's. */
    struct io_user *user;
    struct list in_all;
    /* The thread's. */
    struct transport transport;
    struct event *readable, *writable; /* NULL until the thread has seen the socket. */
    struct buffer sending;
    size_t sent;
    /* Under the thread's lock. */
    struct list in_requests, in_results;
    struct buffer input, output;
    bool is_input_full, awaits_room, has_room, is_recalled, is_returned;
};

struct io_thread {
    struct io_threads *all;
    struct thread_job job;
    int wake_thread, wake_loop; /* Event descriptors. */
    /* The loop's. */
    struct watch results_watch;
    struct task wake;
    size_t socket_count;
    /* The thread's. */
    struct event_base *base;
    bool has_results, has_stopped;
    uint8_t space[IO_INPUT_MAX];

    pthread_mutex_t lock; /* Guards what follows. It is never held across a system call. */
    struct list requests, results;
    bool is_stopping;
};

struct io_threads {
    struct reactor *reactor;
    size_t count;
    unsigned load;
    struct thread_pool *pool; /* Each of its threads runs one job, until the end. */
    struct io_thread *threads;
    struct list sockets;

    uint32_t period;
    uint64_t period_began_at, used_before; /* Milliseconds of the loop's clock, and of processor time. */
    bool is_loaded;
    struct timer review;
};

/* ---- On a thread ---- */

/* The lock is held. The loop is woken once for all the sockets that were ready together. */
static void report(struct io_socket *socket)
{
    socket->thread->has_results |= list_empty(&socket->thread->results);
    list_add(&socket->thread->results, &socket->in_results);
}

static void hand_back(struct io_socket *socket)
{
    /* TLS may have ended before TCP, and the loop reads only a descriptor that is readable. */
    if (socket->transport.input_ended)
        shutdown(socket->transport.descriptor, SHUT_RD);
    event_free(socket->readable);
    event_free(socket->writable);
    pthread_mutex_lock(&socket->thread->lock);
    socket->is_recalled = socket->is_returned = true;
    list_remove(&socket->in_requests);
    report(socket);
    pthread_mutex_unlock(&socket->thread->lock);
}

static void receive(struct io_socket *socket)
{
    struct io_thread *thread = socket->thread;
    pthread_mutex_lock(&thread->lock);
    size_t room = IO_INPUT_MAX - socket->input.size;
    bool is_full = socket->is_input_full = room < TRANSPORT_ROOM_MIN;
    pthread_mutex_unlock(&thread->lock);
    if (is_full) {
        event_del(socket->readable);
        return;
    }
    size_t got = transport_read(&socket->transport, thread->space, room);
    if (socket->transport.read_awaits_write)
        event_add(socket->writable, NULL);
    if (got == 0)
        return;
    pthread_mutex_lock(&thread->lock);
    buffer_add(&socket->input, (struct bytes){thread->space, got});
    report(socket);
    pthread_mutex_unlock(&thread->lock);
}

/* The lock is held. */
static void take_output(struct io_socket *socket)
{
    if (socket->sent < socket->sending.size || socket->output.size == 0)
        return;
    struct buffer spare = socket->sending;
    socket->sending = socket->output;
    socket->output = spare;
    socket->output.size = socket->sent = 0;
    if (socket->awaits_room)
        report(socket);
    socket->has_room |= socket->awaits_room;
    socket->awaits_room = false;
}

static void transmit(struct io_socket *socket)
{
    struct bytes rest = bytes_skip(buffer_bytes(&socket->sending), socket->sent);
    if (rest.size == 0)
        return;
    socket->sent += transport_write(&socket->transport, rest, 0);
    if (socket->sent < socket->sending.size && !socket->transport.write_awaits_read)
        event_add(socket->writable, NULL);
}

static bool has_ended(const struct io_socket *socket)
{
    return socket->transport.input_ended || socket->transport.output_failed;
}

static void on_ready(int descriptor, short what, void *argument)
{
    struct io_socket *socket = argument;
    if ((what & EV_READ) || socket->transport.read_awaits_write)
        receive(socket);
    if ((what & EV_WRITE) || socket->transport.write_awaits_read) {
        transmit(socket);
        pthread_mutex_lock(&socket->thread->lock);
        bool is_done = socket->sent == socket->sending.size;
        take_output(socket);
        pthread_mutex_unlock(&socket->thread->lock);
        if (is_done)
            transmit(socket);
    }
    if (has_ended(socket))
        hand_back(socket);
}

/* Returns false if there is none. */
static bool serve_request(struct io_thread *thread)
{
    pthread_mutex_lock(&thread->lock);
    struct io_socket *socket = LIST_POP(&thread->requests, struct io_socket, in_requests);
    thread->has_stopped = !socket && thread->is_stopping;
    bool is_recalled = socket && socket->is_recalled, may_read = socket && !socket->is_input_full;
    bool is_blocked = socket && socket->sent < socket->sending.size;
    if (socket)
        take_output(socket);
    pthread_mutex_unlock(&thread->lock);
    if (!socket)
        return false;
    if (!socket->readable) {
        int descriptor = socket->transport.descriptor;
        socket->readable = xcheck(event_new(thread->base, descriptor, EV_READ | EV_PERSIST, on_ready, socket));
        socket->writable = xcheck(event_new(thread->base, descriptor, EV_WRITE, on_ready, socket));
    }
    if (!is_blocked)
        transmit(socket);
    if (is_recalled || has_ended(socket))
        hand_back(socket);
    else if (may_read)
        event_add(socket->readable, NULL);
    return true;
}

static void wake_loop(struct io_thread *thread)
{
    if (thread->has_results)
        eventfd_write(thread->wake_loop, 1);
    thread->has_results = false;
}

/* A bounded number at a time, so that a loop which keeps writing does not keep the thread from reading. */
static void on_requests(int descriptor, short what, void *argument)
{
    enum { REQUESTS_MAX = 1024 };
    eventfd_t count;
    eventfd_read(descriptor, &count);
    for (size_t i = 0; i < REQUESTS_MAX; i++)
        if (!serve_request(argument))
            return;
    eventfd_write(descriptor, 1);
}

static void run_thread(struct thread_job *job)
{
    struct io_thread *thread = CONTAINER_OF(job, struct io_thread, job);
    pthread_setname_np(pthread_self(), "leveret-io");
    struct event *requests =
        xcheck(event_new(thread->base, thread->wake_thread, EV_READ | EV_PERSIST, on_requests, thread));
    event_add(requests, NULL);
    while (!thread->has_stopped) {
        if (event_base_loop(thread->base, EVLOOP_ONCE) < 0)
            logger_fatal("the event loop of an I/O thread has failed");
        wake_loop(thread);
    }
    event_free(requests);
}

/* ---- A socket, on the loop ---- */

/* The lock is held. The thread is woken once, after all the writes of this turn. */
static void request(struct io_socket *socket)
{
    struct io_thread *thread = socket->thread;
    if (socket->is_returned)
        return;
    if (list_empty(&thread->requests))
        loop_defer_last(&thread->all->reactor->loop, &thread->wake);
    list_add(&thread->requests, &socket->in_requests);
}

static void wake_thread(struct task *task)
{
    eventfd_write(CONTAINER_OF(task, struct io_thread, wake)->wake_thread, 1);
}

size_t io_socket_read(struct io_socket *socket, uint8_t *space)
{
    pthread_mutex_lock(&socket->thread->lock);
    size_t size = socket->input.size;
    put_bytes(space, buffer_bytes(&socket->input));
    socket->input.size = 0;
    if (socket->is_input_full)
        request(socket);
    socket->is_input_full = false;
    pthread_mutex_unlock(&socket->thread->lock);
    return size;
}

size_t io_socket_write(struct io_socket *socket, struct bytes output)
{
    pthread_mutex_lock(&socket->thread->lock);
    size_t size = MIN(output.size, OUTPUT_MAX - socket->output.size);
    buffer_add(&socket->output, (struct bytes){output.data, size});
    socket->awaits_room = size < output.size;
    if (size)
        request(socket);
    pthread_mutex_unlock(&socket->thread->lock);
    return size;
}

void io_socket_recall(struct io_socket *socket)
{
    pthread_mutex_lock(&socket->thread->lock);
    socket->is_recalled = true;
    request(socket);
    pthread_mutex_unlock(&socket->thread->lock);
}

static void finish_return(struct io_socket *socket)
{
    buffer_add(&socket->sending, buffer_bytes(&socket->output));
    list_remove(&socket->in_all);
    socket->thread->socket_count--;
    socket->user->uses = 0;
    socket->user->returned(socket->user, &socket->transport, buffer_bytes(&socket->input),
                           bytes_skip(buffer_bytes(&socket->sending), socket->sent));
    buffer_free(&socket->input);
    buffer_free(&socket->output);
    buffer_free(&socket->sending);
    free(socket);
}

static void collect_results(struct task *task)
{
    struct io_thread *thread = CONTAINER_OF(task, struct io_thread, results_watch.task);
    struct loop *loop = &thread->all->reactor->loop;
    struct list returned;
    eventfd_t count;
    list_init(&returned);
    eventfd_read(thread->wake_loop, &count);
    pthread_mutex_lock(&thread->lock);
    for (struct io_socket *socket; (socket = LIST_POP(&thread->results, struct io_socket, in_results));) {
        if (socket->is_returned) {
            list_add(&returned, &socket->in_results);
        } else if (!socket->is_recalled) {
            if (socket->input.size)
                loop_defer(loop, socket->user->readable);
            if (socket->has_room)
                loop_defer_last(loop, socket->user->writable);
            socket->has_room = false;
        }
    }
    pthread_mutex_unlock(&thread->lock);
    for (struct io_socket *socket; (socket = LIST_POP(&returned, struct io_socket, in_results));)
        finish_return(socket);
}

/* ---- The load ---- */

/* The threads' own time counts, so that the relief which they bring does not end their use. */
static void measure_load(struct io_threads *threads)
{
    uint64_t now = threads->reactor->loop.now, elapsed = now - threads->period_began_at;
    if (elapsed < PERIOD)
        return;
    uint64_t used = system_clock_milliseconds(CLOCK_PROCESS_CPUTIME_ID);
    threads->is_loaded = (used - threads->used_before) * 100 >= elapsed * threads->load;
    threads->used_before = used;
    threads->period_began_at = now;
    threads->period++;
}

bool io_threads_note_use(struct io_threads *threads, struct io_user *user)
{
    measure_load(threads);
    user->uses = user->period == threads->period ? user->uses + 1 : 1;
    user->period = threads->period;
    return threads->load == 0 || (threads->is_loaded && user->uses >= BUSY_USES);
}

static void review(struct timer *timer)
{
    struct io_threads *threads = CONTAINER_OF(timer, struct io_threads, review);
    measure_load(threads);
    LIST_EACH (socket, &threads->sockets, struct io_socket, in_all)
        if (!threads->is_loaded || threads->period - socket->user->period >= IDLE_PERIODS)
            io_socket_recall(socket);
    if (!list_empty(&threads->sockets))
        timer_set(&threads->reactor->loop, timer, PERIOD);
}

/* ---- Starting and stopping ---- */

static void on_stopped(struct thread_job *job)
{
    struct io_thread *thread = CONTAINER_OF(job, struct io_thread, job);
    collect_results(&thread->results_watch.task);
    watch_stop(&thread->results_watch);
    task_cancel(&thread->wake);
    event_base_free(thread->base);
    pthread_mutex_destroy(&thread->lock);
    close(thread->wake_thread);
    close(thread->wake_loop);
}

static void init_thread(struct io_thread *thread, struct io_threads *threads)
{
    thread->all = threads;
    thread->job = (struct thread_job){.work = run_thread, .done = on_stopped};
    thread->wake_thread = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    thread->wake_loop = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    thread->base = event_base_new();
    if (thread->wake_thread < 0 || thread->wake_loop < 0 || !thread->base)
        logger_fatal("cannot set up an I/O thread: %s", strerror(errno));
    thread->wake.run = wake_thread;
    pthread_mutex_init(&thread->lock, NULL);
    list_init(&thread->requests);
    list_init(&thread->results);
    watch_descriptor(&thread->results_watch, threads->reactor, thread->wake_loop, collect_results);
}

struct io_threads *io_threads_open(struct reactor *reactor, size_t count, unsigned load)
{
    struct io_threads *threads = xmalloc(sizeof *threads);
    *threads = (struct io_threads){reactor,
                                   count,
                                   load,
                                   thread_pool_open(count),
                                   xcalloc(count, sizeof(struct io_thread)),
                                   .period_began_at = reactor->loop.now,
                                   .is_loaded = load == 0,
                                   .review.fire = review};
    list_init(&threads->sockets);
    for (size_t i = 0; i < count; i++) {
        init_thread(&threads->threads[i], threads);
        thread_pool_submit(threads->pool, &threads->threads[i].job);
    }
    return threads;
}

struct io_socket *io_socket_open(struct io_threads *threads, struct io_user *user, const struct transport *transport)
{
    struct io_thread *thread = threads->threads;
    for (size_t i = 1; i < threads->count; i++)
        if (threads->threads[i].socket_count < thread->socket_count)
            thread = &threads->threads[i];
    struct io_socket *socket = xmalloc(sizeof *socket);
    *socket = (struct io_socket){thread, user, .transport = *transport};
    thread->socket_count++;
    list_add(&threads->sockets, &socket->in_all);
    if (!timer_is_set(&threads->review))
        timer_set(&threads->reactor->loop, &threads->review, PERIOD);
    pthread_mutex_lock(&thread->lock);
    request(socket);
    pthread_mutex_unlock(&thread->lock);
    return socket;
}

size_t io_threads_socket_count(const struct io_threads *threads)
{
    size_t count = 0;
    for (size_t i = 0; threads && i < threads->count; i++)
        count += threads->threads[i].socket_count;
    return count;
}

void io_threads_close(struct io_threads *threads)
{
    if (!threads)
        return;
    LIST_EACH (socket, &threads->sockets, struct io_socket, in_all)
        io_socket_recall(socket);
    for (struct io_thread *thread = threads->threads; thread < threads->threads + threads->count; thread++) {
        pthread_mutex_lock(&thread->lock);
        thread->is_stopping = true;
        pthread_mutex_unlock(&thread->lock);
        wake_thread(&thread->wake);
    }
    thread_pool_close(threads->pool);
    timer_cancel(&threads->reactor->loop, &threads->review);
    free(threads->threads);
    free(threads);
}
