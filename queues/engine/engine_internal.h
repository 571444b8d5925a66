/* engine_internal.h: what the files of the queue engine share.
 * engine.c implements the queue and state machine interfaces. subscription.c holds the consumers, dispatch.c delivers
 * to them, limits.c enforces length and TTL, and redelivery.c handles requeued messages. */
#pragma once

#include "core/base/id_table.h"
#include "queues/engine/dead_letterer.h"
#include "queues/engine/message_groups.h"
#include "queues/engine/modify.h"

/* A consumer as the engine sees it. */
struct subscription {
    struct consumer *consumer;
    struct list in_all;
    struct list in_eligible; /* Linked while the consumer can take a message. */
    int64_t priority;
    bool started, cancelled;
    bool suspends; /* See queue_suspend(). */
    bool yielding; /* The single active consumer, only until it has settled what it holds. */
    uint64_t next_id;
    struct id_table unacked;                       /* Of struct unacked. */
    struct visibility_timeout *visibility_timeout; /* NULL until it gets a message under a visibility timeout. */
};

struct unacked {
    struct id_table_item in_table;
    struct queue_item item;
};

/* The queue state's delivered mark is logged ahead of the deliveries, in steps that grow with their rate. */
struct mark_plan {
    uint64_t proposed, step, renewed_at;
    uint64_t delivered_end; /* The offset after the highest one that was really delivered. */
};

/* The settings that the engine needs for every message. UINT64_MAX means no limit. */
struct limits {
    uint64_t length, size, ttl, delivery_limit, visibility;
    enum overflow overflow;
    bool enforced;     /* The queue has a limit on length or size, or has had messages that expire. */
    bool full;         /* A quorum queue refuses publishes. */
    bool has_requeued; /* A classic queue then drops any excess, even if a consumer has room. */
    bool stopped;      /* The broker is stopping, so nothing more is to expire. */
    /* Messages from here on have so far waited only for their commit. They do not expire, so that a TTL of zero means
     * "if a consumer can take it at once". */
    uint64_t grace_offset;
    uint64_t latest_time;          /* The latest from which a deadline may have been counted. */
    struct arrival_times arrivals; /* The bounds that this leader has found, logged or not. */
    struct timer head_expiry;
    struct queue_expiry *queue_expiry; /* NULL unless the queue is unused and has `expires`. */
};

/* Requeued messages that cannot simply be delivered again. */
struct retries {
    struct engine *engine;
    struct ring waiting;  /* A heap, by due time on the monotonic clock. */
    struct ring isolated; /* A heap, by offset. Each goes alone to a consumer that holds no other message. */
    uint64_t size;        /* Of the bodies of both. */
    const struct subscription *isolated_holder; /* The consumer that holds an isolated message. */
    struct timer timer;
    struct message_source *source;
};

struct utilisation {
    uint64_t since;  /* When `is_starved` last changed. */
    float average;   /* As of then. */
    bool is_starved; /* No consumer can take a message. */
};

struct engine {
    struct queue queue;
    struct appender *appender;
    struct queue_state *queue_state;
    bool serving;

    /* The rest is in use only while the queue serves. */
    bool exclusively_used;
    bool trimming; /* Removing from the head has had to wait. */
    uint32_t consumer_count;
    uint32_t suspensions; /* Dispatch waits while requeues are under way in slices. */
    struct backlog backlog;
    struct limits limits;
    struct mark_plan mark;
    /* These seven are NULL until they are needed. */
    struct dead_letterer *dead_letterer;
    struct message_groups *groups;
    struct retries *retries;
    struct log_queries *log_queries;
    struct census_cache *census_cache;
    struct parking *parking;
    struct bulk_requeue *bulk_requeue;

    struct list subscriptions;
    struct list eligible;        /* The consumers that can take a message: by priority, and then round-robin. */
    struct list drains;          /* Of struct request. */
    struct list count_requests;  /* Of struct request. They wait until the head is within the limits. */
    struct subscription *active; /* The single active consumer. */
    uint64_t unacked_count, unacked_size;
    uint64_t used_at;
    struct utilisation utilisation;
    struct job dispatch;
    bool has_dispatched, is_behind; /* In this slice: some step has moved a message, and the last one has. */
};

static inline struct engine *engine_of(struct queue *queue)
{
    return CONTAINER_OF(queue, struct engine, queue);
}

static inline struct queue_traits engine_traits(const struct engine *engine)
{
    return queue_traits(engine->queue_state->type);
}

static inline bool engine_has_single_consumer(const struct engine *engine)
{
    return queue_setting(&engine->queue, SETTING_SINGLE_ACTIVE_CONSUMER, false);
}

static inline bool engine_has_isolated_due(const struct engine *engine)
{
    return engine->retries && engine->retries->isolated.count > 0 && !engine->retries->isolated_holder;
}

/* Whether any message could be delivered now. */
static inline bool engine_has_work(const struct engine *engine)
{
    return engine->backlog.count || message_groups_have_free(engine->groups) || engine_has_isolated_due(engine);
}

/* The messages that the limits on length and size apply to. */
static inline struct totals engine_queued(const struct engine *engine)
{
    const struct message_groups *groups = engine->groups;
    return (struct totals){.count = engine->backlog.count + (groups ? groups->count : 0),
                           .size = engine->backlog.size + (groups ? groups->size : 0)};
}

