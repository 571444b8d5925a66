#include "broker/model/nodes.h"

#include "broker/model/state.h"

struct cluster_node *node_by_id(const struct broker *broker, uint64_t id)
{
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        if (node->id == id)
            return node;
    return NULL;
}

struct cluster_node *node_by_name(const struct broker *broker, struct bytes name)
{
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        if (!node_is_forgotten(node) && bytes_equal(node->name, name))
            return node;
    return NULL;
}

bool node_name_matches(struct bytes name, struct bytes given, struct bytes own_host)
{
    struct bytes prefix = bytes_take_word(&name, '@'), given_prefix = bytes_take_word(&given, '@');
    bool is_default = bytes_equal(prefix, BYTES("leveret")) && bytes_equal(given_prefix, BYTES("rabbit"));
    return (is_default || bytes_equal(prefix, given_prefix)) && bytes_equal(name, given.size ? given : own_host);
}

const char *node_name(const struct broker *broker, uint64_t id)
{
    const struct cluster_node *node = node_by_id(broker, id);
    return node ? (const char *)node->name.data : "unknown";
}

size_t nodes_count(const struct broker *broker)
{
    size_t count = 0;
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        count += !node_is_forgotten(node);
    return count;
}

uint64_t nodes_own_id(const struct broker *broker)
{
    return cluster_self(&broker->cluster)->id;
}

bool nodes_have_booted(const struct broker *broker)
{
    const struct cluster_node *node = node_by_id(broker, nodes_own_id(broker));
    return node && node->boot == cluster_self(&broker->cluster)->boot;
}

bool node_is_available(struct broker *broker, const struct cluster_node *node)
{
    return !(node->marks & (NODE_DRAINED | NODE_FORGOTTEN)) && mesh_is_up(&broker->cluster.mesh, node->id);
}

bool node_is_silent(struct broker *broker, uint64_t id)
{
    const struct cluster_node *node = node_by_id(broker, id);
    return node && !node_is_forgotten(node) && !node->is_gone && !mesh_is_up(&broker->cluster.mesh, id);
}

bool nodes_update_liveness(struct broker *broker)
{
    struct mesh *mesh = &broker->cluster.mesh;
    /* The loop's time may be zero, which these fields take for unset. */
    uint64_t now = broker->loop->now + 1;
    bool any_has_gone = false;
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker) {
        bool is_up = mesh_is_up(mesh, node->id), was_gone = node->is_gone;
        uint64_t since = is_up ? node->up_since : node->down_since;
        if (since == 0)
            since = now;
        node->up_since = is_up ? since : 0;
        node->down_since = is_up ? 0 : since;
        node->is_gone = !is_up && (node_is_forgotten(node) || mesh_node_has_exited(mesh, node->id) ||
                                   now - node->down_since + MESH_FAILURE_TIMEOUT >= broker->options.node_timeout);
        any_has_gone |= node->is_gone && !was_gone;
    }
    return any_has_gone;
}

/* Until the topology has this boot, the others know only the previous process, which has ended. */
bool nodes_may_presume_self_gone(struct broker *broker, bool was_paused)
{
    struct mesh *mesh = &broker->cluster.mesh;
    bool is_known = nodes_have_booted(broker);
    size_t unseen = 0;
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        unseen += !node_is_forgotten(node) && !mesh_is_up(mesh, node->id) && !mesh_node_has_exited(mesh, node->id) &&
                  (node->is_gone || !is_known || was_paused);
    return 2 * unseen > nodes_count(broker);
}

bool nodes_one_may_presume_self_gone(struct broker *broker)
{
    size_t running = 0;
    bool has_lost_one = false;
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker) {
        if (node->id == nodes_own_id(broker) || node_is_forgotten(node) ||
            (!mesh_is_up(&broker->cluster.mesh, node->id) && mesh_node_has_exited(&broker->cluster.mesh, node->id)))
            continue;
        running++;
        has_lost_one |= node->is_gone;
    }
    return has_lost_one && 2 * running > nodes_count(broker);
}

unsigned node_supported_version(struct broker *broker, const struct cluster_node *node)
{
    const struct peer *peer = mesh_find(&broker->cluster.mesh, node->id);
    return peer ? peer->version : (unsigned)MAX(node->newest_version, FEATURE_VERSION_1);
}

bool nodes_support(struct broker *broker, enum feature_version version)
{
    struct mesh *mesh = &broker->cluster.mesh;
    LIST_EACH (peer, &mesh->peers, struct peer, in_mesh)
        if (peer->version < version)
            return false;
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        if (!node_is_forgotten(node) && node_supported_version(broker, node) < version)
            return false;
    return true;
}

struct stream_endpoint node_stream_endpoint(const struct cluster_node *node, bool tls)
{
    struct scanner in = scanner_of(node->advertised);
    struct stream_endpoint endpoints[2];
    for (size_t i = 0; i < LENGTH(endpoints); i++) {
        endpoints[i].port = scan_u16(&in);
        endpoints[i].host = scan_bytes(&in, scan_u8(&in));
    }
    return in.failed ? (struct stream_endpoint){.host = BYTES("")} : endpoints[tls];
}

bool node_address_has_host(struct bytes address)
{
    return address.size > 0 && address.data[0] != ':';
}

struct cluster_node *node_put(struct broker *broker, uint64_t id, struct bytes name, struct bytes address,
                              uint64_t applied_index)
{
    struct cluster_node *node = node_by_id(broker, id);
    if (!node) {
        node = xmalloc(sizeof *node);
        *node = (struct cluster_node){.id = id, .awaited_from = applied_index};
        list_add(&broker->nodes, &node->in_broker);
    }
    bytes_free(node->name);
    node->name = bytes_copy(name);
    /* A node that listens on all its addresses does not know which one others use. The node that admitted it did. */
    if (node_address_has_host(address) || !node->address.data) {
        bytes_free(node->address);
        node->address = bytes_copy(address);
    }
    return node;
}

void nodes_free(struct broker *broker)
{
    for (struct cluster_node *node; (node = LIST_POP(&broker->nodes, struct cluster_node, in_broker));) {
        bytes_free(node->name);
        bytes_free(node->address);
        bytes_free(node->advertised);
        free(node);
    }
}

bool broker_is_drained(const struct broker *broker)
{
    const struct cluster_node *node = node_by_id(broker, nodes_own_id(broker));
    return node && (node->marks & NODE_DRAINED) && nodes_have_booted(broker);
}
