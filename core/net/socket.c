#include "core/net/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "core/net/tls_handshake.h"

enum {
    READ_SIZE = 128 * 1024, /* The work from one read stays in the CPU cache, and congests no consumer. */
    LARGE_READ_SIZE = 256 * 1024,
    EARLY_SEND_MIN = 16 * 1024,
    SHARED_REMAINDER_MAX = 16 * 1024,
    SMALL_BUFFER = 1024, /* A buffer this small is cheaper to allocate again than to keep. */
    TRIM_DELAY = 1000,   /* Larger buffers that are empty are freed at this interval. */
    LINGER_TIME = 3000,
    SLICES_BEFORE_WRITES_WAIT = 5, /* More than the reads take, so that their answers go out in the same turn. */
};

struct socket {
    struct link link;
    struct reactor *reactor;
    int descriptor;
    struct tls *tls;             /* NULL for plain text. */
    struct handshake *handshake; /* Owns the descriptor and `tls` while it runs. NULL afterwards. */
    bool urgent;                 /* See struct tls_context. */
    struct event *readable, *writable;
    struct list in_all, in_trim;

    struct buffer pending; /* Input that the user has not consumed. */
    struct task offer_pending, postponed_read;
    size_t sent; /* How much of the output has been written. */
    struct task flush, drained;
    struct timer linger;
    bool reading, was_congested, input_ended, output_failed, flush_was_postponed;
    bool read_awaits_write, write_awaits_read; /* TLS has messages of its own, in both directions. */
};

static struct socket *socket_of(struct link *link)
{
    return CONTAINER_OF(link, struct socket, link);
}

static void release(void *argument)
{
    struct socket *socket = argument;
    if (socket->tls)
        tls_free(socket->tls);
    close(socket->descriptor);
    socket->reactor->socket_count--;
    free(socket);
}

static void destroy(struct socket *socket)
{
    event_free(socket->readable);
    if (socket->writable)
        event_free(socket->writable);
    task_cancel(&socket->offer_pending);
    task_cancel(&socket->postponed_read);
    task_cancel(&socket->flush);
    task_cancel(&socket->drained);
    timer_cancel(&socket->reactor->loop, &socket->linger);
    list_remove(&socket->in_all);
    list_remove(&socket->in_trim);
    buffer_free(&socket->pending);
    buffer_free(&socket->link.output);
    if (socket->handshake)
        handshake_cancel(socket->handshake, release, socket);
    else
        release(socket);
}

