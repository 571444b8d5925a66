/* state.h: what the parts of the broker share. Only broker/ includes this; other folders use the functions of broker.h.
 * Threading: loop thread only. */
#pragma once

#include "broker/model/bulk_delete.h"
#include "broker/model/declared_queue.h"
#include "broker/model/nodes.h"
#include "broker/model/options.h"
#include "broker/model/quota.h"
#include "queues/cache.h"

struct topology;

/* How the model tells higher folders of its changes. broker.c connects them. */
struct broker_hooks {
    struct queue *(*open_proxy)(struct broker *broker, struct declared_queue *queue);
    void (*changed_role)(struct broker *broker, struct declared_queue *queue);
    void (*found_damaged_copy)(struct broker *broker, const struct declared_queue *queue);
    void (*deleting_queue)(struct declared_queue *queue);
    struct declared_queue *(*find_reply_queue)(struct vhost *vhost, struct bytes name);
    void (*set_tracing)(struct vhost *vhost, bool on);
    void (*applied_policies)(struct topology *topology);
    void (*auto_deleting_exchange)(struct vhost *vhost, struct exchange *exchange);
    void (*resume_deletions)(struct broker *broker);
};

struct broker {
    struct loop *loop;
    struct broker_options options;
    struct queue_host host;
    struct message_cache cache;
    struct cluster cluster;
    struct alarms alarms;
    struct meters meters;
    struct quotas quotas;

    /* These belong to higher folders, and are opaque here. */
    const struct broker_hooks *hooks;
    struct topology *topology;
    struct remote *remote;
    struct announcements *announcements;
    struct route *dead_letter_route;
    struct cluster_controller *controller;
    struct audit *audit;
    struct login_throttle *login_throttle;

    /* The state that the topology's commands change. */
    struct hash_table vhosts, users, parameters;
    struct hash_table queues; /* By id. */
    struct list nodes;

    uint64_t generation;       /* Rises with every change that could outdate a cached route or permission. */
    bool recovering;           /* Queues are opened only once the topology has been replayed. */
    bool merging;              /* A snapshot is being taken in, and it alone says which exchanges go. */
    struct hash_table clients; /* By id. */
    uint64_t last_client_id, last_rank;
    struct list deletions, vhost_deletions, redeclarations;
    struct hash_table absent_consumers; /* By queue id; see absent_consumers.h. */
    struct bulk_deletes bulk_deletes;
    uint32_t policy_update_count;
    struct task *parameter_watcher;
    bool has_marked_vhosts; /* Some vhost may be marked as being deleted. */
    struct list closed_reply_queues;
    struct task destroy_closed;
};
