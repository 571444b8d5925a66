/* nodes.h: the nodes of the cluster, as the topology has them. A node that stands alone is a cluster of one. Functions
 * that change them are called only while applying a command. */
#pragma once

#include "cluster/cluster.h"
#include "cluster/members.h"

/* One place in each group stays free, for a node that replaces another. */
enum { NODES_MAX = MEMBERS_MAX - 1 };

struct broker;

/* The numbers are stored, among the flags of commands. A forgotten node stays in the list, to be kept out. */
enum node_mark { NODE_DRAINED = 1 << 9, NODE_DOWN = 1 << 10, NODE_FORGOTTEN = 1 << 11 };

struct cluster_node {
    struct list in_broker; /* In order of joining. The first gives the cluster its id. */
    uint64_t id;
    struct bytes name, address;
    struct bytes advertised; /* Its stream endpoints, plain and then TLS, each as: u16 port | u8 size | host. */
    unsigned marks;          /* Of enum node_mark. */
    uint64_t boot, sequence; /* Of its last command, so that a resent one is not applied twice. */
    uint64_t newest_version; /* The feature version that it supported at its last boot. Zero if that is not known. */

    /* The rest is this node's own view, and is not logged. */
    uint64_t member_count;
    uint64_t leader_counts[2];     /* Of classic queues, and of replicated ones. */
    uint64_t awaited_from;         /* Changes wait for the node only once it has applied this index. */
    uint64_t down_since, up_since; /* At least one of them is zero. */
    bool is_gone; /* Its process has ended or it has passed the node timeout, so its clients are gone too. */
};

/* Where clients of the stream protocol are told to reach a node. */
struct stream_endpoint {
    struct bytes host; /* At most 255 bytes. */
    uint16_t port;     /* Zero if the node has no such listener, or has not said so yet. */
};

static inline bool node_is_forgotten(const struct cluster_node *node)
{
    return node->marks & NODE_FORGOTTEN;
}

/* These give NULL if there is no such node. Only a lookup by id finds a forgotten node. */
struct cluster_node *node_by_id(const struct broker *broker, uint64_t id);
struct cluster_node *node_by_name(const struct broker *broker, struct bytes name);
/* Whether an operator means the node `name` by `given`. As in rabbitmqctl, a name without a host is one on `own_host`.
 * RabbitMQ's default name, "rabbit", also stands for ours. */
bool node_name_matches(struct bytes name, struct bytes given, struct bytes own_host);
/* For a log line or a listing. */
const char *node_name(const struct broker *broker, uint64_t id);
size_t nodes_count(const struct broker *broker);
uint64_t nodes_own_id(const struct broker *broker);
/* Whether this run of this node is known to the topology. */
bool nodes_have_booted(const struct broker *broker);
/* Whether this node is under maintenance, and takes no clients. A restart ends that. */
bool broker_is_drained(const struct broker *broker);
/* Whether the node is up and not drained, and so should lead queues. */
bool node_is_available(struct broker *broker, const struct cluster_node *node);

/* Whether the node is down but not gone, and so may still be serving clients out of this node's sight. */
bool node_is_silent(struct broker *broker, uint64_t id);
/* Updates which nodes are down and gone. Returns whether a node is newly gone. */
bool nodes_update_liveness(struct broker *broker);
/* Whether a majority may be running out of this node's reach, and may take it for gone. */
bool nodes_may_presume_self_gone(struct broker *broker, bool was_paused);
/* Whether at least one node may take this one for gone, and may find a majority without it to act on that. */
bool nodes_one_may_presume_self_gone(struct broker *broker);
/* Whether every member has announced this version, those that are down included, and no older node is joining. */
bool nodes_support(struct broker *broker, enum feature_version version);
/* The newest feature version that the node's link shows or, while it is down, that it announced at its last start. */
unsigned node_supported_version(struct broker *broker, const struct cluster_node *node);

/* The host is borrowed until the topology next changes. */
struct stream_endpoint node_stream_endpoint(const struct cluster_node *node, bool tls);
struct cluster_node *node_put(struct broker *broker, uint64_t id, struct bytes name, struct bytes address,
                              uint64_t applied_index);
bool node_address_has_host(struct bytes address);
void nodes_free(struct broker *broker);
