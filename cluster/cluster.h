/* cluster.h: this node's part in all Raft groups: the mesh, and which replica each frame is for.
 * Ownership: replicas must be closed first.
 * Threading: loop thread only. */
#pragma once

#include "cluster/dedup_keys.h"
#include "cluster/mesh.h"
#include "store/store.h"

struct replica;

struct cluster {
    struct mesh mesh;
    struct mesh_service service;
    struct store *store;
    struct hash_table groups; /* By log id. */
    uint64_t last_log_id;     /* The owner updates this. Frames for later logs wait for it. */
    struct dedup_keys_pool keys;
    /* A group that this node leads now has exactly the desired members. */
    void (*members_converged)(struct cluster *cluster, uint64_t log_id);
    /* The groups that are open although a read has failed. The callback runs whenever one does. */
    struct list damaged;
    void (*found_damage)(struct cluster *cluster);
};

uint64_t cluster_node_id(const struct store *store);
/* The node's id comes from the store, and its boot id is random. */
void cluster_init(struct cluster *cluster, struct loop *loop, struct store *store, const char *name,
                  const char *address, struct mesh_dialer *dialer);
void cluster_free(struct cluster *cluster);
/* Applies a feature version that the topology has committed. From now on older nodes and programs are refused. */
void cluster_raise_version(struct cluster *cluster, enum feature_version version);
/* `visit` may close the replica that it is given. */
void cluster_visit_damaged(struct cluster *cluster, void (*visit)(struct cluster *cluster, struct replica *replica));

static inline bool cluster_supports(const struct cluster *cluster, enum feature_version version)
{
    return cluster->mesh.feature_version >= version;
}

static inline const struct node_identity *cluster_self(const struct cluster *cluster)
{
    return &cluster->mesh.self.node;
}
