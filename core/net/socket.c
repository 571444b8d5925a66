#include "core/net/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "core/net/io_threads.h"
#include "core/net/tls_handshake.h"

enum {
    READ_SIZE = IO_INPUT_MAX, /* The work from one read stays in the CPU cache, and congests no consumer. */
    LARGE_READ_SIZE = 256 * 1024,
    EARLY_SEND_MIN = 16 * 1024,
    SHARED_REMAINDER_MAX = 16 * 1024,
    SMALL_BUFFER = 1024, /* A buffer this small is cheaper to allocate again than to keep. */
    TRIM_DELAY = 1000,   /* Larger buffers that are empty are freed at this interval. */
    LINGER_TIME = 3000,
    SLICES_BEFORE_WRITES_WAIT = 3, /* More than the reads take, so that their answers go out in the same turn. */
};

struct socket {
    struct link link;
    struct reactor *reactor;
    struct transport transport;
    /* Either has the transport while it is not NULL. */
    struct handshake *handshake;
    struct io_socket *offloaded;
    struct io_user io;
    bool urgent; /* See struct tls_context. */
    struct event *readable, *writable;
    struct list in_all, in_trim;

    struct buffer pending; /* Input that the user has not consumed. */
    struct task offer_pending, postponed_read, offloaded_read;
    size_t sent;    /* How much of the output has been written. */
    size_t counted; /* How much of the rest has come back from an I/O thread, and is counted as sent already. */
    struct task flush, drained;
    struct timer linger;
    bool reading, was_congested, input_ended, flush_was_postponed, sends_files, is_destroyed;
};

static struct socket *socket_of(struct link *link)
{
    return CONTAINER_OF(link, struct socket, link);
}

