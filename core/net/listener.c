#include "core/net/listener.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/base/logger.h"
#include "core/net/proxy_header.h"
#include "core/net/socket.h"

enum {
    RESERVED_DESCRIPTORS = 80, /* The store's threads, the listeners, and the loop itself. */
    RETRY_DELAY = 100,
    PROXY_HEADER_TIMEOUT = 5000,
};

struct listener {
    struct reactor *reactor;
    int descriptor;
    struct listener_options options;
    struct list proxied;
    size_t socket_limit;
    struct watch watch;
    struct timer retry;
    listener_callback *accepted;
    void *context;
};

/* A connection whose PROXY header has yet to arrive. That precedes even the TLS handshake. */
struct proxied_connection {
    struct listener *listener;
    struct list in_listener;
    int descriptor;
    struct watch watch;
    struct timer timeout;
    struct proxy_header header;
};

static void set_option(int descriptor, int level, int name, int64_t value)
{
    if (value)
        setsockopt(descriptor, level, name, &(int){(int)value}, sizeof(int));
}

static struct link *open_link(const struct listener *listener, int descriptor)
{
    const struct socket_options *options = &listener->options.socket;
    struct link *link = socket_open(listener->reactor, descriptor, listener->options.tls);
    set_option(descriptor, SOL_SOCKET, SO_KEEPALIVE, options->keeps_alive);
    set_option(descriptor, SOL_SOCKET, SO_DONTROUTE, options->avoids_routing);
    set_option(descriptor, IPPROTO_IP, IP_TOS, options->type_of_service);
    set_option(descriptor, SOL_SOCKET, SO_PRIORITY, options->priority);
    set_option(descriptor, IPPROTO_TCP, TCP_USER_TIMEOUT, options->send_timeout);
    if (options->delays)
        setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){0}, sizeof(int));
    if (options->resets_on_close)
        setsockopt(descriptor, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    return link;
}

/* ---- The PROXY protocol ---- */

static void free_proxied(struct proxied_connection *connection)
{
    struct reactor *reactor = connection->listener->reactor;
    watch_stop(&connection->watch);
    timer_cancel(&reactor->loop, &connection->timeout);
    list_remove(&connection->in_listener);
    reactor->socket_count--;
    free(connection);
}

/* A NULL fault is not logged. */
static void refuse_proxied(struct proxied_connection *connection, const char *fault)
{
    int descriptor = connection->descriptor;
    struct address peer = address_of_peer(descriptor);
    if (fault)
        logger_limited(LOGGER_WARNING, "closing the connection from %s: its PROXY protocol header %s",
                       address_format(&peer).text, fault);
    free_proxied(connection);
    close(descriptor);
}

static void admit_proxied(struct proxied_connection *connection)
{
    const struct listener *listener = connection->listener;
    const struct proxy_header *header = &connection->header;
    struct link *link = open_link(listener, connection->descriptor);
    if (header->names_client) {
        link->peer = header->source;
        link->local = header->destination;
    }
    /* Anyone can write a header, and a balancer on this machine makes every client seem local. So both must agree. */
    if (header->status == PROXY_COMPLETE)
        link->is_remote |= !header->names_client || !address_is_loopback(&header->source);
    free_proxied(connection);
    listener->accepted(listener->context, link);
}

static void read_proxy_header(struct task *task)
{
    struct proxied_connection *connection = CONTAINER_OF(task, struct proxied_connection, watch.task);
    struct proxy_header *header = &connection->header;
    uint8_t space[4 * KIB];
    ssize_t got = recv(connection->descriptor, space, sizeof space, MSG_PEEK);
    if (got <= 0) {
        if (got == 0 || errno != EAGAIN)
            refuse_proxied(connection, NULL);
        return;
    }
    recv(connection->descriptor, space, proxy_header_take(header, (struct bytes){space, (size_t)got}), 0);
    if (header->status == PROXY_MALFORMED)
        refuse_proxied(connection, "is malformed");
    else if (header->status == PROXY_ABSENT && connection->listener->options.proxy_protocol == PROXY_PROTOCOL_REQUIRED)
        refuse_proxied(connection, "is missing");
    else if (header->status != PROXY_INCOMPLETE)
        admit_proxied(connection);
}

