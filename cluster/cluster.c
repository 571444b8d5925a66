#include "cluster/cluster.h"

#include "cluster/raft/raft_group.h"

static enum mesh_result receive(struct mesh_service *service, struct peer *peer, struct scanner *in)
{
    struct cluster *cluster = CONTAINER_OF(service, struct cluster, service);
    uint64_t log_id = scan_u64(in), from = scan_u64(in), to = scan_u64(in);
    if (in->failed || member_node(from) != peer->node.id)
        return MESH_MALFORMED;
    struct raft_group *group = HASH_FIND(&cluster->groups, hash_key_u64(&log_id), struct raft_group, by_id);
    if (!group || group->self != to)
        return log_id > cluster->last_log_id ? MESH_DEFERRED : MESH_HANDLED;
    return group_receive(group, from, in) ? MESH_HANDLED : MESH_MALFORMED;
}

static void changed(struct mesh_service *service, const struct peer *peer, bool up)
{
    HASH_EACH (group, &CONTAINER_OF(service, struct cluster, service)->groups, struct raft_group, by_id)
        group_note_node(group, peer->node.id, up);
}

uint64_t cluster_node_id(const struct store *store)
{
    return member_node(store_identity(store) | UINT64_C(1) << 63);
}

void cluster_init(struct cluster *cluster, struct loop *loop, struct store *store, const char *name,
                  const char *address, struct mesh_dialer *dialer)
{
    struct node_identity self = {.id = cluster_node_id(store)};
    random_fill(&self.boot, sizeof self.boot);
    snprintf(self.name, sizeof self.name, "%s", name);
    snprintf(self.address, sizeof self.address, "%s", address ? address : "");
    *cluster = (struct cluster){.service = {receive, changed}, .store = store, .keys.loop = loop};
    list_init(&cluster->damaged);
    list_init(&cluster->keys.members);
    mesh_init(&cluster->mesh, loop, &self, dialer);
    cluster->mesh.services[MESH_GROUPS] = &cluster->service;
}

void cluster_free(struct cluster *cluster)
{
    mesh_free(&cluster->mesh);
    hash_free(&cluster->groups);
}

void cluster_raise_version(struct cluster *cluster, enum feature_version version)
{
    if (cluster_supports(cluster, version))
        return;
    mesh_raise_version(&cluster->mesh, version);
    store_require_format(cluster->store, version);
}

void cluster_visit_damaged(struct cluster *cluster, void (*visit)(struct cluster *cluster, struct replica *replica))
{
    LIST_EACH (group, &cluster->damaged, struct raft_group, in_damaged)
        visit(cluster, group->replica);
}
