#include "core/net/dialer.h"

#include <errno.h>
#include <unistd.h>

#include "core/net/resolver.h"
#include "core/net/socket.h"

/* In seconds. It is short, so that one lost packet does not delay the link to a node that has returned. */
enum { CONNECT_TIME = 1 };

struct dialer {
    struct reactor *reactor;
    const struct tls_context *tls;
    struct dialer_callbacks callbacks;
    struct resolver *resolver;
    struct list dials;
};

struct dial {
    struct dialer *dialer;
    struct list in_dialer;
    void *attempt;
    struct lookup lookup;
    size_t tried, refused; /* Counts of addresses. */
    int descriptor;
    struct event *connected;
    struct task try_next;
};

static void abandon_socket(struct dial *dial)
{
    if (dial->connected)
        event_free(dial->connected);
    if (dial->descriptor >= 0)
        close(dial->descriptor);
    dial->connected = NULL;
    dial->descriptor = -1;
}

static void destroy(struct dial *dial)
{
    abandon_socket(dial);
    lookup_cancel(&dial->lookup);
    task_cancel(&dial->try_next);
    list_remove(&dial->in_dialer);
    free(dial);
}

static void finish(struct dial *dial, struct link *link)
{
    const struct dialer_callbacks *callbacks = &dial->dialer->callbacks;
    callbacks->dialed(callbacks->context, dial->attempt, link, dial->refused && dial->refused == dial->lookup.count);
    destroy(dial);
}

static void on_connected(int descriptor, short what, void *argument)
{
    struct dial *dial = argument;
    struct dialer *dialer = dial->dialer;
    int fault = ETIMEDOUT;
    reactor_wake(dialer->reactor);
    if (what & EV_WRITE)
        getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &fault, &(socklen_t){sizeof fault});
    if (fault) {
        dial->refused += fault == ECONNREFUSED;
        loop_defer(&dialer->reactor->loop, &dial->try_next);
        return;
    }
    dial->descriptor = -1;
    abandon_socket(dial);
    finish(dial, socket_open(dialer->reactor, descriptor, dialer->tls));
}

static void try_next(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, try_next);
    while (dial->tried < dial->lookup.count) {
        const struct address *address = &dial->lookup.addresses[dial->tried++];
        abandon_socket(dial);
        dial->descriptor = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (dial->descriptor < 0 ||
            (connect(dial->descriptor, &address->any, address_size(address)) < 0 && errno != EINPROGRESS)) {
            dial->refused += errno == ECONNREFUSED;
            continue;
        }
        dial->connected = reactor_new_event(dial->dialer->reactor, dial->descriptor, EV_WRITE, on_connected, dial);
        event_add(dial->connected,
                  &(struct timeval){.tv_sec = MAX(dial->dialer->callbacks.connect_time, CONNECT_TIME)});
        return;
    }
    finish(dial, NULL);
}

static void choose_first_address(struct lookup *lookup)
{
    uint32_t number;
    if (lookup->count < 2)
        return;
    random_fill(&number, sizeof number);
    address_swap(&lookup->addresses[0], &lookup->addresses[number % lookup->count]);
}

static void on_resolved(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, lookup.done);
    const struct dialer_callbacks *callbacks = &dial->dialer->callbacks;
    choose_first_address(&dial->lookup);
    if (!callbacks->resolved ||
        callbacks->resolved(callbacks->context, dial->attempt, dial->lookup.addresses, dial->lookup.count))
        try_next(&dial->try_next);
    else
        finish(dial, NULL);
}

void dialer_dial(struct dialer *dialer, const char *address, void *attempt)
{
    struct dial *dial = xmalloc(sizeof *dial);
    *dial = (struct dial){
        .dialer = dialer,
        .attempt = attempt,
        .lookup.done.run = on_resolved,
        .descriptor = -1,
        .try_next.run = try_next,
    };
    list_add(&dialer->dials, &dial->in_dialer);
    resolver_look_up(dialer->resolver, address, &dial->lookup);
}

struct dialer *dialer_open(struct reactor *reactor, const struct tls_context *tls, struct dialer_callbacks callbacks)
{
    struct dialer *dialer = xmalloc(sizeof *dialer);
    *dialer =
        (struct dialer){.reactor = reactor, .tls = tls, .callbacks = callbacks, .resolver = resolver_open(reactor)};
    list_init(&dialer->dials);
    return dialer;
}

void dialer_close(struct dialer *dialer)
{
    if (!dialer)
        return;
    LIST_EACH (dial, &dialer->dials, struct dial, in_dialer)
        destroy(dial);
    resolver_close(dialer->resolver);
    free(dialer);
}