/* engine.c. Returns whether the message went to the log. */
bool engine_enqueue(struct engine *engine, struct message *message, struct record_notes notes);
void engine_dead_letter(struct engine *engine, struct queue_item item, enum death_reason reason);

/* redelivery.c */
enum requeue_cause { REQUEUE_NACKED, REQUEUE_REJECTED, REQUEUE_LOST, REQUEUE_EVICTED };
/* Counts the requeue, and then retries the message or dead-letters it at the delivery limit. */
void redelivery_requeue(struct engine *engine, struct queue_item item, enum requeue_cause cause);
/* Makes an item deliverable again, without counting a requeue. */
void redelivery_put_back(struct engine *engine, struct queue_item item);
/* For an item that was recovered from the log with a retry time, or as isolated. */
void redelivery_recover(struct engine *engine, struct queue_item item);
enum log_read redelivery_peek_isolated(struct engine *engine, struct queue_item **item);
struct queue_item redelivery_take_isolated(struct engine *engine);
void redelivery_purge(struct engine *engine);
/* Settles a waiting or an isolated message. Returns false if there is none with that offset. */
bool redelivery_remove(struct engine *engine, uint64_t offset);
/* As backlog_remove_lost(). */
void redelivery_remove_lost(struct engine *engine, struct range lost);
void redelivery_close(struct engine *engine);

/* bulk_requeue.c. Takes over the deliveries of a consumer that leaves, and requeues them now or in later turns. */
void bulk_requeue_add(struct engine *engine, struct subscription *subscription);
/* How many wait for that. They are still part of `unacked_count`. */
uint64_t bulk_requeue_count(const struct engine *engine);
/* Requeues them now, for an operation that must come after them. */
void bulk_requeue_finish(struct engine *engine);
void bulk_requeue_close(struct engine *engine);

/* visibility_timeout.c. Call the first after each delivery. */
void visibility_timeout_add(struct engine *engine, struct subscription *subscription);
/* Starts to time what was delivered under no timeout, or under a longer one. */
void visibility_timeout_configure(struct engine *engine);
void visibility_timeout_pause(struct consumer *consumer);
void visibility_timeout_close(struct engine *engine, struct subscription *subscription);

/* log_query.c */
void log_query_start(struct engine *engine, struct query *query);
void log_queries_close(struct engine *engine);

/* census.c: drops the cached counts. */
void census_forget(struct engine *engine);

/* limits.c */
void limits_init(struct engine *engine);
/* Applies the queue's current settings. */
void limits_configure(struct engine *engine);
/* Whether dead-lettering must wait for the node to catch up on policies. If so, dispatch runs again later. */
bool limits_must_wait(struct engine *engine);
void limits_stop(struct engine *engine);
bool limits_admit(struct engine *engine, const struct message *message);
/* Zero if the message does not expire. */
uint64_t limits_deadline(struct engine *engine, const struct message *message);
/* When an item expires, which is before its deadline if that was counted from a time in the future. Zero for never. */
uint64_t limits_expiry(const struct engine *engine, const struct queue_item *item);
/* Why the head must be dead-lettered, or DEATH_NONE. With `wanted`, a consumer is about to take it. */
enum death_reason limits_check_head(const struct engine *engine, const struct queue_item *head, bool wanted);
/* Call it when dispatch stops with `head`, which may be NULL, within the limits. Sets the timer for its expiry. */
void limits_note_idle(struct engine *engine, const struct queue_item *head);

/* queue_expiry.c: restarts the time after which an unused queue expires, or ends it if that no longer applies. */
void queue_expiry_restart(struct engine *engine);

/* dispatch.c */
void dispatch_init(struct engine *engine);
/* Dispatches now if that is due, so that an operation sees the effects of those before it. */
void dispatch_catch_up(struct engine *engine);
/* For a new message that need not outlast a crash: hands it to a consumer that does not acknowledge, if one is next
 * and nothing is ahead of it. Returns whether it did. */
bool dispatch_at_once(struct engine *engine, struct message *message);
void dispatch_schedule(struct engine *engine);
void dispatch_propose_mark(struct engine *engine, uint64_t mark);
/* Returns a copy of the message with x-delivery-count, which the caller releases. */
struct message *dispatch_add_delivery_count(const struct message *message, uint32_t requeue_count);
/* Puts the subscription last among those of its priority, if it can take a message. */
void dispatch_make_eligible(struct engine *engine, struct subscription *subscription);
/* Call it when the queue may have been paused or resumed. */
void dispatch_apply_pause(struct engine *engine);

/* subscription.c */
bool subscription_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err);
/* Both take a subscription's table of deliveries. The second frees it, and requeues nothing. */
struct queue_item engine_take_unacked(struct engine *engine, struct id_table *table, struct unacked *unacked);
void engine_forget_unacked(struct engine *engine, struct id_table *table);
/* Requeues the deliveries before `end_id`, as if their consumer had been lost. */
void subscription_time_out(struct engine *engine, struct subscription *subscription, uint64_t end_id);
/* Detaches the consumer and tells it. With a `cause` its deliveries are requeued; without, the queue is closing. */
void subscription_drop(struct engine *engine, struct subscription *subscription, const struct error *cause);

/* statistics.c. Call it when the last consumer has ceased to be eligible, or the first has become so. */
void utilisation_update(struct engine *engine);