static void on_header_timeout(struct timer *timer)
{
    refuse_proxied(CONTAINER_OF(timer, struct proxied_connection, timeout), "has not arrived in time");
}

static void await_proxy_header(struct listener *listener, int descriptor)
{
    struct proxied_connection *connection = xmalloc(sizeof *connection);
    *connection =
        (struct proxied_connection){.listener = listener, .descriptor = descriptor, .timeout.fire = on_header_timeout};
    list_add(&listener->proxied, &connection->in_listener);
    listener->reactor->socket_count++;
    watch_descriptor(&connection->watch, listener->reactor, descriptor, read_proxy_header);
    timer_set(&listener->reactor->loop, &connection->timeout, PROXY_HEADER_TIMEOUT);
}

/* ---- Accepting ---- */

static void pause_accepting(struct listener *listener, const char *reason)
{
    logger_limited(LOGGER_WARNING, "new connections are kept waiting: %s", reason);
    watch_stop(&listener->watch);
    timer_set(&listener->reactor->loop, &listener->retry, RETRY_DELAY);
}

static void accept_some(struct task *task)
{
    struct listener *listener = CONTAINER_OF(task, struct listener, watch.task);
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        if (listener->reactor->socket_count >= listener->socket_limit) {
            pause_accepting(listener, "the limit on open files has been reached");
            return;
        }
        int descriptor = accept4(listener->descriptor, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (descriptor < 0) {
            if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
                pause_accepting(listener, strerror(errno));
            return;
        }
        if (listener->options.proxy_protocol)
            await_proxy_header(listener, descriptor);
        else
            listener->accepted(listener->context, open_link(listener, descriptor));
    }
}

static void start_accepting(struct timer *timer)
{
    struct listener *listener = CONTAINER_OF(timer, struct listener, retry);
    watch_descriptor(&listener->watch, listener->reactor, listener->descriptor, accept_some);
}

/* Returns a negative errno on failure. */
static int listen_on(const struct address *address)
{
    int descriptor = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return -errno;
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address->any.sa_family == AF_INET6)
        setsockopt(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(descriptor, &address->any, address_size(address)) == 0 && listen(descriptor, SOMAXCONN) == 0)
        return descriptor;
    int result = -errno;
    close(descriptor);
    return result;
}

size_t listener_socket_limit(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_cur - MIN(RESERVED_DESCRIPTORS, files.rlim_cur / 2);
}

int listener_bind(struct address address, struct error *err)
{
    int descriptor = listen_on(&address);
    if (descriptor == -EAFNOSUPPORT && IN6_IS_ADDR_UNSPECIFIED(&address.v6.sin6_addr)) {
        address = (struct address){.v4 = {.sin_family = AF_INET, .sin_port = address.v6.sin6_port}};
        descriptor = listen_on(&address);
    }
    if (descriptor < 0)
        error_format(err, ERROR_INTERNAL, "cannot listen on %s: %s", address_format(&address).text,
                     strerror(-descriptor));
    return descriptor;
}

struct listener *listener_open(struct reactor *reactor, int descriptor, struct listener_options options,
                               listener_callback *accepted, void *context)
{
    /* Connections inherit these sizes, from which the TCP handshake chooses its window scale. */
    set_option(descriptor, SOL_SOCKET, SO_SNDBUF, options.socket.send_buffer);
    set_option(descriptor, SOL_SOCKET, SO_RCVBUF, options.socket.receive_buffer);
    if (options.socket.backlog)
        listen(descriptor, (int)options.socket.backlog);
    struct listener *listener = xmalloc(sizeof *listener);
    *listener = (struct listener){
        .reactor = reactor,
        .descriptor = descriptor,
        .options = options,
        .socket_limit = listener_socket_limit(),
        .retry.fire = start_accepting,
        .accepted = accepted,
        .context = context,
    };
    list_init(&listener->proxied);
    start_accepting(&listener->retry);
    return listener;
}

void listener_close(struct listener *listener)
{
    LIST_EACH (connection, &listener->proxied, struct proxied_connection, in_listener)
        refuse_proxied(connection, NULL);
    watch_stop(&listener->watch);
    timer_cancel(&listener->reactor->loop, &listener->retry);
    close(listener->descriptor);
    free(listener);
}
