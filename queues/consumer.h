/* consumer.h: a consumer as a queue sees it, and the credit that it gives the queue.
 * A queue delivers while the consumer has both credit and room. Credit counts messages, and is the client's to give:
 * either directly, or as a prefetch, which each settlement renews. Room is the broker's own flow control, and depends
 * on bytes. Ownership: a struct consumer lives inside its user's own struct. Threading: loop thread only. */
#pragma once

#include "core/message/message.h"
#include "queues/request.h"

struct delivery {
    struct message *message; /* Borrowed. */
    uint64_t id;             /* Consecutive for one consumer. */
    bool redelivered;
    uint64_t remaining;     /* Messages still ready in the queue. */
    uint64_t offset;        /* In a stream. */
    uint32_t failure_count; /* The counted requeues that were not plain releases. */
};

/* A queue calls these in the middle of its own work, so they must not call back into it. */
struct consumer_ops {
    /* After a false result the queue sends nothing more until queue_resume(). NULL if there is always room. */
    bool (*has_room)(struct consumer *consumer);
    void (*deliver)(struct consumer *consumer, const struct delivery *delivery);
    /* The queue has detached the consumer, because the queue was deleted or, with a `cause`, cannot be read. */
    void (*dropped)(struct consumer *consumer, const struct error *cause);
    /* The queue has lost its leader, and will attach the consumer to the next. May be NULL. */
    void (*interrupted)(struct consumer *consumer);
};

struct request;
struct settlement;

/* The queue's side of an attached consumer. See the functions of these names in queue.h. */
struct attachment_ops {
    void (*settle)(struct consumer *consumer, const struct settlement *settlement);
    void (*detach)(struct consumer *consumer); /* Follows `cancel`, and frees the consumer's `state`. */
    /* The rest may be NULL where there is nothing to do. */
    void (*await_attach)(struct consumer *consumer, struct request *request);
    void (*resume)(struct consumer *consumer);
    void (*drain)(struct consumer *consumer, struct request *request);
    void (*pause_timeout)(struct consumer *consumer);
    void (*cancel)(struct consumer *consumer);
    void (*suspend)(struct consumer *consumer, bool suspends); /* NULL where that is impossible. */
};

/* Bounds the deliveries that are on their way from another node to several consumers together. They must all run out of
 * room at once, as those of one connection do. A window starts zeroed, lives inside their owner, and outlives them. */
struct delivery_window {
    uint64_t id;
    size_t unreported_size; /* Bytes that the consumers have taken, and that the other node has yet to be told of. */
    struct list unreported;
};

/* What the client has asked for. */
struct consumer_options {
    bool no_ack, exclusive;
    bool shares_prefetch; /* Its channel has a limit for all its consumers together. */
    uint16_t prefetch;    /* Zero for no limit. */
    bool grants_credit;   /* It is an AMQP 1.0 link: it has no prefetch, and starts with no credit. */
};

enum consumer_mode {
    CONSUMER_PUSH,
    CONSUMER_MEMBERSHIP, /* Reads a stream elsewhere, and is only told when it may; see group_membership.h. */
    CONSUMER_PULL,       /* Takes messages only through queue_drain(), and is not counted as a consumer. */
    CONSUMER_INTERNAL,   /* Pulls for the broker, as redrive does. No timeout, and requeues are not counted. */
};

/* Why a consumer is being cancelled and detached. */
enum consumer_exit {
    EXIT_BY_CLIENT,
    EXIT_EVICTED, /* The broker sends it away, so its requeues do not count towards the delivery limit. */
    EXIT_CUT_OFF, /* Evicted because its node is out of reach. Its client may not have stopped yet. */
};

struct consumer {
    const struct consumer_ops *ops;
    struct consumer_options options;
    enum consumer_mode mode;
    enum consumer_exit exit;
    struct delivery_window *window; /* May be NULL. A change takes effect at the next queue_resume(). */
    uint16_t partition;             /* One more than the stream's place in a super stream, or zero. */
    uint64_t rank;                  /* Orders the members of a stream's consumer group by the time that they joined. */

    /* The queue sets the rest. */
    struct queue *queue; /* NULL unless it is attached. */
    const struct attachment_ops *attachment;
    void *state;
    int64_t credit;
    uint64_t first_settleable_id; /* Deliveries with lower ids were requeued at a failover, so settling them fails. */
    uint64_t start;               /* The offset at which a stream's consumer began; UINT64_MAX if it began at a time. */
    bool is_single_active, is_cancelled;
    bool is_timeout_paused; /* See queue_pause_timeout(). */
};

static inline bool consumer_pulls(const struct consumer *consumer)
{
    return consumer->mode >= CONSUMER_PULL;
}

/* The rest is for the queue types. */
static inline bool consumer_has_prefetch(const struct consumer *consumer)
{
    return consumer->options.prefetch && !consumer->options.no_ack;
}

static inline bool consumer_has_room(struct consumer *consumer)
{
    return !consumer->ops->has_room || consumer->ops->has_room(consumer);
}

static inline void consumer_deliver(struct consumer *consumer, const struct delivery *delivery)
{
    consumer->credit--;
    consumer->ops->deliver(consumer, delivery);
}

/* Call it when `count` deliveries have been settled or requeued. */
static inline void consumer_renew_credit(struct consumer *consumer, uint64_t count)
{
    if (consumer_has_prefetch(consumer))
        consumer->credit += (int64_t)count;
}
