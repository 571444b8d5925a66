#include "bridges/outgoing.h"

#include <stdarg.h>

#include "core/base/logger.h"
#include "core/net/pipe.h"

/* Milliseconds. A connection that has lasted so long ends the backoff. */
enum { FIRST_DELAY = 250, STABLE_TIME = 10000 };

static uint64_t now_of(const struct outgoing *outgoing)
{
    return worker_loop(outgoing->worker)->now;
}

static struct outgoing *outgoing_of(struct link_user *user)
{
    return CONTAINER_OF(user, struct outgoing, user);
}

/* ---- Ending ---- */

void outgoing_disconnect(struct outgoing *outgoing)
{
    struct link *link = outgoing->link;
    struct bridge_host *host = outgoing->worker->bridges->host;
    if (outgoing->dial.state)
        host->cancel(host, &outgoing->dial);
    outgoing->link = NULL;
    outgoing->deadline = outgoing->heartbeat = 0;
    outgoing->is_paused = false;
    if (!link)
        return;
    link_close(link);
    outgoing->ops->lost(outgoing);
}

void outgoing_fail(struct outgoing *outgoing, const char *format, ...)
{
    const struct worker *worker = outgoing->worker;
    struct error cause, failure;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.text, sizeof cause.text, format, arguments);
    va_end(arguments);
    error_format(&failure, ERROR_UNAVAILABLE, "%s %.*s: %s", outgoing->role, BYTES_ARGS(outgoing_uri(outgoing)->shown),
                 cause.text);
    bool is_new = !outgoing->failure.code || strcmp(failure.text, outgoing->failure.text) != 0;
    if (is_new && !broker_queue_host(worker->bridges->broker)->stopping)
        logger_warning("%s '%.*s' in vhost '%.*s': %s", worker->ops->kind, BYTES_ARGS(worker->name),
                       BYTES_ARGS(worker->vhost), failure.text);
    outgoing->failure = failure;
    if (outgoing->link && now_of(outgoing) >= outgoing->connected_at + STABLE_TIME)
        outgoing->failures = 0;
    /* Each URI of the list is tried before the delay grows. */
    uint64_t delay = (uint64_t)FIRST_DELAY << MIN(outgoing->failures / outgoing->uris.count, 16);
    outgoing->failures++;
    outgoing->retry_at = outgoing->delay_max ? now_of(outgoing) + MIN(delay, outgoing->delay_max) : UINT64_MAX;
    outgoing_disconnect(outgoing);
}

void outgoing_note_success(struct outgoing *outgoing)
{
    const struct worker *worker = outgoing->worker;
    if (outgoing->failure.code)
        logger_info("%s '%.*s' in vhost '%.*s': %s %.*s is connected", worker->ops->kind, BYTES_ARGS(worker->name),
                    BYTES_ARGS(worker->vhost), outgoing->role, BYTES_ARGS(outgoing_uri(outgoing)->shown));
    outgoing->failure.code = 0;
}

/* ---- The link ---- */

static size_t on_receive(struct link_user *user, struct bytes input)
{
    struct outgoing *outgoing = outgoing_of(user);
    size_t used = 0;
    outgoing->received_at = now_of(outgoing);
    for (size_t size = 1; size && used < input.size && outgoing->link && !outgoing->is_paused; used += size)
        size = outgoing->ops->receive(outgoing, bytes_skip(input, used));
    return used;
}

static void on_drained(struct link_user *user)
{
    outgoing_of(user)->ops->drained(outgoing_of(user));
}

static void on_ended(struct link_user *user, const char *reason)
{
    outgoing_fail(outgoing_of(user), "%s", reason ? reason : "the TLS handshake has failed");
}

void outgoing_set_paused(struct outgoing *outgoing, bool is_paused)
{
    if (!outgoing->link || outgoing->is_paused == is_paused)
        return;
    outgoing->is_paused = is_paused;
    link_set_reading(outgoing->link, !is_paused);
}

static void on_dialed(struct bridge_dial *dial, struct link *link, const char *cause)
{
    struct outgoing *outgoing = CONTAINER_OF(dial, struct outgoing, dial);
    if (!link) {
        outgoing_fail(outgoing, "%s", cause);
        return;
    }
    link->user = &outgoing->user;
    outgoing->link = link;
    outgoing->connected_at = outgoing->received_at = now_of(outgoing);
    outgoing->ops->connected(outgoing);
}

/* A URI that has a login goes by that, as any client on this machine would. */
static void connect_locally(struct outgoing *outgoing, const struct uri *uri)
{
    const struct worker *worker = outgoing->worker;
    struct bridges *bridges = worker->bridges;
    char *source = xformat("%s '%.*s'", worker->ops->kind, BYTES_ARGS(worker->name));
    struct principal *principal = principal_of_bridge(bridges->broker, worker->owner, bytes_of(source));
    free(source);
    if (!principal) {
        outgoing_fail(outgoing, "user '%.*s', who defined it, has been deleted; set it again",
                      BYTES_ARGS(worker->owner));
        return;
    }
    principal->impersonates |= outgoing->impersonates;
    principal->target_queue = bytes_copy(outgoing->target_queue);
    struct link *near, *far;
    pipe_open(worker_loop(worker), ++bridges->last_pipe, &near, &far);
    amqp_server_accept(bridges->host->amqp, far);
    if (!uri->password.size)
        connection_trust(far, principal);
    principal_release(principal);
    on_dialed(&outgoing->dial, near, NULL);
}

void outgoing_connect(struct outgoing *outgoing)
{
    struct bridges *bridges = outgoing->worker->bridges;
    if (outgoing->link || outgoing->dial.state || now_of(outgoing) < outgoing->retry_at ||
        broker_queue_host(bridges->broker)->stopping)
        return;
    outgoing->attempts++;
    const struct uri *uri = outgoing_uri(outgoing);
    outgoing->deadline = now_of(outgoing) + uri->connection_timeout;
    if (uri_is_local(uri))
        connect_locally(outgoing, uri);
    else
        bridges->host->dial(bridges->host, &outgoing->dial, uri);
}

void outgoing_tick(struct outgoing *outgoing)
{
    uint64_t now = now_of(outgoing), interval = outgoing->heartbeat * UINT64_C(1000);
    /* While its answers are not read, the peer's silence proves nothing. */
    if (outgoing->is_paused) {
        outgoing->received_at = now;
        outgoing->deadline += outgoing->deadline ? BRIDGE_TICK : 0;
    } else if (outgoing->deadline && now >= outgoing->deadline) {
        outgoing_fail(outgoing, "it has not answered in time");
    } else if (interval && now > outgoing->received_at + 2 * interval) {
        outgoing_fail(outgoing, "it has missed two heartbeats");
    }
    if (outgoing->heartbeat && now >= outgoing->heartbeat_at && !link_congested(outgoing->link)) {
        outgoing->heartbeat_at = now + interval / 2;
        outgoing->ops->add_heartbeat(link_output(outgoing->link));
    }
}

void outgoing_init(struct outgoing *outgoing, const struct outgoing_ops *ops, struct worker *worker, const char *role)
{
    *outgoing = (struct outgoing){.ops = ops,
                                  .worker = worker,
                                  .role = role,
                                  .uris = RING_OF(struct uri),
                                  .user = {on_receive, on_drained, on_ended, NULL},
                                  .dial.done = on_dialed};
}

void outgoing_free(struct outgoing *outgoing)
{
    outgoing_disconnect(outgoing);
    uris_free(&outgoing->uris);
}
