/* queue.h: the one interface through which every type of queue is reached.
 * Nothing here blocks. What cannot be answered at once takes a request or a confirm token, and completes later.
 * Ownership: a struct queue lives inside its type's own struct, which `close` frees.
 * Threading: loop thread only. */
#pragma once

#include "cluster/replica.h"
#include "core/message/death.h"
#include "policy/settings.h"
#include "queues/confirm_tracker.h"
#include "queues/consumer.h"
#include "queues/query.h"

struct queue;

/* What has become of the messages that no consumer took, since the node started. */
struct loss_counts {
    uint64_t dead_lettered[DEATH_REASON_COUNT];
    uint64_t dropped[DEATH_REASON_COUNT]; /* Because there is no dead-letter exchange, or no target takes them. */
    uint64_t refused;                     /* Publishes, because the queue was full. */
    uint64_t duplicates;                  /* Publishes that were confirmed and dropped, having been seen before. */
    uint64_t undecodable;                 /* Messages of a stream that an AMQP reader could not decode. */
    uint64_t skipped;                     /* Messages that retention removed before a reader or a group had them. */
};

/* What the queues of one node share, and how they reach up to the broker. */
struct queue_host {
    struct loop *loop;
    struct store *store;
    struct cluster *cluster;
    struct message_cache *cache;
    struct tiering *tiering; /* For streams. NULL unless the node has an object store. */
    /* The queue should be deleted. The host does that later, not inside this call. */
    void (*discard)(struct queue_host *host, struct queue *queue);
    /* The queues that a dead letter from `from` goes to, as struct queue pointers that last until the next call or
     * task. NULL if its exchange is missing. */
    const struct ring *(*route)(struct queue_host *host, struct queue *from, const struct message *message);
    /* Routes a message whose delay is over, from the exchange that held it. NULL if the bindings are not known yet. */
    const struct ring *(*route_delayed)(struct queue_host *host, struct queue *from, const struct message *message);
    /* The queue has started or stopped serving. If it has stopped, it has dropped its consumers, failed its requests
     * and refused its confirm tokens. A proxy retries all of those with the next leader. */
    void (*changed_role)(struct queue_host *host, struct queue *queue);
    /* Whether this node has not heard from the topology's leader within the failure timeout. That a message matches no
     * queue, or that its exchange is missing, then proves nothing. */
    bool (*is_cut_off)(struct queue_host *host);
    /* Whether another broker is being moved here. A queue may then seem unused because its users are still there. */
    bool (*is_migrating)(struct queue_host *host);
    /* This node has just started, and may have missed changes of policies and bindings, so nothing may expire or be
     * trimmed. Every queue is reconfigured when that ends. */
    bool is_outdated;
    bool stopping; /* Set before the clients are disconnected. */
    /* The other nodes may presume this one gone and delete its queues without a fence, so those confirm nothing. */
    bool is_presumed_gone;
    /* If the loop's time reaches this, the process was paused long enough to be presumed gone. Zero for never. */
    uint64_t pause_deadline;
    bool is_evicting;          /* Set while the node disconnects all clients, to stop or to be drained. */
    struct loss_counts losses; /* Of all queues, deleted ones included. */
    size_t unpacked_size;      /* Of the compressed batches that the readers of streams hold. */
    bool compacting;           /* Only one stream compacts at a time, which bounds the memory. */
    uint64_t compacted;        /* Messages that compaction has removed here. */
};

/* Whether a message that matches no queue here would match none on the other nodes either. */
static inline bool queue_host_knows_topology(struct queue_host *host)
{
    return !host->is_cut_off(host) && !host->is_outdated;
}

/* Checked for each publish, because a process that resumes reads its clients before any timer fires. */
static inline bool queue_host_pause_exceeded(const struct queue_host *host)
{
    return host->pause_deadline && host->loop->now >= host->pause_deadline;
}

/* The numbers are sent between nodes. */
enum outcome {
    OUTCOME_ACK,
    OUTCOME_REJECT,
    OUTCOME_REQUEUE,
    OUTCOME_RELEASE, /* The message never reached the client, and is requeued unchanged. */
    OUTCOME_FAIL,    /* As OUTCOME_REQUEUE, but the client has tried it: basic.reject, and not basic.nack. */
};

/* What only AMQP 1.0 says of a requeue or a reject. Only a queue that counts deliveries keeps it. */
struct outcome_details {
    bool is_release;          /* The requeue is no failure. */
    struct bytes annotations; /* To add to the message; see amqp10_with_annotations(). Borrowed. */
};

