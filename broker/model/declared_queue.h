/* declared_queue.h: a queue as the topology has it, with this node's copy of it and the handle that clients use. */
#pragma once

#include "broker/model/vhost.h"

enum { TOPOLOGY_LOG_ID = 0 /* The id of a queue is also that of its log, and counts from 1. */ };
/* Keeps the ids of reply queues apart from those that the topology gives out. */
#define REPLY_QUEUE_ID_BIT (UINT64_C(1) << 63)

struct declared_queue {
    struct queue_identity identity;
    struct vhost *vhost;
    struct queue *local;          /* This node's copy, if it has one. */
    struct queue *handle;         /* What clients use: the local copy or a proxy. NULL until opened. */
    uint64_t home;                /* The node of its first member. */
    struct placement *placement;  /* NULL if the home is its only member ever; see placement_of(). */
    uint64_t leader, leader_term; /* The node that serves it, as far as this one knows. */
    uint64_t counted_for;
    struct list sessions; /* See remote.h. */
    struct list watches;
    struct policy_match policies;
    struct bytes structure; /* The settings from policies that were fixed at its declaration. */
    struct destination destination;
    struct hash_link by_name, by_id;
    uint64_t owner;      /* The client to whom it is exclusive, or zero. */
    uint64_t owner_user; /* The id of that client's user; see exclusive.h. */
    struct list in_owner;
    uint64_t lifted_fence; /* The number of its last deletion that was cancelled; see fence.h. */
    struct fence *fence;   /* NULL unless this node serves it, and has it fenced. */
    struct meter *meter;
    struct exchange *delays_for; /* The exchange whose delayed store this is, or NULL. */
    bool delete_pending;         /* This node has submitted its deletion, so it counts as missing. */
    bool for_replies;
    bool has_new_arguments; /* They are no longer those that it was allocated with. */
    bool copy_damaged;      /* Its copy here is damaged, and others are not. */
};

/* A weak reference to a queue that may be deleted at any time. It lives inside its user. */
struct queue_watch {
    struct declared_queue *queue; /* NULL once the queue has been deleted. */
    struct list in_queue;
    struct task *gone;
};

/* A lookup by name does not find a queue whose deletion is pending. */
struct declared_queue *declared_queue_find(const struct vhost *vhost, struct bytes name);
struct declared_queue *declared_queue_by_id(const struct broker *broker, uint64_t id);
/* The id for a queue: `stored`, or the next if that is zero. Returns zero if the topology contradicts itself. */
uint64_t declared_queue_take_id(struct broker *broker, uint64_t stored, struct error *err);
/* A new queue passes NULL for `structure`, and gets it from the policies. */
struct declared_queue *declared_queue_create(struct broker *broker, struct vhost *vhost, const struct queue_spec *spec,
                                             uint64_t id, const struct bytes *structure);
/* A classic queue on that node which is no part of the topology. It has no handle yet. */
struct declared_queue *declared_queue_create_unlogged(struct vhost *vhost, struct bytes name, uint64_t node);
/* Creates the delayed store of `exchange`. */
void declared_queue_create_for(struct exchange *exchange, struct vhost *vhost, const struct queue_spec *spec,
                               uint64_t id);
void declared_queue_apply_policies(struct declared_queue *queue);
/* Only for arguments that a policy could change too. */
void declared_queue_set_arguments(struct declared_queue *queue, struct bytes arguments);
/* Opens or removes this node's copy, as its placement says, and gives it a handle. */
void declared_queue_open(struct broker *broker, struct declared_queue *queue);
void declared_queue_destroy(struct broker *broker, struct declared_queue *queue, bool delete);
/* Both make the meter sample the queue's length until it is empty. Call the first when messages may have come. The
 * second acts only if the queue holds messages, such as those from before a restart. */
void declared_queue_follow(struct declared_queue *queue);
void declared_queue_watch_length(struct declared_queue *queue);
/* The messages that have died, been refused or been skipped on this node since its start. */
uint64_t declared_queue_failures(const struct declared_queue *queue);
/* Zeros unless it is a classic or quorum queue that is served here. */
struct queue_details declared_queue_own_details(const struct declared_queue *queue, bool with_head);
void queue_count_activity(const struct queue *handle, enum counter counter, uint64_t amount);
/* Whether the client `owner` may use it. If `strict`, it must also be exclusive exactly when `owner` is not zero. */
bool declared_queue_check_owner(const struct declared_queue *queue, uint64_t owner, bool strict, struct error *err);

static inline void queue_watch_begin(struct queue_watch *watch, struct declared_queue *queue, struct task *gone)
{
    *watch = (struct queue_watch){.queue = queue, .gone = gone};
    list_add(&queue->watches, &watch->in_queue);
}

static inline void queue_watch_end(struct queue_watch *watch)
{
    watch->queue = NULL;
    list_remove(&watch->in_queue);
}

/* A durable queue with a pending deletion still takes messages, because it stays if this node stops before the deletion
 * commits. A queue without a handle is left from an earlier boot, and about to be deleted. */
static inline bool declared_queue_takes_messages(const struct declared_queue *queue)
{
    return queue->handle && (!queue->delete_pending || queue->identity.spec.durable);
}

static inline struct declared_queue *declared_queue_at(struct destination *destination)
{
    return CONTAINER_OF(destination, struct declared_queue, destination);
}

static inline bool declared_queue_is_served_here(const struct declared_queue *queue)
{
    if (!queue->local || queue->copy_damaged || !queue_is_serving(queue->local))
        return false;
    /* Other nodes would otherwise reach a classic queue under policies that no longer hold. Publishes to any other
     * queue wait in their proxies while it is not served, which is better than a refusal. */
    const struct queue_host *host = queue->local->host;
    return traits_of(&queue->identity).is_replicated ? !host->is_presumed_gone : !host->is_outdated;
}

/* Zeros unless the queue is served here, so that the figures of all nodes add up to the queue's. */
static inline struct queue_counts declared_queue_own_counts(const struct declared_queue *queue)
{
    return declared_queue_is_served_here(queue) ? queue_count(queue->local) : (struct queue_counts){0};
}

/* The entries that the slowest member lacks. Zero unless the queue is served here. */
static inline uint64_t declared_queue_replica_lag(const struct declared_queue *queue)
{
    const struct replica *replica = declared_queue_is_served_here(queue) ? queue->local->replica : NULL;
    return replica && replica->group ? replica_status(replica).lag : 0;
}

static inline struct declared_queue *declared_queue_of(const struct queue *handle)
{
    return CONTAINER_OF(handle->identity, struct declared_queue, identity);
}

static inline bool declared_queue_is_remote(const struct declared_queue *queue)
{
    return queue->handle && queue->handle != queue->local;
}

/* Whether it is a delayed store or an MQTT store, which no client, policy, limit or listing sees. */
static inline bool declared_queue_is_hidden(const struct declared_queue *queue)
{
    return queue->delays_for || queue == queue->vhost->mqtt_store;
}

/* NULL unless the exchange delays. */
static inline struct declared_queue *delayed_store_of(const struct exchange *exchange)
{
    return exchange->delayed_store ? declared_queue_at(exchange->delayed_store) : NULL;
}
