/* receiver.h: a session's consumers, and the deliveries that its client has yet to settle: attaching, credit, delivery
 * tags, settling, timeouts, rechecking permissions, and consumers of a whole super stream.
 * Ownership: it lives inside its user, who closes it before the client. It frees each consumer once that has been
 * cancelled and its deliveries are settled. Threading: loop thread only. */
#pragma once

#include "broker/session/session.h"
#include "core/base/id_table.h"

/* A prefetch that several consumers share, on top of the credit of each. */
struct prefetch_pool {
    uint16_t limit; /* Zero for none. */
    uint64_t used;
    struct list waiters;           /* The tasks of its consumers, the one that was served longest ago first. */
    struct delivery_window window; /* Separate, so that these consumers do not hold up the connection's others. */
};

/* A consumer of a super stream has one part for each partition. All have the same tag, and share its prefetch. */
struct partition_set {
    struct list parts;
    struct prefetch_pool pool;
};

struct session_consumer {
    struct consumer consumer;
    struct receiver *receiver;
    /* A fan-out meets each consumer with a cold cache. So it has shortcuts, and counts its deliveries once a turn. */
    const struct link *link; /* NULL without a connection. */
    const struct vhost *vhost;
    uint32_t uncounted;
    enum queue_type queue_type;
    struct task count;
    struct list in_receiver;
    struct task resume;      /* Waits for the link to drain, or for its pool. */
    struct hash_link by_tag; /* Of a super stream's parts, only the first is in the table. */
    struct bytes tag, arguments;
    struct bytes queue_name; /* As the client gave it. Only a consumer in the table has it. */
    bool active;
    bool takes_replies; /* Consumes from the direct reply-to pseudo-queue. */
    uint64_t unsettled, last_tag;
    struct prefetch_pool *pool;       /* May be NULL. */
    struct partition_set *partitions; /* NULL for most. */
    struct list in_partitions;
    void *owner; /* The front end's. If it is set, the consumer stays until receiver_detach() or receiver_close(). */
};

struct sent_delivery {
    struct id_table_item tag;
    struct session_consumer *consumer;
    uint64_t id, offset;
    uint64_t time; /* On the receiver's clock, which stands still while the client's acks cannot be read. */
};

/* A queue calls these in the middle of its own work, so they must not call the receiver. */
struct receiver_ops {
    void (*deliver)(struct session_consumer *consumer, uint64_t tag, const struct delivery *delivery);
    /* The rest is needed only for consumers that are pushed to. The first says that a consumer's queue has gone. */
    void (*cancelled)(struct session_consumer *consumer);
    /* The front end must close the receiver, or detach the consumer, later in this turn. */
    void (*failed)(struct session_consumer *consumer, const struct error *err);
    /* Whether the front end is holding back frames that may be acks. */
    bool (*is_stalled)(const struct receiver *receiver);
};

struct receiver {
    const struct receiver_ops *ops;
    struct session *session;
    struct list consumers;
    struct hash_table tags;
    struct session_consumer *pending;    /* The consumer whose attach or pull awaits its queue's answer. */
    struct session_consumer *unanswered; /* The next of its parts whose answer is to be awaited. */
    struct prefetch_pool shared;
    struct id_table unacked; /* Of struct sent_delivery. */
    uint64_t last_tag;
    uint64_t last_requeued_tag; /* The highest that was requeued because its consumer ended. */
    struct transaction *transaction;
    struct bulk_settlement *bulk; /* NULL unless one is under way. */
    bool is_blocked;
    struct list blocked; /* The tasks of the consumers that wait for that to end. */

    /* See ack_timeout.c. */
    struct timer timer;
    uint64_t checked_at;    /* When that timer was set. */
    bool is_unread;         /* The client's acks could not be read when that timer last fired. */
    uint64_t unread_time;   /* Milliseconds for which that has been so, while it held deliveries. */
    uint64_t forgotten_tag; /* Deliveries up to this tag may have been forgotten after a visibility timeout. */
};

void receiver_init(struct receiver *receiver, struct session *session, const struct receiver_ops *ops);
/* Stops all deliveries. Do it for all receivers of a connection first, so that what one requeues goes to no other. */
void receiver_cancel_all(struct receiver *receiver);
/* Requeues the unsettled deliveries. A receiver can be closed more than once. */
void receiver_close(struct receiver *receiver);
/* Fails the receiver if its user may no longer read a queue that it consumes. */
void receiver_recheck_permissions(struct receiver *receiver);
/* Sets a prefetch for all its consumers of classic queues together, or for zero lifts it. */
void receiver_share_prefetch(struct receiver *receiver, uint16_t limit);
/* While it is blocked, its consumers have no room. */
void receiver_set_blocked(struct receiver *receiver, bool is_blocked);