/* For one message, over all its modifications. */
enum { ANNOTATIONS_COUNT_MAX = 64, ANNOTATIONS_SIZE_MAX = 64 * 1024 };

struct settlement {
    uint64_t first_id, count;
    enum outcome outcome;
    struct confirm_token token; /* Answered when the settlement is durable. */
    bool follows;               /* Continues the settlement before it: one frame of the client caused both. */
    struct outcome_details details;
};

struct queue_counts {
    uint64_t ready, unacked;
    uint32_t consumers;
    uint64_t ready_size;   /* Of their bodies. */
    uint64_t dead_letters; /* Not yet safe in their targets. */
    /* The rest is known only where the queue is served. `waiting` and `blocked` are part of `ready`. */
    uint64_t waiting; /* For their next attempt. */
    uint64_t blocked; /* Behind an earlier message of their group. */
    uint32_t paused_groups;
    uint64_t parked; /* Kept aside, and in none of the other counts. */
};

/* What only monitoring asks of the node that serves a classic or quorum queue. */
struct queue_details {
    uint64_t unacked_size;
    uint64_t dead_size; /* Of the parked messages, and of the dead letters that no target has taken yet. */
    uint64_t persistent, persistent_size;
    uint64_t memory;         /* Bytes of its messages that are in memory. */
    uint64_t head_timestamp; /* The timestamp property of its oldest message, or zero. */
    uint64_t used_at;        /* Milliseconds since 1970. */
    double utilisation;      /* The recent share of the time in which a consumer could take a message. */
};

/* See the functions below. */
struct queue_ops {
    bool (*publish)(struct queue *queue, struct message *message, struct confirm_token token);
    void (*await_room)(struct queue *queue, struct task *task); /* NULL if the store decides. */
    /* Sets the consumer's `attachment` and `state`. */
    bool (*attach)(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err);
    void (*purge)(struct queue *queue, struct request *request);
    void (*catch_up)(struct queue *queue, struct request *request);
    void (*ask)(struct queue *queue, struct query *query); /* NULL if it takes none. */
    struct queue_counts (*count)(struct queue *queue);
    /* `reconfigure` follows a change of settings. It and `stop` are called only on this node's own copy. */
    void (*reconfigure)(struct queue *queue);
    /* The broker is stopping: logs what is known only in memory. */
    void (*stop)(struct queue *queue);
    /* Drops its consumers, fails its requests and frees it. With `delete`, its messages go too. */
    void (*close)(struct queue *queue, bool delete);
};

/* Stands before a queue, and may keep or refuse what is published to it. */
struct publish_gate {
    bool (*publish)(struct queue *queue, struct message *message, struct confirm_token token);
    /* Returns false, and leaves the task, if the gate has room. */
    bool (*await_room)(struct queue *queue, struct task *task);
};

/* What the broker knows of a queue before it exists. All of it is borrowed, and outlives the queue. */
struct queue_identity {
    struct queue_spec spec;
    uint64_t id;       /* Also its log's; never reused. */
    const char *label; /* As in "queue 'q' in vhost '/'". */
    const struct settings *settings;
    uint64_t member;                /* This node's id in a replicated queue's group. */
    const struct members *founders; /* As in struct replica_spec; read only while it is opened. */
    bool is_paused;                 /* Consumers get nothing. `reconfigure` follows a change. */
    struct publish_gate *gate;      /* Mostly NULL. */
};

static inline struct queue_traits traits_of(const struct queue_identity *identity)
{
    return queue_traits(identity->spec.type);
}

struct queue {
    const struct queue_ops *ops;
    struct queue_host *host;
    struct queue_identity *identity;
    struct replica *replica;           /* NULL unless its log is here and sound. */
    struct loss_counts *losses;        /* NULL until there is one. */
    bool is_fenced, refuses_consumers; /* While it is being deleted; see broker/remote/fence.h. */
};

static inline int64_t queue_setting(const struct queue *queue, enum setting setting, int64_t fallback)
{
    return settings_integer(queue->identity->settings, setting, fallback);
}

/* A member that does not lead takes no operation but `count`, `reconfigure`, `stop` and `close`. */
static inline bool queue_is_serving(const struct queue *queue)
{
    return !queue->replica || queue->replica->serving;
}

bool queue_publish_fenced(struct queue *queue, struct message *message, struct confirm_token token);

static inline bool queue_publish_past_gate(struct queue *queue, struct message *message, struct confirm_token token)
{
    if (queue->is_fenced || queue->host->is_presumed_gone || queue_host_pause_exceeded(queue->host))
        return queue_publish_fenced(queue, message, token);
    return queue->ops->publish(queue, message, token);
}

