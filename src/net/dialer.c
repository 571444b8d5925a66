#include "net/dialer.h"

#include <errno.h>
#include <event2/dns.h>
#include <unistd.h>

#include "base/logger.h"
#include "net/socket.h"

/* Milliseconds. Short, so that a node which comes back is not waited for behind a lost packet. */
enum { CONNECT_TIME = 1000 };

struct dialer {
    struct reactor *reactor;
    const struct tls_context *tls;
    dialer_callback *dialed;
    void *context;
    struct evdns_base *names; /* Made for the first host that is a name. */
    struct list dials;
};

struct dial {
    struct dialer *dialer; /* NULL once that has closed. */
    struct list in_dialer;
    void *attempt;
    char *host;
    struct evdns_getaddrinfo_request *lookup;
    struct evutil_addrinfo *addresses, *next;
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
    if (dial->addresses)
        evutil_freeaddrinfo(dial->addresses);
    task_cancel(&dial->try_next);
    list_remove(&dial->in_dialer);
    free(dial->host);
    free(dial);
}

static void finish(struct dial *dial, struct link *link)
{
    dial->dialer->dialed(dial->dialer->context, dial->attempt, link);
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
    for (const struct evutil_addrinfo *address; (address = dial->next);) {
        dial->next = address->ai_next;
        abandon_socket(dial);
        dial->descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (dial->descriptor < 0 ||
            (connect(dial->descriptor, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS))
            continue;
        dial->connected = reactor_new_event(dial->dialer->reactor, dial->descriptor, EV_WRITE, on_connected, dial);
        event_add(dial->connected, &(struct timeval){.tv_sec = CONNECT_TIME / 1000});
        return;
    }
    finish(dial, NULL);
}

static void on_resolved(int result, struct evutil_addrinfo *addresses, void *argument)
{
    struct dial *dial = argument;
    dial->lookup = NULL;
    dial->addresses = dial->next = addresses;
    if (!dial->dialer) {
        destroy(dial);
        return;
    }
    if (result != 0)
        logger_limited(LOGGER_WARNING, "cannot find the address of %s: %s", dial->host, evutil_gai_strerror(result));
    loop_defer(&dial->dialer->reactor->loop, &dial->try_next);
}

static void resolve(struct dial *dial, const char *port)
{
    struct dialer *dialer = dial->dialer;
    struct evutil_addrinfo hints = {.ai_socktype = SOCK_STREAM,
                                    .ai_flags = EVUTIL_AI_NUMERICHOST | EVUTIL_AI_NUMERICSERV},
                           *found = NULL;
    int result = evutil_getaddrinfo(dial->host, port, &hints, &found);
    if (result != 0 && !dialer->names)
        dialer->names = evdns_base_new(dialer->reactor->base, 0);
    if (result == 0 || !dialer->names) {
        on_resolved(result, found, dial);
        return;
    }
    /* Read each time, because a peer's address may change while we run. */
    evdns_base_clear_host_addresses(dialer->names);
    evdns_base_load_hosts(dialer->names, "/etc/hosts");
    if (evdns_base_count_nameservers(dialer->names) == 0)
        evdns_base_resolv_conf_parse(dialer->names, DNS_OPTION_SEARCH | DNS_OPTION_NAMESERVERS | DNS_OPTION_MISC,
                                     "/etc/resolv.conf");
    hints.ai_flags = EVUTIL_AI_NUMERICSERV;
    dial->lookup = evdns_getaddrinfo(dialer->names, dial->host, port, &hints, on_resolved, dial);
}

void dialer_dial(struct dialer *dialer, const char *address, void *attempt)
{
    const char *colon = strrchr(address, ':');
    int size = colon ? (int)(colon - address) : 0, bracket = size > 1 && address[0] == '[';
    struct dial *dial = xmalloc(sizeof *dial);
    *dial = (struct dial){
        .dialer = dialer,
        .attempt = attempt,
        .host = xformat("%.*s", size - 2 * bracket, address + bracket),
        .descriptor = -1,
        .try_next.run = try_next,
    };
    list_add(&dialer->dials, &dial->in_dialer);
    resolve(dial, colon ? colon + 1 : "0");
}

struct dialer *dialer_open(struct reactor *reactor, const struct tls_context *tls, dialer_callback *dialed,
                           void *context)
{
    struct dialer *dialer = xmalloc(sizeof *dialer);
    *dialer = (struct dialer){.reactor = reactor, .tls = tls, .dialed = dialed, .context = context};
    list_init(&dialer->dials);
    return dialer;
}

void dialer_close(struct dialer *dialer)
{
    if (!dialer)
        return;
    for (struct dial *dial; (dial = LIST_POP(&dialer->dials, struct dial, in_dialer));) {
        dial->dialer = NULL;
        if (dial->lookup)
            evdns_getaddrinfo_cancel(dial->lookup);
        else
            destroy(dial);
    }
    if (dialer->names) {
        /* A cancelled lookup reports through the loop, and only then lets go of its memory. */
        event_base_loop(dialer->reactor->base, EVLOOP_NONBLOCK | EVLOOP_ONCE);
        evdns_base_free(dialer->names, 0);
    }
    free(dialer);
}
