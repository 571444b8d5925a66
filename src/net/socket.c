#include "net/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

enum {
    READ_SIZE = 256 * 1024,
    SHARED_REMAINDER_MAX = 16 * 1024,
    SMALL_BUFFER = 1024,  /* Cheaper to allocate again than to keep. */
    COOLING_DELAY = 1000, /* Larger ones are freed when found empty, this often. */
    LINGER_TIME = 3000,
};

struct socket {
    struct link link;
    struct reactor *reactor;
    int descriptor;
    struct event *readable, *writable;
    struct list in_all, in_warm;

    struct buffer kept; /* Input that the user has not taken. */
    struct task offer_kept;
    size_t sent; /* Of the output. */
    struct task flush, drained;
    struct timer linger;
    bool reading, was_congested, input_ended, output_failed;
};

static struct socket *socket_of(struct link *link)
{
    return CONTAINER_OF(link, struct socket, link);
}

static void destroy(struct socket *socket)
{
    event_free(socket->readable);
    if (socket->writable)
        event_free(socket->writable);
    close(socket->descriptor);
    task_cancel(&socket->offer_kept);
    task_cancel(&socket->flush);
    task_cancel(&socket->drained);
    timer_cancel(&socket->reactor->loop, &socket->linger);
    list_remove(&socket->in_all);
    list_remove(&socket->in_warm);
    socket->reactor->socket_count--;
    buffer_free(&socket->kept);
    buffer_free(&socket->link.output);
    free(socket);
}

static void cool(struct timer *timer)
{
    struct reactor *reactor = CONTAINER_OF(timer, struct reactor, cooling);
    for (struct socket *socket; (socket = LIST_POP(&reactor->warm_sockets, struct socket, in_warm));) {
        if (socket->link.output.size == 0)
            buffer_free(&socket->link.output);
        if (socket->kept.size == 0)
            buffer_free(&socket->kept);
    }
}

static void empty_buffer(struct socket *socket, struct buffer *buffer)
{
    struct reactor *reactor = socket->reactor;
    buffer->size = 0;
    if (buffer->capacity <= SMALL_BUFFER) {
        buffer_free(buffer);
        return;
    }
    list_add(&reactor->warm_sockets, &socket->in_warm);
    reactor->cooling.fire = cool;
    if (!timer_is_set(&reactor->cooling))
        timer_set(&reactor->loop, &reactor->cooling, COOLING_DELAY);
}

/* Only the flush task and the linger timer free a socket, so that it outlives every call to its user. */
static void end_input(struct socket *socket, const char *reason)
{
    if (socket->input_ended)
        return;
    socket->input_ended = true;
    event_del(socket->readable);
    task_cancel(&socket->offer_kept);
    if (socket->link.user)
        socket->link.user->ended(socket->link.user, reason);
    else
        loop_defer_last(&socket->reactor->loop, &socket->flush);
}

/* ---- Input ---- */

static size_t offer(struct socket *socket, struct bytes input)
{
    return socket->link.user ? socket->link.user->receive(socket->link.user, input) : input.size;
}

static void offer_kept(struct task *task)
{
    struct socket *socket = CONTAINER_OF(task, struct socket, offer_kept);
    buffer_consume(&socket->kept, offer(socket, buffer_bytes(&socket->kept)));
    if (socket->kept.size == 0)
        empty_buffer(socket, &socket->kept);
}

static void on_readable(int descriptor, short what, void *argument)
{
    (void)what;
    struct socket *socket = argument;
    struct reactor *reactor = socket->reactor;
    reactor_wake(reactor);
    if (task_waiting(&socket->offer_kept))
        return;
    if (!reactor->read_space)
        reactor->read_space = xmalloc(SHARED_REMAINDER_MAX + READ_SIZE);
    /* A small remainder is put in front of the shared buffer; a large one is extended where it is. */
    struct bytes kept = buffer_bytes(&socket->kept);
    bool shared = kept.size <= SHARED_REMAINDER_MAX;
    uint8_t *space = shared ? put_bytes(reactor->read_space, kept) : buffer_reserve(&socket->kept, READ_SIZE);
    ssize_t got = recv(descriptor, space, READ_SIZE, 0);
    if (got <= 0) {
        if (got == 0 || (errno != EAGAIN && errno != EINTR))
            end_input(socket, got == 0 ? "the client closed the TCP connection" : strerror(errno));
    } else if (shared) {
        struct bytes input = {reactor->read_space, kept.size + (size_t)got};
        struct bytes rest = bytes_skip(input, offer(socket, input));
        empty_buffer(socket, &socket->kept);
        if (rest.size)
            buffer_add(&socket->kept, rest);
    } else {
        socket->kept.size += (size_t)got;
        offer_kept(&socket->offer_kept);
    }
}