/* Returns false if the sender should now wait for queue_await_room(). The message has been taken either way. */
static inline bool queue_publish(struct queue *queue, struct message *message, struct confirm_token token)
{
    if (queue->identity->gate)
        return queue->identity->gate->publish(queue, message, token);
    return queue_publish_past_gate(queue, message, token);
}

/* Runs `task` when the queue can take more, or has gone. */
void queue_await_room(struct queue *queue, struct task *task);

/* Deliveries start with the first queue_resume(). */
bool queue_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err);
/* A proxy accepts any consumer at first, so its attach is not final, and queue_await_attach() completes with the real
 * answer. A consumer that pulls need not wait for that, because its drain fails instead. */
static inline bool queue_attach_is_final(const struct consumer *consumer)
{
    return !consumer->attachment->await_attach;
}

static inline void queue_await_attach(struct consumer *consumer, struct request *request)
{
    consumer->attachment->await_attach(consumer, request);
}

/* The next eight do nothing for a consumer that is not attached. */
void queue_resume(struct consumer *consumer);
/* Grants a consumer that pulls so much credit. Completes, with the number of deliveries, when the credit is used up or
 * no message is ready. The rest of the credit then lapses. */
void queue_drain(struct consumer *consumer, uint32_t credit, struct request *request);
/* Replaces the credit of a consumer that grants it. */
void queue_set_credit(struct consumer *consumer, uint32_t credit);
/* For a consumer that grants credit. Completes when that is used up, or the queue has nothing more for it now. It may
 * fail if the queue has no leader. */
void queue_await_drained(struct consumer *consumer, struct request *request);
void queue_settle(struct consumer *consumer, const struct settlement *settlement);
/* Stops or restarts the visibility timeout of its deliveries, around a time in which its acks cannot be read. */
void queue_pause_timeout(struct consumer *consumer, bool paused);
/* While any consumer suspends it, a queue delivers to none, and leaves its limits for later. Detaching ends that too.
 * It does nothing unless queue_can_suspend(). */
void queue_suspend(struct consumer *consumer, bool suspends);
bool queue_can_suspend(const struct consumer *consumer);
/* Stops the deliveries. Those already made can still be settled. */
void queue_cancel(struct consumer *consumer);
/* Cancels the consumer, and requeues its unsettled deliveries. */
void queue_detach(struct consumer *consumer);

/* Completes, with the number removed, when their removal is durable. */
static inline void queue_purge(struct queue *queue, struct request *request)
{
    queue->ops->purge(queue, request);
}

/* Completes when all that was asked of the queue before shows in queue_count(). Counts as a use of the queue. */
static inline void queue_catch_up(struct queue *queue, struct request *request)
{
    queue->ops->catch_up(queue, request);
}

/* Restarts the timer after which an unused queue expires. The queue must be serving. */
void queue_reset_expiry(struct queue *queue);
/* Completes when the fence and all before it have committed. The queue must be serving from an intact log. */
void queue_log_fence(struct queue *queue, uint64_t number, struct request *request);

void queue_ask(struct queue *queue, struct query *query);

static inline struct queue_counts queue_count(struct queue *queue)
{
    return queue->ops->count(queue);
}

/* For the queue types. */
/* Follows each attempt to deliver for a drain. Completes its request and returns false, unless it should go on. */
bool queue_continue_drain(struct request *request, bool delivered);
void queue_drop_consumer(struct consumer *consumer, const struct error *cause);
/* Fails every request on the list, because the queue is going. */
void queue_fail_requests(struct queue *queue, struct list *requests);
/* Fills `err` for a queue that is being deleted, and returns false. */
bool queue_describe_deletion(const struct queue *queue, struct error *err);
/* Turns a fault of the store into the error that a client gets. */
void queue_describe_fault(const struct queue *queue, const struct error *fault, struct error *err);
struct loss_counts *queue_losses(struct queue *queue);
/* Adds to one member of struct loss_counts, for the queue and for the node. */
#define QUEUE_COUNT_LOSS(queue, member, amount)                                                                        \
    do {                                                                                                               \
        queue_losses(queue)->member += (amount);                                                                       \
        (queue)->host->losses.member += (amount);                                                                      \
    } while (0)
/* Counts a dropped message and logs it, at a bounded rate. `why` tells why it was not dead-lettered. */
void queue_count_dropped(struct queue *queue, enum death_reason reason, const char *why);
void queue_count_refused(struct queue *queue);
/* Completes a query of a kind that the queue does not take. */
void queue_refuse_query(struct queue *queue, struct query *query);
