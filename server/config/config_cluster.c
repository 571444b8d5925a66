/* Turns RabbitMQ's node names, cookie and cluster_formation keys into the name, the secret and the peers of this node.
 */
#include <limits.h>
#include <netdb.h>
#include <unistd.h>

#include "core/net/address.h"
#include "server/config/config_steps.h"
#include "server/config/config_value.h"

/* Milliseconds in which a node that may form a cluster by itself can still find one that exists. */
enum { DISCOVERY_TIME = 4000, SEED_NEIGHBOUR_COUNT = 2 };

static char *own_host(void)
{
    char host[HOST_NAME_MAX + 1] = "localhost";
    gethostname(host, HOST_NAME_MAX);
    const char *long_names = config_variable("USE_LONGNAME");
    struct addrinfo *found;
    if (!long_names || (strcmp(long_names, "true") != 0 && strcmp(long_names, "1") != 0))
        return xformat("%.*s", (int)strcspn(host, "."), host);
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_flags = AI_CANONNAME}, &found) != 0)
        return xstrdup(host);
    char *name = xstrdup(found->ai_canonname ? found->ai_canonname : host);
    freeaddrinfo(found);
    return name;
}

static char *whole_name(const char *name)
{
    if (strchr(name, '@'))
        return xstrdup(name);
    char *host = own_host(), *whole = xformat("%s@%s", name, host);
    free(host);
    return whole;
}

/* A name such as rabbit@broker-2.nodes gives that of another pod of its StatefulSet. Returns NULL if it has no ordinal.
 */
static char *name_with_ordinal(const char *name, int64_t ordinal)
{
    const char *host = strchrnul(name, '@'), *end = strchrnul(host, '.'), *digits = end;
    while (digits > host && digits[-1] >= '0' && digits[-1] <= '9')
        digits--;
    return digits < end && digits[-1] == '-' ? xformat("%.*s%" PRId64 "%s", (int)(digits - name), name, ordinal, end)
                                             : NULL;
}

static bool find_seed(struct cluster_config *cluster, struct error *err)
{
    const struct formation_config *formation = &cluster->formation;
    char *seed = formation->seed_node ? whole_name(formation->seed_node)
                                      : name_with_ordinal(cluster->node_name, formation->ordinal_start);
    if (!seed)
        return error_set(
            err, ERROR_SYNTAX,
            "the Kubernetes back end needs cluster_formation.k8s.seed_node, or a node name with a pod's ordinal, "
            "as in rabbit@broker-0.nodes; this node is %s",
            cluster->node_name);
    RING_PUSH(&cluster->peers, char *) = seed;
    cluster->founder_role = strcmp(seed, cluster->node_name) == 0 ? FOUNDER_ALWAYS : FOUNDER_NEVER;
    for (int64_t i = 1; cluster->founder_role == FOUNDER_ALWAYS && i <= SEED_NEIGHBOUR_COUNT; i++) {
        char *neighbour = name_with_ordinal(seed, formation->ordinal_start + i);
        if (neighbour)
            RING_PUSH(&cluster->optional_peers, char *) = neighbour;
    }
    return true;
}

static bool find_peers(struct cluster_config *cluster, uint16_t port, struct error *err)
{
    const struct formation_config *formation = &cluster->formation;
    if (formation->backend == DISCOVERY_CLASSIC) {
        RING_EACH (node, &formation->nodes, struct named_value)
            RING_PUSH(&cluster->peers, char *) = whole_name(node->value);
        return true;
    }
    cluster->discovery_time = DISCOVERY_TIME;
    if (formation->backend == DISCOVERY_KUBERNETES)
        return find_seed(cluster, err);
    if (formation->hostname)
        RING_PUSH(&cluster->peers, char *) = xformat("%s:%u", formation->hostname, port);
    return formation->hostname || error_set(err, ERROR_SYNTAX, "the dns back end needs cluster_formation.dns.hostname");
}

/* Erlang leaves a cookie in every home directory, so one counts only for a node that is set up as RabbitMQ's are. */
static void find_cookie(struct cluster_config *cluster, bool is_wanted)
{
    const char *cookie = config_variable("ERLANG_COOKIE"), *homes[] = {getenv("HOME"), "/var/lib/rabbitmq"};
    cluster->cookie = cookie ? xstrdup(cookie) : NULL;
    for (size_t i = 0; i < LENGTH(homes) && is_wanted && !cookie && !cluster->cookie_file; i++) {
        char *path = xformat("%s/.erlang.cookie", homes[i] ? homes[i] : "");
        if (access(path, F_OK) == 0)
            cluster->cookie_file = path;
        else
            free(path);
    }
}

bool config_resolve_cluster(struct cluster_config *cluster, const struct config_file *file, struct error *err)
{
    const char *given = config_variable("NODENAME");
    bool forms = config_file_sets(file, "cluster_formation.");
    if (!cluster->node_name && (given || forms))
        cluster->node_name = whole_name(given ? given : "rabbit");
    if (cluster->node_name && strlen(cluster->node_name) > UINT8_MAX - strlen(":65535"))
        return error_set(err, ERROR_SYNTAX, "the node name %s is too long", cluster->node_name);
    if (!config_file_sets(file, "cluster.listen")) {
        cluster->listen = (struct listeners){{cluster->interface}, 1};
        config_set_port(cluster->listen.addresses, (uint16_t)cluster->port);
    }
    struct address bound = address_of(&cluster->listen.addresses[cluster->listen.count - 1]);
    /* A container's address changes when it is replaced, and its host name does not. */
    const char *host = cluster->node_name ? strchr(cluster->node_name, '@') : NULL;
    if (!cluster->advertise && !cluster->secret_file && host && strcmp(host, "@localhost") != 0 &&
        address_is_any(&bound))
        cluster->advertise = xformat("%s:%u", host + 1, address_port(&bound));
    if (!cluster->secret_file)
        find_cookie(cluster, forms || given || config_variable("DIST_PORT"));
    return find_peers(cluster, address_port(&bound), err);
}
