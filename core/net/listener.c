#include "core/net/listener.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/base/logger.h"
#include "core/net/socket.h"

enum {
    RESERVED_DESCRIPTORS = 80, /* The store's threads, the listeners, and the loop itself. */
    RETRY_DELAY = 100,
};

struct listener {
    struct reactor *reactor;
    int descriptor;
    const struct tls_context *tls;
    size_t socket_limit;
    struct watch watch;
    struct timer retry;
    listener_callback *accepted;
    void *context;
};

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
        listener->accepted(listener->context, socket_open(listener->reactor, descriptor, listener->tls));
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

struct listener *listener_open(struct reactor *reactor, int descriptor, const struct tls_context *tls,
                               listener_callback *accepted, void *context)
{
    struct listener *listener = xmalloc(sizeof *listener);
    *listener = (struct listener){
        .reactor = reactor,
        .descriptor = descriptor,
        .tls = tls,
        .socket_limit = listener_socket_limit(),
        .retry.fire = start_accepting,
        .accepted = accepted,
        .context = context,
    };
    start_accepting(&listener->retry);
    return listener;
}

void listener_close(struct listener *listener)
{
    watch_stop(&listener->watch);
    timer_cancel(&listener->reactor->loop, &listener->retry);
    close(listener->descriptor);
    free(listener);
}