static void release(void *argument)
{
    struct socket *socket = argument;
    if (socket->transport.tls)
        tls_free(socket->transport.tls);
    close(socket->transport.descriptor);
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
    task_cancel(&socket->offloaded_read);
    task_cancel(&socket->flush);
    task_cancel(&socket->drained);
    timer_cancel(&socket->reactor->loop, &socket->linger);
    list_remove(&socket->in_all);
    list_remove(&socket->in_trim);
    buffer_free(&socket->pending);
    buffer_free(&socket->link.output);
    socket->is_destroyed = true;
    if (socket->handshake)
        handshake_cancel(socket->handshake, release, socket);
    else if (socket->offloaded)
        io_socket_recall(socket->offloaded);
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

static void stop_reading(struct socket *socket)
{
    event_del(socket->readable);
    task_cancel(&socket->offer_pending);
    task_cancel(&socket->postponed_read);
    task_cancel(&socket->offloaded_read);
}

/* Only the flush task and the linger timer free a socket, so that it outlives every call to its user. */
static void end_input(struct socket *socket, const char *reason)
{
    if (socket->input_ended)
        return;
    socket->input_ended = true;
    stop_reading(socket);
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
    if (socket->transport.read_awaits_write && socket->reading && !socket->input_ended)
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
    if (socket->offloaded)
        return;
    if (!socket->writable)
        socket->writable =
            reactor_new_event(socket->reactor, socket->transport.descriptor, EV_WRITE, on_writable, socket);
    event_add(socket->writable, NULL);
}

/* ---- I/O threads ---- */

static bool may_offload(const struct socket *socket)
{
    const struct transport *transport = &socket->transport;
    /* Links between nodes stay on the loop, which serves them in every turn. So do sockets that use sendfile(). */
    if (socket->offloaded || socket->urgent || socket->sends_files || !socket->link.user)
        return false;
    /* A thread reads ahead, so each stay there would add to the input that the user is not taking. */
    if (!socket->reading || task_waiting(&socket->offer_pending))
        return false;
    return !transport->input_ended && !transport->output_failed && !transport->read_awaits_write &&
           socket->sent == socket->link.output.size;
}

static void note_use(struct socket *socket)
{
    struct io_threads *threads = socket->reactor->io_threads;
    if (!threads || !io_threads_note_use(threads, &socket->io) || !may_offload(socket))
        return;
    event_del(socket->readable);
    if (socket->writable)
        event_del(socket->writable);
    socket->offloaded = io_socket_open(threads, &socket->io, &socket->transport);
}

static void take_back_output(struct socket *socket, struct bytes unsent)
{
    struct buffer whole = {0};
    buffer_add(&whole, unsent);
    buffer_add(&whole, bytes_skip(buffer_bytes(&socket->link.output), socket->sent));
    buffer_free(&socket->link.output);
    socket->link.output = whole;
    socket->sent = 0;
    socket->counted += unsent.size;
}

static void on_returned(struct io_user *user, const struct transport *transport, struct bytes input,
                        struct bytes unsent)
{
    struct socket *socket = CONTAINER_OF(user, struct socket, io);
    socket->offloaded = NULL;
    if (socket->is_destroyed) {
        release(socket);
        return;
    }
    socket->transport = *transport;
    task_cancel(&socket->offloaded_read);
    if (unsent.size)
        take_back_output(socket, unsent);
    schedule_flush(&socket->link);
    if (input.size)
        buffer_add(&socket->pending, input);
    socket->link.bytes_received += input.size;
    if (socket->reading && !socket->input_ended) {
        event_add(socket->readable, NULL);
        if (input.size)
            loop_defer(&socket->reactor->loop, &socket->offer_pending);
    }
    if (transport->read_awaits_write)
        await_writable(socket);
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

static size_t read_some(struct socket *socket, uint8_t *space, size_t room)
{
    struct transport *transport = &socket->transport;
    if (socket->offloaded)
        return io_socket_read(socket->offloaded, space);
    /* What arrives after the close is dropped, and need not be decrypted. */
    size_t got = (socket->link.user ? transport_read : transport_read_raw)(transport, space, room);
    if (transport->read_awaits_write)
        await_writable(socket);
    if (transport->write_awaits_read)
        schedule_flush(&socket->link);
    if (transport->input_ended && got == 0)
        end_input(socket, transport_end_reason(transport));
    return got;
}

static void read_input(struct socket *socket)
{
    struct reactor *reactor = socket->reactor;
    if (task_waiting(&socket->offer_pending)) {
        if (socket->transport.read_awaits_write)
            await_writable(socket);
        if (socket->offloaded)
            loop_defer(&reactor->loop, &socket->offloaded_read);
        return;
    }
    if (!reactor->read_space)
        reactor->read_space = xmalloc(SHARED_REMAINDER_MAX + READ_SIZE);
    /* A small remainder is put in front of the shared buffer; a large one is extended where it is. */
    struct bytes pending = buffer_bytes(&socket->pending);
    bool shared = pending.size <= SHARED_REMAINDER_MAX;
    size_t room = shared ? READ_SIZE : LARGE_READ_SIZE;
    uint8_t *space = shared ? put_bytes(reactor->read_space, pending) : buffer_reserve(&socket->pending, room);
    size_t got = read_some(socket, space, room);
    if (got == 0)
        return;
    socket->link.bytes_received += got;
    reactor->loop.took_input = true;
    note_use(socket);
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

static void read_or_postpone(struct socket *socket)
{
    if (socket->urgent || !reactor_has_used(socket->reactor, 1)) {
        read_input(socket);
        return;
    }
    event_del(socket->readable);
    reactor_postpone(socket->reactor, &socket->postponed_read);
}

static void on_readable(int descriptor, short what, void *argument)
{
    struct socket *socket = argument;
    reactor_wake(socket->reactor);
    read_or_postpone(socket);
}

static void read_offloaded(struct task *task)
{
    struct socket *socket = CONTAINER_OF(task, struct socket, offloaded_read);
    if (socket->reading && !socket->input_ended)
        read_or_postpone(socket);
}

static void read_postponed(struct task *task)
{
    struct socket *socket = CONTAINER_OF(task, struct socket, postponed_read);
    if (!socket->offloaded)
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
    if (!reading) {
        stop_reading(socket);
        return;
    }
    loop_defer(&socket->reactor->loop, &socket->offer_pending);
    if (socket->offloaded)
        loop_defer(&socket->reactor->loop, &socket->offloaded_read);
    else
        event_add(socket->readable, NULL);
    if (socket->transport.read_awaits_write)
        await_writable(socket);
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
    if (output.size == 0 || socket->transport.output_failed || socket->handshake)
        return;
    size_t size = socket->offloaded ? io_socket_write(socket->offloaded, output)
                                    : transport_write(&socket->transport, output, flags);
    size_t counted = MIN(size, socket->counted);
    socket->sent += size;
    socket->counted -= counted;
    count_sent(&socket->link, size - counted);
    note_use(socket);
}

static void send_early(struct link *link)
{
    struct socket *socket = socket_of(link);
    if (link->output.size - socket->sent >= EARLY_SEND_MIN && !socket->offloaded &&
        !(socket->writable && event_pending(socket->writable, EV_WRITE, NULL)))
        write_some(socket, 0);
}

static size_t send_file(struct link *link, int file, uint64_t position, size_t size)
{
    struct socket *socket = socket_of(link);
    size_t sent = 0;
    socket->sends_files = true;
    if (socket->offloaded) {
        io_socket_recall(socket->offloaded);
        return 0;
    }
    write_some(socket, MSG_MORE);
    if (socket->sent == link->output.size && !socket->transport.output_failed) {
        socket->sent = link->output.size = 0;
        /* A failure may be the file's. The caller sends the rest from memory, and that tells if it is the socket's. */
        ssize_t result = sendfile(socket->transport.descriptor, file, &(off_t){(off_t)position}, size);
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
    if (socket->sent == output->size || socket->transport.output_failed) {
        socket->sent = 0;
        socket->link.flush_due = socket->link.full = false;
        empty_buffer(socket, output);
        return true;
    }
    if (socket->sent > output->size / 2) {
        buffer_consume(output, socket->sent);
        socket->sent = 0;
    }
    if (!socket->transport.write_awaits_read)
        await_writable(socket);
    return false;
}

static void drained(struct task *task)
{
    struct socket *socket = CONTAINER_OF(task, struct socket, drained);
    if (socket->link.user && !socket->transport.output_failed)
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
    /* The close goes on when the socket is back. */
    if (socket->offloaded && !socket->link.user)
        return;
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
    if (!socket->link.user && socket->transport.tls)
        tls_finish(socket->transport.tls);
    if (!socket->link.user && (socket->input_ended || socket->transport.output_failed)) {
        destroy(socket);
    } else if (!socket->link.user) {
        /* Closing with input unread would reset the connection, and the peer could lose our final frames. */
        shutdown(socket->transport.descriptor, SHUT_WR);
    } else if (socket->transport.output_failed) {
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
    if (socket->offloaded)
        io_socket_recall(socket->offloaded);
    set_reading(link, true);
    schedule_flush(link);
    timer_set(&socket->reactor->loop, &socket->linger, LINGER_TIME);
}

static void on_handshake(void *owner, bool established)
{
    struct socket *socket = owner;
    socket->handshake = NULL;
    socket->link.certificate = tls_peer_certificate(socket->transport.tls);
    socket->link.tls_version = tls_version(socket->transport.tls);
    socket->link.tls_cipher = tls_cipher(socket->transport.tls);
    socket->transport.output_failed = !established;
    if (!established)
        end_input(socket, tls_speaks_first(socket->transport.tls) && !socket->urgent
                              ? tls_end_reason(socket->transport.tls)
                              : NULL);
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
        .transport = {descriptor, .tls = tls ? tls_open(tls, descriptor) : NULL},
        .io = {&socket->offloaded_read, &socket->flush, .returned = on_returned},
        .readable = reactor_new_event(reactor, descriptor, EV_READ | EV_PERSIST, on_readable, socket),
        .urgent = tls && tls->urgent,
        .offer_pending.run = offer_pending,
        .postponed_read.run = read_postponed,
        .offloaded_read.run = read_offloaded,
        .flush.run = flush,
        .drained.run = drained,
        .linger.fire = stop_lingering,
        .reading = true,
    };
    socket->link.is_remote = !address_is_loopback(&socket->link.peer);
    if (tls)
        socket->handshake = handshake_start(reactor, socket->transport.tls, socket->urgent, on_handshake, socket);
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
