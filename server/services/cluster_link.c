#include "server/services/cluster_link.h"

#include <unistd.h>

#include "core/base/logger.h"
#include "server/joining.h"
#include "server/services/peer_address.h"
#include "server/services/service.h"

static void dial(struct mesh_dialer *mesh_dialer, struct mesh_contact *contact)
{
    dialer_dial(CONTAINER_OF(mesh_dialer, struct cluster_link, mesh_dialer)->dialer, contact->address, contact);
}

static bool on_resolved(void *server, void *contact, struct address *addresses, size_t count)
{
    return peer_address_expand(&broker_cluster(((struct server *)server)->broker)->mesh, contact, addresses, count);
}

static void on_dialed(void *server, void *contact, struct link *link, bool refused)
{
    struct mesh *mesh = &broker_cluster(((struct server *)server)->broker)->mesh;
    if (refused)
        mesh_dial_refused(mesh, contact);
    else
        mesh_dialed(mesh, contact, link);
}

static void on_accepted(void *server, struct link *link)
{
    mesh_accept(&broker_cluster(((struct server *)server)->broker)->mesh, link);
}

static void name_address(struct cluster_link *link, const struct cluster_config *config)
{
    const struct address *bound = &link->bound;
    if (config->advertise)
        snprintf(link->address, sizeof link->address, "%s", config->advertise);
    else if (address_is_any(bound))
        snprintf(link->address, sizeof link->address, ":%u", address_port(bound));
    else
        snprintf(link->address, sizeof link->address, "%s", address_format(bound).text);
}

/* Leaves the secret zeroed for a node that needs none. */
static bool open_secret(struct tls_secret *secret, const struct cluster_config *config, bool joins, struct error *err)
{
    if (!config->secret_file)
        return (config->peers.count == 0 && !joins) ||
               error_set(err, ERROR_SYNTAX, "a node that has peers needs cluster.secret_file");
    return tls_secret_open(secret, config->secret_file, err) ||
           error_set(err, err->code, "cluster.secret_file: %s", err->text);
}

bool cluster_link_check(const struct cluster_config *config, struct error *err)
{
    struct tls_secret secret = {0};
    bool ok = open_secret(&secret, config, false, err);
    tls_secret_close(&secret);
    return ok;
}

bool cluster_link_prepare(struct server *server, struct broker_options *options, struct error *err)
{
    const struct cluster_config *config = &server->config->cluster;
    struct cluster_link *link = &server->cluster_link;
    *link = (struct cluster_link){.mesh_dialer = {dial}, .descriptor = -1};
    if (!open_secret(&link->secret, config, server->joined_peer[0], err))
        return false;
    if (!config->secret_file)
        return true;
    link->descriptor = listener_bind(address_of(&config->listen.addresses[config->listen.count - 1]), err);
    if (link->descriptor < 0)
        return false;
    link->bound = address_of_local(link->descriptor);
    name_address(link, config);
    link->dialer = dialer_open(&server->reactor, &link->secret.connecting,
                               (struct dialer_callbacks){on_resolved, on_dialed, server});
    options->dialer = &link->mesh_dialer;
    options->cluster_address = link->address;
    options->peers = &config->peers;
    options->joined_peer = server->joined_peer[0] ? server->joined_peer : NULL;
    options->queue_leader_locator = config->queue_locator - 1;
    options->stream_leader_locator = (config->stream_locator < 0 ? config->queue_locator : config->stream_locator) - 1;
    return true;
}

void cluster_link_start(struct server *server)
{
    struct cluster_link *link = &server->cluster_link;
    if (link->descriptor < 0)
        return;
    link->listener = listener_open(&server->reactor, link->descriptor, &link->secret.accepting, on_accepted, server);
    link->descriptor = -1;
    RING_PUSH(&server->endpoints, struct endpoint) = (struct endpoint){"cluster", "clustering", link->bound, NULL};
}

void cluster_link_close(struct server *server)
{
    struct cluster_link *link = &server->cluster_link;
    if (server->broker)
        mesh_shutdown(&broker_cluster(server->broker)->mesh);
    if (link->listener)
        listener_close(link->listener);
    if (link->descriptor >= 0)
        close(link->descriptor);
    timer_cancel(&server->reactor.loop, &link->restart);
    dialer_close(link->dialer);
    tls_secret_close(&link->secret);
    *link = (struct cluster_link){.descriptor = -1};
}

static void restart(struct timer *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, cluster_link.restart);
    server->restarts = !server->stopping;
    server->stopping = true;
}

bool cluster_link_join(void *context, const char *address, struct error *err)
{
    struct server *server = context;
    if (!joining_request(&server->disk.disk, address, err))
        return false;
    logger_warning("starting again, to join the cluster of %s", address);
    /* The restart waits for the end of this turn, in which the answer is sent. */
    server->cluster_link.restart.fire = restart;
    timer_set(&server->reactor.loop, &server->cluster_link.restart, 0);
    return true;
}
