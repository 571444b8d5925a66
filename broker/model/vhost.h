/* vhost.h: a vhost's exchanges, queues and policies. What changes them here is called only while applying a command.
 * A vhost is described by a field table:
 *
 *   description, tags (separated by commas), default_queue_type, max-connections, max-queues (negative for no limit),
 *   protected_from_deletion (boolean)
 */
#pragma once

#include "broker/model/placement.h"
#include "exchange/router.h"
#include "policy/policy.h"
#include "queues/queue.h"

struct broker;

#define VHOST_DESCRIPTION BYTES("description")
#define VHOST_TAGS BYTES("tags")
#define VHOST_DEFAULT_QUEUE_TYPE BYTES("default_queue_type")
#define VHOST_PROTECTED BYTES("protected_from_deletion")
#define VHOST_MAX_CONNECTIONS BYTES("max-connections")
#define VHOST_MAX_QUEUES BYTES("max-queues")

struct vhost {
    struct broker *broker;
    struct hash_link by_name;
    struct bytes name, description;
    struct hash_table exchanges, queues, parameters;
    struct policies policies;
    struct router router;

    /* These are this node's own, and not logged. */
    uint32_t connection_count;
    struct meter *meter;
    struct hash_table reply_queues; /* See reply_queue.h. */
    struct policy_update *update;   /* NULL unless one is running. */
    struct tracer *tracer;          /* NULL unless tracing is on. */
};

/* A queue as the topology has it. */
struct declared_queue {
    struct queue_identity identity;
    struct vhost *vhost;
    struct queue *local;          /* This node's copy, if it has one. */
    struct queue *handle;         /* What clients use: that, or a proxy. NULL until it is opened. */
    uint64_t home;                /* The node of its first member. */
    struct placement *placement;  /* NULL if that is all there is to say; see placement_of(). */
    uint64_t leader, leader_term; /* The node that serves it, as far as this one knows. */
    uint64_t counted_for;
    struct list sessions; /* See remote.h. */
    struct list watches;
    struct policy_match policies;
    struct bytes structure; /* What policies gave it at its declaration that cannot change. */
    struct destination destination;
    struct hash_link by_name, by_id;
    uint64_t owner;      /* The client to whom it is exclusive, or zero. */
    uint64_t owner_user; /* The id of that client's user; see exclusive.h. */
    struct list in_owner;
    uint64_t lifted_fence; /* The number of its last deletion that was cancelled; see fence.h. */
    struct fence *fence;   /* NULL unless this node serves it, and has it fenced. */
    struct meter *meter;
    struct exchange *delays_for; /* NULL but for its waiting room; see delayed_store.h. */
    bool delete_pending; /* This node has submitted its deletion, which must happen however late. So it counts as
                            missing. */
    bool for_replies;
    bool copy_damaged; /* Its copy here is damaged, and others are not. */
};

/* A hold on a queue that may go at any time. It lives inside its user. */
struct queue_watch {
    struct declared_queue *queue; /* NULL once it has gone. */
    struct list in_queue;
    struct task *gone;
};

/* As in "queue 'q' in vhost '/'". */
struct label {
    char text[560];
};

struct label vhost_label(const struct vhost *vhost, enum destination_kind kind, struct bytes name);
/* Fills `err` with the usual text for a missing queue or exchange, and returns false. */
bool vhost_lacks(const struct vhost *vhost, enum destination_kind kind, struct bytes name, struct error *err);

struct vhost *vhost_find(const struct broker *broker, struct bytes name);
/* The default exchange and the amq.* set. */
void vhost_add_standard_exchanges(struct vhost *vhost);
/* It starts with those. */
struct vhost *vhost_create(struct broker *broker, struct bytes name);
/* With `delete`, the queues' messages go too. */
void vhost_destroy(struct broker *broker, struct vhost *vhost, bool delete);
/* Replaces those entries of its description that are given. */
void vhost_update(struct vhost *vhost, struct bytes description);
bool vhost_is_protected(const struct vhost *vhost);
/* Brings the exchange in line with the policies. */
void vhost_apply_policies(const struct vhost *vhost, struct exchange *exchange);
enum queue_type vhost_default_queue_type(const struct broker *broker, const struct vhost *vhost);
/* For a queue whose arguments name none. */
enum queue_type vhost_type_for_queue(const struct broker *broker, const struct vhost *vhost,
                                     const struct queue_spec *spec);
