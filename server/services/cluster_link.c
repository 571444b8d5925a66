#include "server/services/cluster_link.h"

#include <errno.h>
#include <sys/un.h>
#include <unistd.h>

#include "broker/model/nodes.h"
#include "core/base/file.h"
#include "core/base/logger.h"
#include "server/joining.h"
#include "server/services/peer_address.h"
#include "server/services/service.h"

#define PORT_NAME_PREFIX "leveret-node:"

/* ---- Node names as addresses ---- */

/* Several nodes on one machine cannot all use the same port. Each holds an abstract socket whose name tells its own. */
static int publish_port(const char *name, uint16_t port)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int size = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, PORT_NAME_PREFIX "%s:%u", name, port);
    int descriptor = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    size_t used = offsetof(struct sockaddr_un, sun_path) + 1 + MIN((size_t)size, sizeof address.sun_path - 1);
    if (bind(descriptor, (const struct sockaddr *)&address, (socklen_t)used) != 0)
        logger_debug("other nodes on this machine cannot find this one by its name: %s", strerror(errno));
    return descriptor;
}

/* Returns zero if no node of that name runs here. A false answer does no harm, as a peer must know the secret. */
static unsigned find_published_port(const char *name)
{
    struct buffer sockets = {0};
    char *wanted = xformat("@" PORT_NAME_PREFIX "%s:", name);
    file_read(&sockets, "/proc/net/unix", 64 * MIB, &(struct error){0});
    buffer_add_u8(&sockets, 0);
    const char *found = strstr((const char *)sockets.data, wanted);
    unsigned port = found ? (unsigned)strtoul(found + strlen(wanted), NULL, 10) : 0;
    free(wanted);
    buffer_free(&sockets);
    return port;
}

/* Returns "host:port". A node on another machine is taken to use the same port as this one. */
static char *resolve_name(const struct server *server, const char *address)
{
    const struct listeners *listen = &server->config->cluster.listen;
    const char *host = strchr(address, '@'), *own = strchrnul(server->node_name, '@');
    if (!host)
        return xstrdup(address);
    struct address bound = address_of(&listen->addresses[listen->count - 1]);
    bool is_neighbour = (strcmp(host, own) == 0 || strcmp(host, "@localhost") == 0) &&
                        !node_name_matches(bytes_of(server->node_name), bytes_of(address), BYTES(""));
    return xformat("%s:%u", host + 1, is_neighbour ? find_published_port(address) : address_port(&bound));
}

/* ---- Links ---- */

static void dial(struct mesh_dialer *mesh_dialer, struct mesh_contact *contact)
{
    struct server *server = CONTAINER_OF(mesh_dialer, struct server, cluster_link.mesh_dialer);
    char *address = resolve_name(server, contact->address);
    dialer_dial(server->cluster_link.dialer, address, contact);
    free(address);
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

bool cluster_link_has_secret(const struct cluster_config *config)
{
    return config->secret_file || config->cookie || config->cookie_file;
}

/* Leaves the secret zeroed for a node that needs none. */
static bool open_secret(struct tls_secret *secret, const struct cluster_config *config, bool joins, struct error *err)
{
    if (!cluster_link_has_secret(config))
        return (config->peers.count == 0 && !joins) ||
               error_set(err, ERROR_SYNTAX, "a node that has peers needs cluster.secret_file, or an Erlang cookie");
    if (config->secret_file)
        return tls_secret_open(secret, (struct secret_source){.name = config->secret_file}, err) ||
               error_set(err, err->code, "cluster.secret_file: %s", err->text);
    const char *name = config->cookie ? "RABBITMQ_ERLANG_COOKIE" : config->cookie_file;
    return tls_secret_open(secret, (struct secret_source){name, config->cookie, true}, err);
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
    *link = (struct cluster_link){.mesh_dialer = {dial}, .descriptor = -1, .published_port = -1};
    if (!open_secret(&link->secret, config, server->joined_peer[0], err))
        return false;
    if (!cluster_link_has_secret(config))
        return true;
    link->descriptor = listener_bind(address_of(&config->listen.addresses[config->listen.count - 1]), err);
    if (link->descriptor < 0)
        return false;
    link->bound = address_of_local(link->descriptor);
    name_address(link, config);
    link->published_port = publish_port(server->node_name, address_port(&link->bound));
    link->dialer = dialer_open(&server->reactor, &link->secret.connecting,
                               (struct dialer_callbacks){on_resolved, on_dialed, .context = server});
    options->dialer = &link->mesh_dialer;
    options->cluster_address = link->address;
    options->peers = &config->peers;
    options->optional_peers = &config->optional_peers;
    options->founder_role = server->joined_peer[0] ? FOUNDER_BY_NAME : config->founder_role;
    options->discovery_time = config->discovery_time;
    options->target_size = (size_t)config->formation.target_size;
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
    link->listener = listener_open(&server->reactor, link->descriptor,
                                   (struct listener_options){.tls = &link->secret.accepting}, on_accepted, server);
    link->descriptor = -1;
    logger_info("started cluster listener on %s", address_format(&link->bound).text);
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
    if (link->published_port >= 0)
        close(link->published_port);
    dialer_close(link->dialer);
    tls_secret_close(&link->secret);
    *link = CLUSTER_LINK_CLOSED;
}

bool cluster_link_join(void *context, const char *address, struct error *err)
{
    struct server *server = context;
    if (!joining_request(&server->disk.disk, address, err))
        return false;
    logger_warning("starting again, to join the cluster of %s", address);
    control_stop_broker(server, true);
    return true;
}

/* ---- Probing, while the broker is stopped ---- */

struct peer_probe {
    struct link_user user;
    struct link *link;
    bool has_answered, is_over;
};

static size_t on_hello(struct link_user *user, struct bytes input)
{
    struct peer_probe *probe = CONTAINER_OF(user, struct peer_probe, user);
    probe->has_answered = probe->is_over = true;
    return input.size;
}

static void on_probe_drained(struct link_user *user)
{
}

static void on_probe_ended(struct link_user *user, const char *reason)
{
    CONTAINER_OF(user, struct peer_probe, user)->is_over = true;
}

static void on_probe_dialed(void *context, void *attempt, struct link *link, bool refused)
{
    struct peer_probe *probe = attempt;
    probe->link = link;
    probe->is_over = !link;
    if (link)
        link->user = &probe->user;
}

bool cluster_link_probe(struct server *server, const char *address, struct error *err)
{
    enum { PROBE_TIME = 5000 };
    struct tls_secret secret = {0};
    if (!open_secret(&secret, &server->config->cluster, true, err))
        return false;
    struct peer_probe probe = {.user = {on_hello, on_probe_drained, on_probe_ended, NULL}};
    struct dialer *dialer =
        dialer_open(&server->reactor, &secret.connecting, (struct dialer_callbacks){.dialed = on_probe_dialed});
    char *resolved = resolve_name(server, address);
    dialer_dial(dialer, resolved, &probe);
    server_run_until(server, &probe.is_over, PROBE_TIME);
    if (probe.link)
        link_close(probe.link);
    dialer_close(dialer);
    tls_secret_close(&secret);
    free(resolved);
    return probe.has_answered || error_set(err, ERROR_INVALID, "no node with the same secret answers at %s", address);
}