static void set_reading(struct link *link, bool reading)
{
    struct socket *socket = socket_of(link);
    if (reading == socket->reading || socket->input_ended)
        return;
    socket->reading = reading;
    if (reading) {
        event_add(socket->readable, NULL);
        loop_defer(&socket->reactor->loop, &socket->offer_kept);
    } else {
        event_del(socket->readable);
        task_cancel(&socket->offer_kept);
    }
}

/* ---- Output ---- */

static void schedule_flush(struct link *link)
{
    loop_defer_last(&socket_of(link)->reactor->loop, &socket_of(link)->flush);
}

static void on_writable(int descriptor, short what, void *socket)
{
    (void)descriptor;
    (void)what;
    schedule_flush(&((struct socket *)socket)->link);
}

/* Returns whether the output is gone. Otherwise the link stays due, and is flushed when the socket takes more. */
static bool write_output(struct socket *socket)
{
    struct buffer *output = &socket->link.output;
    if (output->size > socket->sent && !socket->output_failed) {
        ssize_t sent = send(socket->descriptor, output->data + socket->sent, output->size - socket->sent, MSG_NOSIGNAL);
        socket->sent += (size_t)MAX(sent, 0);
        socket->output_failed = sent < 0 && errno != EAGAIN && errno != EINTR;
    }
    if (socket->sent == output->size || socket->output_failed) {
        socket->sent = 0;
        socket->link.flush_due = false;
        empty_buffer(socket, output);
        return true;
    }
    if (socket->sent > output->size / 2) {
        buffer_consume(output, socket->sent);
        socket->sent = 0;
    }
    if (!socket->writable)
        socket->writable = reactor_new_event(socket->reactor, socket->descriptor, EV_WRITE, on_writable, socket);
    event_add(socket->writable, NULL);
    return false;
}

static void drained(struct task *task)
{
    struct socket *socket = CONTAINER_OF(task, struct socket, drained);
    if (socket->link.user && !socket->output_failed)
        socket->link.user->drained(socket->link.user);
}

static void flush(struct task *task)
{
    struct socket *socket = CONTAINER_OF(task, struct socket, flush);
    socket->was_congested |= link_congested(&socket->link);
    if (!write_output(socket))
        return;
    if (!socket->link.user && (socket->input_ended || socket->output_failed)) {
        destroy(socket);
    } else if (!socket->link.user) {
        /* Closing with input unread would reset the connection, and the peer could lose our last words. */
        shutdown(socket->descriptor, SHUT_WR);
    } else if (socket->output_failed) {
        end_input(socket, "the client no longer takes data");
    } else if (socket->was_congested) {
        /* Next turn, so that one fast reader cannot keep the loop to itself. */
        socket->was_congested = false;
        loop_yield(&socket->reactor->loop, &socket->drained);
    }
}

static void stop_lingering(struct timer *timer)
{
    destroy(CONTAINER_OF(timer, struct socket, linger));
}

static void close_link(struct link *link)
{
    struct socket *socket = socket_of(link);
    link->user = NULL;
    set_reading(link, true);
    schedule_flush(link);
    timer_set(&socket->reactor->loop, &socket->linger, LINGER_TIME);
}

struct link *socket_open(struct reactor *reactor, int descriptor)
{
    static const struct link_ops ops = {schedule_flush, set_reading, close_link};
    struct sockaddr_storage peer = {0}, local = {0};
    getpeername(descriptor, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
    getsockname(descriptor, (struct sockaddr *)&local, &(socklen_t){sizeof local});
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));

    struct socket *socket = xmalloc(sizeof *socket);
    *socket = (struct socket){
        .link = {.ops = &ops, .peer = address_of(&peer), .local = address_of(&local)},
        .reactor = reactor,
        .descriptor = descriptor,
        .readable = reactor_new_event(reactor, descriptor, EV_READ | EV_PERSIST, on_readable, socket),
        .offer_kept.run = offer_kept,
        .flush.run = flush,
        .drained.run = drained,
        .linger.fire = stop_lingering,
        .reading = true,
    };
    event_add(socket->readable, NULL);
    list_add(&reactor->sockets, &socket->in_all);
    reactor->socket_count++;
    return &socket->link;
}

void socket_abandon_all(struct reactor *reactor)
{
    LIST_EACH (socket, &reactor->sockets, struct socket, in_all)
        destroy(socket);
    timer_cancel(&reactor->loop, &reactor->cooling);
}
