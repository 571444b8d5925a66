/* broker.h: one node's vhosts, users and queues, and their starting and stopping.
 * Front ends act on it through a client: see client.h, operations.h and route.h.
 * Ownership: `loop` and `store` are borrowed and outlive the broker. Threading: loop thread only. */
#pragma once

#include "broker/model/bulk_delete.h"
#include "broker/model/nodes.h"
#include "broker/nodes/cluster_controller.h"
#include "broker/remote/remote.h"
#include "broker/routing/route.h"
#include "broker/stats/alarms.h"
#include "broker/stats/meter.h"
#include "broker/topology/topology.h"
#include "core/base/hash.h"
#include "queues/cache.h"
#include "queues/queue.h"

/* Borrowed, for the life of the broker. */
struct broker_options {
    /* What a new data directory starts with. The tags are separated by spaces. */
    const char *default_vhost, *default_user, *default_password, *default_tags;
    const char *default_configure, *default_write, *default_read;
    bool starts_empty;                 /* With none of that. */
    const struct ring *loopback_users; /* Of char pointers: the users who may log in only from this machine. */
    size_t cache_budget;
    const char *node_name;
    const char *cluster_name; /* May be NULL. */
    enum queue_type default_queue_type;
    struct alarm_options alarms;

    struct mesh_dialer *dialer;  /* NULL for a node that stands alone, which needs none of the rest. */
    const char *cluster_address; /* Where other nodes reach this one: "host:port", or ":port" for any host. */
    const struct ring *peers;    /* Of char pointers: addresses. */
    const char *joined_peer;     /* One more, or NULL. */
    uint64_t node_timeout;       /* Milliseconds of silence after which a node's clients count as gone. */
    int64_t queue_leader_locator, stream_leader_locator; /* An enum leader_locator, or LOCATOR_OTHER_NODE. */
};

struct broker {
    struct loop *loop;
    struct broker_options options;
    struct queue_host host;
    struct message_cache cache;
    struct cluster cluster;
    struct topology topology;
    struct cluster_controller controller;
    struct remote remote;
    struct alarms alarms;
    struct meters meters;
    struct route dead_letter_route;

    /* The state that the topology's commands change. */
    struct hash_table vhosts, users, parameters;
    struct hash_table queues; /* By id. */
    struct list nodes;

    uint64_t generation;       /* Rises with every change that could outdate a cached route or permission. */
    bool recovering;           /* Queues are opened only once the topology has been replayed. */
    bool merging;              /* A snapshot is being taken in, and it alone says which exchanges go. */
    struct hash_table clients; /* By id. */
    uint64_t last_client_id, last_rank;
    struct list deletions, redeclarations;
    struct hash_table absent_consumers; /* By queue id; see absent_consumers.h. */
    struct bulk_deletes bulk_deletes;
    uint32_t policy_update_count;
    struct list closed_reply_queues;
    struct task destroy_closed;
};

/* Blocks while it recovers. `ready` completes when clients may come. Returns NULL and fills `err` on failure. */
struct broker *broker_open(struct loop *loop, struct store *store, const struct broker_options *options,
                           struct request *ready, struct error *err);
/* Sends every client away. The caller then runs the loop until they have gone, calls mesh_shut(), runs it until the
 * store is idle, and calls broker_close(). */
void broker_stop(struct broker *broker);
void broker_close(struct broker *broker);

/* Submits the vhost and the user that a new cluster starts with. */
void broker_seed(struct broker *broker);
void broker_close_clients(struct broker *broker, const struct error *reason);
/* Whether it is under maintenance, and takes no clients. */
bool broker_is_drained(const struct broker *broker);