/* Whether there is room for `count` more queues, of which `new_queue` is the last. */
bool vhost_check_queue_limit(const struct vhost *vhost, struct bytes new_queue, size_t count, struct error *err);
/* What a binding can lead to; NULL if it is missing. */
struct destination *vhost_find_destination(const struct vhost *vhost, enum destination_kind kind, struct bytes name);

struct exchange *vhost_find_exchange(const struct vhost *vhost, struct bytes name);
void vhost_add_exchange(struct vhost *vhost, const struct exchange_spec *spec);
bool vhost_check_exchange(const struct vhost *vhost, const struct exchange *current, const struct exchange_spec *wanted,
                          struct error *err);
/* These three also delete the auto-delete exchanges that lose their last binding. */
void vhost_delete_exchange(struct vhost *vhost, struct exchange *exchange);
void vhost_unbind(struct vhost *vhost, struct binding *binding);
void vhost_unbind_all(struct vhost *vhost, struct destination *destination);

/* In declared_queue.c. The first does not find one that is leaving. */
struct declared_queue *declared_queue_find(const struct vhost *vhost, struct bytes name);
struct declared_queue *declared_queue_by_id(const struct broker *broker, uint64_t id);
/* The id for a queue: `stored`, or the next if that is zero. Returns zero if the topology contradicts itself. */
uint64_t declared_queue_take_id(struct broker *broker, uint64_t stored, struct error *err);
/* A new queue passes NULL for `structure`, and gets it from the policies. */
struct declared_queue *declared_queue_create(struct broker *broker, struct vhost *vhost, const struct queue_spec *spec,
                                             uint64_t id, const struct bytes *structure);
/* The waiting room of `exchange`. */
void declared_queue_create_for(struct exchange *exchange, struct vhost *vhost, const struct queue_spec *spec,
                               uint64_t id);
/* Asks for this node's member to be replaced by a new one, which is rebuilt from the others. */
void declared_queue_renew(struct broker *broker, const struct declared_queue *queue);
/* The same for a member whose log could not be opened, once that is safe. */
void declared_queue_renew_if_damaged(struct broker *broker, const struct declared_queue *queue);
void declared_queue_apply_policies(struct declared_queue *queue);
/* Opens or removes this node's copy, as its placement says, and gives it a handle. */
void declared_queue_open(struct broker *broker, struct declared_queue *queue);
void declared_queue_destroy(struct broker *broker, struct declared_queue *queue, bool delete);
/* Submits a deletion that nobody waits for, and that nothing cancels. */
void declared_queue_discard(struct broker *broker, struct declared_queue *queue);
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

/* A durable one that is leaving still does, because it stays if this node stops before the deletion has committed. One
 * without a handle is left from an earlier boot, and about to go. */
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
    return !(!traits_of(&queue->identity).is_replicated ? host->is_outdated : host->is_presumed_gone);
}

/* Zeros unless it is served here, so that the figures of all nodes add up to the queue's. */
static inline struct queue_counts declared_queue_own_counts(const struct declared_queue *queue)
{
    return declared_queue_is_served_here(queue) ? queue_count(queue->local) : (struct queue_counts){0};
}

static inline struct declared_queue *declared_queue_of(const struct queue *handle)
{
    return CONTAINER_OF(handle->identity, struct declared_queue, identity);
}

static inline struct exchange *exchange_at(struct destination *destination)
{
    return CONTAINER_OF(destination, struct exchange, destination);
}