struct consume_request {
    struct bytes queue; /* Or a super stream, for a member of a group. */
    struct bytes tag, arguments;
    struct consumer_options options;
};

/* Attaches a consumer, which becomes the pending one. The tag must be new. */
bool receiver_consume(struct receiver *receiver, const struct consume_request *wanted, struct error *err);
/* While this is true, call receiver_await_attach(), and ask again when its request has succeeded. */
bool receiver_is_attaching(struct receiver *receiver);
void receiver_await_attach(struct receiver *receiver, struct request *request);
/* Lets deliveries to the pending consumer begin. */
void receiver_start(struct receiver *receiver);
/* Does nothing if there is no consumer with that tag. */
void receiver_cancel(struct receiver *receiver, struct bytes tag);
/* Ends a consumer that has an owner, and requeues its unsettled deliveries. */
void receiver_detach(struct session_consumer *consumer);

/* As queue_drain(), through a consumer of its own. Call receiver_end_pull() once the request has succeeded. */
bool receiver_pull(struct receiver *receiver, struct bytes queue, bool no_ack, uint32_t count, struct request *request);
void receiver_end_pull(struct receiver *receiver, bool found_empty);

/* settlement.c. Settles the delivery with that tag or, with `multiple`, all up to it; zero then means all. In a
 * transaction, that waits for the commit. */
bool receiver_settle(struct receiver *receiver, uint64_t tag, bool multiple, enum outcome outcome, struct error *err);

struct tag_settlement {
    /* Those that are not outstanding are passed over, but one that was requeued fails a transaction. A first tag of
     * zero is cumulative: it names only what is outstanding. */
    uint64_t first_tag, last_tag;
    enum outcome outcome;
    struct outcome_details details;
    struct confirm_token token;              /* Answered when the settlement is durable. */
    struct transaction *transaction;         /* To hold it, or NULL. */
    const struct session_consumer *consumer; /* If this is set, the deliveries of others are passed over. */
};

void receiver_settle_range(struct receiver *receiver, const struct tag_settlement *settlement);
/* Requeues all unsettled deliveries at once, also in a transaction. */
void receiver_requeue_all(struct receiver *receiver);

/* bulk_settlement.c. Whether `tag` is outstanding or zero, and the deliveries up to it should be settled in slices. */
bool receiver_needs_slices(const struct receiver *receiver, uint64_t tag, enum outcome outcome);
/* Settles them outside any transaction. Until the request completes, the front end may only close the receiver. */
void receiver_settle_in_slices(struct receiver *receiver, uint64_t tag, enum outcome outcome, struct request *request);

/* ack_timeout.c. In milliseconds. */
int64_t receiver_ack_timeout(const struct session_consumer *consumer);
uint64_t receiver_time_held(const struct receiver *receiver, const struct sent_delivery *sent);

/* receiver_report.c. These return false if there is none. A consumer that has lost its queue does not count. */
bool receiver_report_consumer(const struct receiver *receiver, struct bytes tag, struct consumer_report *report);
/* The consumer after that in `report`, or for a zeroed report the first. */
bool receiver_report_next_consumer(const struct receiver *receiver, struct consumer_report *report);
/* The first unacknowledged delivery from that queue whose tag is at least `from`. */
bool receiver_report_unacked(const struct receiver *receiver, uint64_t queue_id, uint64_t from,
                             struct unacked_report *report);

/* ---- For the files of this folder ---- */

/* Gathers consecutive deliveries into one call to their queue. */
struct settle_batch {
    struct session_consumer *consumer;
    struct settlement run;
};

void settle_batch_add(struct settle_batch *batch, const struct sent_delivery *delivery, enum outcome outcome);
/* As settle_batch_add(), and also removes the delivery from the unacked table. */
void settle_batch_take(struct settle_batch *batch, struct sent_delivery *sent, enum outcome outcome);
void settle_batch_flush(struct settle_batch *batch);
void session_consumer_count(const struct session_consumer *consumer, enum counter counter, uint64_t amount);
void session_consumer_requeue_all(struct session_consumer *consumer);
/* Frees the consumer if nothing refers to it any more. */
void session_consumer_release(struct session_consumer *consumer);
/* Settles at once what receiver_settle_in_slices() has left. */
void receiver_finish_slices(struct receiver *receiver);
void prefetch_pool_resume(struct prefetch_pool *pool);
void receiver_start_ack_timer(struct receiver *receiver);

static inline struct loop *receiver_loop(const struct receiver *receiver)
{
    return receiver->session->connection->loop;
}