static void trim_buffers(struct timer *timer)
{
    struct reactor *reactor = CONTAINER_OF(timer, struct reactor, trim_timer);
    for (struct socket *socket; (socket = LIST_POP(&reactor->sockets_to_trim, struct socket, in_trim));) {
        if (socket->link.output.size == 0)
            buffer_free(&socket->link.output);
        if (socket->pending.size == 0)
            buffer_free(&socket->pending);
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
    list_add(&reactor->sockets_to_trim, &socket->in_trim);
    reactor->trim_timer.fire = trim_buffers;
    if (!timer_is_set(&reactor->trim_timer))
        timer_set(&reactor->loop, &reactor->trim_timer, TRIM_DELAY);
}

/* Only the flush task and the linger timer free a socket, so that it outlives every call to its user. */
static void end_input(struct socket *socket, const char *reason)
{
    if (socket->input_ended)
        return;
    socket->input_ended = true;
    event_del(socket->readable);
    task_cancel(&socket->offer_pending);
    task_cancel(&socket->postponed_read);
    if (socket->link.user)
        socket->link.user->ended(socket->link.user, reason);
    else
        loop_defer_last(&socket->reactor->loop, &socket->flush);
}

static void schedule_flush(struct link *link)
{
    loop_defer_last(&socket_of(link)->reactor->loop, &socket_of(link)->flush);
}

static void retry_read(struct socket *socket)
{
    if (socket->read_awaits_write && socket->reading && !socket->input_ended)
        event_active(socket->readable, EV_READ, 0);
}

static void on_writable(int descriptor, short what, void *argument)
{
    struct socket *socket = argument;
    retry_read(socket);
    schedule_flush(&socket->link);
}

static void await_writable(struct socket *socket)
{
    if (!socket->writable)
        socket->writable = reactor_new_event(socket->reactor, socket->descriptor, EV_WRITE, on_writable, socket);
    event_add(socket->writable, NULL);
}

/* ---- Input ---- */

static size_t offer(struct socket *socket, struct bytes input)
{
    return socket->link.user ? socket->link.user->receive(socket->link.user, input) : input.size;
}

static void offer_pending(struct task *task)
{
    struct socket *socket = CONTAINER_OF(task, struct socket, offer_pending);
    buffer_consume(&socket->pending, offer(socket, buffer_bytes(&socket->pending)));
    if (socket->pending.size == 0)
        empty_buffer(socket, &socket->pending);
}

static size_t read_plain(struct socket *socket, uint8_t *space, size_t room)
{
    ssize_t got = recv(socket->descriptor, space, room, 0);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        end_input(socket, got == 0 ? "the client closed the TCP connection" : strerror(errno));
    return (size_t)MAX(got, 0);
}

static size_t read_tls(struct socket *socket, uint8_t *space, size_t room)
{
    size_t got;
    enum tls_status status = tls_read(socket->tls, space, room, &got);
    socket->read_awaits_write = status == TLS_WANTS_WRITE;
    if (socket->read_awaits_write)
        await_writable(socket);
    if (socket->write_awaits_read)
        schedule_flush(&socket->link);
    if (status == TLS_ENDED)
        end_input(socket, tls_end_reason(socket->tls));
    return got;
}

static void read_input(struct socket *socket)
{
    struct reactor *reactor = socket->reactor;
    if (task_waiting(&socket->offer_pending)) {
        if (socket->read_awaits_write)
            await_writable(socket);
        return;
    }
    if (!reactor->read_space)
        reactor->read_space = xmalloc(SHARED_REMAINDER_MAX + READ_SIZE);
    /* A small remainder is put in front of the shared buffer; a large one is extended where it is. */
    struct bytes pending = buffer_bytes(&socket->pending);
    bool shared = pending.size <= SHARED_REMAINDER_MAX;
    size_t room = shared ? READ_SIZE : LARGE_READ_SIZE;
    uint8_t *space = shared ? put_bytes(reactor->read_space, pending) : buffer_reserve(&socket->pending, room);
    /* What arrives after the close is dropped, and need not be decrypted. */
    size_t got = socket->tls && socket->link.user ? read_tls(socket, space, room) : read_plain(socket, space, room);
    if (got == 0)
        return;
    socket->link.bytes_received += got;
    reactor->loop.took_input = true;
    if (shared) {
        struct bytes input = {reactor->read_space, pending.size + got};
        struct bytes rest = bytes_skip(input, offer(socket, input));
        empty_buffer(socket, &socket->pending);
        if (rest.size)
            buffer_add(&socket->pending, rest);
    } else {
        socket->pending.size += got;
        offer_pending(&socket->offer_pending);
    }
}

static void on_readable(int descriptor, short what, void *argument)
{
    struct socket *socket = argument;
    reactor_wake(socket->reactor);
    if (socket->urgent || !reactor_has_used(socket->reactor, 1)) {
        read_input(socket);
        return;
    }
    event_del(socket->readable);
    reactor_postpone(socket->reactor, &socket->postponed_read);
}

static void read_postponed(struct task *task)
{
    struct socket *socket = CONTAINER_OF(task, struct socket, postponed_read);
    event_add(socket->readable, NULL);
    read_input(socket);
}

static void set_reading(struct link *link, bool reading)
{
    struct socket *socket = socket_of(link);
    if (reading == socket->reading || socket->input_ended)
        return;
    socket->reading = reading;
    if (socket->handshake)
        return;
    if (reading) {
        event_add(socket->readable, NULL);
        loop_defer(&socket->reactor->loop, &socket->offer_pending);
        if (socket->read_awaits_write)
            await_writable(socket);
    } else {
        event_del(socket->readable);
        task_cancel(&socket->offer_pending);
        task_cancel(&socket->postponed_read);
    }
}

/* ---- Output ---- */

static void count_sent(struct link *link, size_t size)
{
    link->bytes_sent += size;
    if (link->user && link->user->sent)
        link->user->sent(link->user, size);
}

static void write_some(struct socket *socket, int flags)
{
    struct bytes output = bytes_skip(buffer_bytes(&socket->link.output), socket->sent);
    size_t before = socket->sent;
    if (output.size == 0 || socket->output_failed || socket->handshake)
        return;
    if (socket->tls) {
        enum tls_status status = tls_write(socket->tls, output, &socket->sent);
        socket->write_awaits_read = status == TLS_WANTS_READ;
        socket->output_failed = status == TLS_ENDED;
    } else {
        ssize_t result = send(socket->descriptor, output.data, output.size, MSG_NOSIGNAL | flags);
        socket->output_failed = result < 0 && errno != EAGAIN && errno != EINTR;
        socket->sent += (size_t)MAX(result, 0);
    }
    count_sent(&socket->link, socket->sent - before);
}

static void send_early(struct link *link)
{
    struct socket *socket = socket_of(link);
    if (link->output.size - socket->sent >= EARLY_SEND_MIN &&
        !(socket->writable && event_pending(socket->writable, EV_WRITE, NULL)))
        write_some(socket, 0);
}

static size_t send_file(struct link *link, int file, uint64_t position, size_t size)
{
    struct socket *socket = socket_of(link);
    size_t sent = 0;
    write_some(socket, MSG_MORE);
    if (socket->sent == link->output.size && !socket->output_failed) {
        socket->sent = link->output.size = 0;
        /* A failure may be the file's. The caller sends the rest from memory, and that tells if it is the socket's. */
        ssize_t result = sendfile(socket->descriptor, file, &(off_t){(off_t)position}, size);
        sent = (size_t)MAX(result, 0);
        count_sent(link, sent);
    }
    link->full = sent < size;
    return sent;
}

/* Returns whether the output is gone. Otherwise the link stays due, and is flushed when the socket takes more. */
static bool write_output(struct socket *socket)
{
    struct buffer *output = &socket->link.output;
    write_some(socket, 0);
    if (socket->sent == output->size || socket->output_failed) {
        socket->sent = 0;
        socket->link.flush_due = socket->link.full = false;
        empty_buffer(socket, output);
        return true;
    }
    if (socket->sent > output->size / 2) {
        buffer_consume(output, socket->sent);
        socket->sent = 0;
    }
    if (!socket->write_awaits_read)
        await_writable(socket);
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
    if (socket->handshake) {
        if (!socket->link.user)
            destroy(socket);
        return;
    }
    if (!socket->urgent && !socket->flush_was_postponed &&
        reactor_has_used(socket->reactor, SLICES_BEFORE_WRITES_WAIT)) {
        socket->flush_was_postponed = true;
        reactor_postpone(socket->reactor, task);
        return;
    }
    socket->flush_was_postponed = false;
    socket->was_congested |= link_congested(&socket->link);
    if (!write_output(socket))
        return;
    if (!socket->link.user && socket->tls)
        tls_finish(socket->tls);
    if (!socket->link.user && (socket->input_ended || socket->output_failed)) {
        destroy(socket);
    } else if (!socket->link.user) {
        /* Closing with input unread would reset the connection, and the peer could lose our final frames. */
        shutdown(socket->descriptor, SHUT_WR);
    } else if (socket->output_failed) {
        end_input(socket, "the client no longer takes data");
    } else if (socket->was_congested) {
        /* The user hears in the next turn, so that one fast reader cannot monopolise the loop. */
        socket->was_congested = false;
        if (socket->urgent)
            loop_yield(&socket->reactor->loop, &socket->drained);
        else
            reactor_postpone(socket->reactor, &socket->drained);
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

static void on_handshake(void *owner, bool established)
{
    struct socket *socket = owner;
    socket->handshake = NULL;
    socket->link.certificate = tls_peer_certificate(socket->tls);
    socket->link.tls_version = tls_version(socket->tls);
    socket->link.tls_cipher = tls_cipher(socket->tls);
    socket->output_failed = !established;
    if (!established)
        end_input(socket, tls_speaks_first(socket->tls) && !socket->urgent ? tls_end_reason(socket->tls) : NULL);
    else if (socket->reading)
        event_add(socket->readable, NULL);
    schedule_flush(&socket->link);
}

struct link *socket_open(struct reactor *reactor, int descriptor, const struct tls_context *tls)
{
    static const struct link_ops ops = {schedule_flush, set_reading, close_link, send_file, send_early, NULL};
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));

    struct socket *socket = xmalloc(sizeof *socket);
    *socket = (struct socket){
        .link = {.ops = &ops,
                 .peer = address_of_peer(descriptor),
                 .local = address_of_local(descriptor),
                 .is_tls = tls != NULL},
        .reactor = reactor,
        .descriptor = descriptor,
        .tls = tls ? tls_open(tls, descriptor) : NULL,
        .readable = reactor_new_event(reactor, descriptor, EV_READ | EV_PERSIST, on_readable, socket),
        .urgent = tls && tls->urgent,
        .offer_pending.run = offer_pending,
        .postponed_read.run = read_postponed,
        .flush.run = flush,
        .drained.run = drained,
        .linger.fire = stop_lingering,
        .reading = true,
    };
    socket->link.is_remote = !address_is_loopback(&socket->link.peer);
    if (tls)
        socket->handshake = handshake_start(reactor, socket->tls, socket->urgent, on_handshake, socket);
    else
        event_add(socket->readable, NULL);
    list_add(&reactor->sockets, &socket->in_all);
    reactor->socket_count++;
    return &socket->link;
}

void socket_abandon_all(struct reactor *reactor)
{
    LIST_EACH (socket, &reactor->sockets, struct socket, in_all)
        destroy(socket);
    timer_cancel(&reactor->loop, &reactor->trim_timer);
}
