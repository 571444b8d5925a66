#include "core/http/http_client.h"
#include "core/net/dialer.h"
#include "server/services/service.h"

enum { CONNECT_TIME = 10 /* Seconds, for each address of a name. */ };

struct dial_attempt {
    struct bridge_dial *dial;
    struct loop *loop;
    struct tls_context tls;
    struct dialer *dialer;
    struct error failure;
    struct task end; /* A dialer cannot be closed inside its own callback. */
};

static void destroy(struct dial_attempt *attempt)
{
    task_cancel(&attempt->end);
    dialer_close(attempt->dialer);
    tls_context_close(&attempt->tls);
    free(attempt);
}

static void report(struct dial_attempt *attempt, struct link *link)
{
    struct bridge_dial *dial = attempt->dial;
    attempt->dial = NULL;
    dial->state = NULL;
    dial->done(dial, link, attempt->failure.text);
}

static void end(struct task *task)
{
    struct dial_attempt *attempt = CONTAINER_OF(task, struct dial_attempt, end);
    if (attempt->dial)
        report(attempt, NULL);
    destroy(attempt);
}

static void on_dialed(void *context, void *unused, struct link *link, bool refused)
{
    struct dial_attempt *attempt = context;
    error_format(&attempt->failure, ERROR_UNAVAILABLE, "%s",
                 refused ? "the connection is refused" : "the host is unknown, or does not answer");
    report(attempt, link);
    loop_defer(attempt->loop, &attempt->end);
}

static void dial(struct bridge_host *host, struct bridge_dial *dial, const struct uri *uri)
{
    struct reactor *reactor = CONTAINER_OF(host, struct bridge_service, host)->reactor;
    struct dial_attempt *attempt = dial->state = xmalloc(sizeof *attempt);
    *attempt = (struct dial_attempt){.dial = dial, .loop = &reactor->loop, .end.run = end};
    const char *name = (const char *)uri->host.data;
    if (uri->is_tls && !tls_context_open_client(&attempt->tls, &uri->tls, uri->server_name ? uri->server_name : name,
                                                &attempt->failure)) {
        loop_defer(attempt->loop, &attempt->end);
        return;
    }
    char *address = strchr(name, ':') ? xformat("[%s]:%u", name, uri->port) : xformat("%s:%u", name, uri->port);
    attempt->dialer = dialer_open(reactor, uri->is_tls ? &attempt->tls : NULL,
                                  (struct dialer_callbacks){NULL, on_dialed, attempt, CONNECT_TIME});
    dialer_dial(attempt->dialer, address, NULL);
    free(address);
}

static void cancel(struct bridge_host *host, struct bridge_dial *dial)
{
    destroy(dial->state);
    dial->state = NULL;
}

/* A check of the configuration must not connect anywhere. */
static bool prepare(struct server *server, struct error *err)
{
    struct bridge_service *service = &server->bridges;
    *service =
        (struct bridge_service){{dial, cancel, &server->amqp, http_client_open(&server->reactor), mgmt_import_migrated},
                                .reactor = &server->reactor};
    if (!server->trial_of)
        bridges_open(&service->bridges, server->broker, &service->host);
    return true;
}

static void list_ports(struct server *server, struct ring *ports)
{
}

/* The pipes free themselves in the next turn. */
static void close_service(struct server *server)
{
    bridges_close(&server->bridges.bridges);
    http_client_close(server->bridges.host.http);
    loop_run(&server->reactor.loop);
}

const struct service bridge_service = {prepare, list_ports, .close = close_service};
