/* engine_internal.h: what the files of the queue engine share.
 * engine.c is its face as a queue and as a state machine; subscription.c holds the consumers and dispatch.c feeds them;
 * limits.c says what may come in and what must go, and redelivery.c what becomes of a message that comes back. */
#pragma once

#include "core/base/id_table.h"
#include "queues/engine/dead_letterer.h"
#include "queues/engine/message_groups.h"

/* A consumer as the engine sees it. */
struct subscription {
    struct consumer *consumer;
    struct list in_all;
    struct list in_eligible; /* While it can take a message. */
    int64_t priority;
    bool started, cancelled;
    bool yielding; /* It is the single active consumer only until it has settled what it holds. */
    uint64_t next_id;
    struct id_table unacked;                       /* Of struct unacked. */
    struct visibility_timeout *visibility_timeout; /* NULL until it gets a message under a visibility timeout. */
};

struct unacked {
    struct id_table_item in_table;
    struct queue_item item;
};

/* Logs the queue state's delivered mark ahead of the deliveries, in steps that grow with their rate. */
struct mark_plan {
    uint64_t proposed, step, renewed_at;
    uint64_t delivered_end; /* The true mark. */
};

/* The settings that the engine asks for every message. UINT64_MAX means no limit. */
struct limits {
    uint64_t length, size, ttl, delivery_limit, visibility;
    enum overflow overflow;
    bool enforced; /* It has a limit on length or size, or has had messages that expire. */
    bool full;     /* A quorum queue refuses publishes. */
    bool
        has_requeued; /* A classic queue drops what a requeue puts it over its limit by, even if a consumer has room. */
    bool stopped;     /* The broker is stopping, so nothing more is to expire. */
    /* Messages from here on have so far waited only for their commit. They do not expire, so that a TTL of zero means
     * "if a consumer can take it at once". */
    uint64_t grace_offset;
    uint64_t latest_time;          /* The latest from which a deadline may have been counted. */
    struct arrival_times arrivals; /* The bounds that this leader has found, logged or not. */
    struct timer head_expiry;
    struct queue_expiry *queue_expiry; /* NULL unless it is unused, and expires for that. */
};

/* The messages that have come back, and may not simply go out again. */
struct retries {
    struct engine *engine;
    struct ring waiting;  /* A heap, by when they are due on the clock that never goes back. */
    struct ring isolated; /* A heap, by offset. They go out one at a time, each to a consumer that holds no other. */
    uint64_t size;        /* Of the bodies of both. */
    const struct subscription *isolated_holder; /* The one that holds a isolated message. */
    struct timer timer;
    struct message_source *source;
};

struct engine {
    struct queue queue;
    struct appender *appender;
    struct queue_state *queue_state;
    bool serving;

    /* The rest is in use only while it serves. */
    bool exclusively_used;
    bool trimming; /* Removing from the head has had to wait. */
    uint32_t consumer_count;
    struct backlog backlog;
    struct limits limits;
    struct mark_plan mark;
    /* These five are NULL until they are needed. */
    struct dead_letterer *dead_letterer;
    struct message_groups *groups;
    struct retries *retries;
    struct peeks *peeks;
    struct parking *parking;

    struct list subscriptions;
    struct list eligible;        /* By priority, and within one by whose turn it is. */
    struct list drains;          /* Of struct request. */
    struct list count_requests;  /* Of struct request: they wait until nothing more must go from the head. */
    struct subscription *active; /* The single active consumer. */
    uint64_t unacked_count;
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

/* Whether anything could go out now. */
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
/* Counts it, and has it retried or buried. */
void redelivery_requeue(struct engine *engine, struct queue_item item, enum requeue_cause cause);
/* Puts an item back where it can go out, without counting. */
void redelivery_put_back(struct engine *engine, struct queue_item item);
/* For one that was found in the log as waiting or as a isolated message. */
void redelivery_recover(struct engine *engine, struct queue_item item);
enum log_read redelivery_peek_isolated(struct engine *engine, struct queue_item **item);
struct queue_item redelivery_take_isolated(struct engine *engine);
void redelivery_purge(struct engine *engine);
void redelivery_close(struct engine *engine);

/* visibility_timeout.c: the visibility timeout. The first follows each delivery. */
void visibility_timeout_add(struct engine *engine, struct subscription *subscription);
/* Starts to time what was delivered under no timeout, or under a longer one. */
void visibility_timeout_configure(struct engine *engine);
void visibility_timeout_pause(struct consumer *consumer);
void visibility_timeout_close(struct engine *engine, struct subscription *subscription);

/* peek.c */
void peek_start(struct engine *engine, struct query *query);
void peeks_close(struct engine *engine);

/* limits.c */
void limits_init(struct engine *engine);
/* Takes up the queue's settings. */
void limits_configure(struct engine *engine);
/* Whether no message may be buried yet. If so, dispatch runs again later. */
bool limits_must_wait(struct engine *engine);
void limits_stop(struct engine *engine);
bool limits_admit(struct engine *engine, const struct message *message);
/* Zero if it does not expire. */
uint64_t limits_deadline(struct engine *engine, const struct message *message);
/* When an item expires, which is before its deadline if that was counted from a time in the future. Zero for never. */
uint64_t limits_expiry(const struct engine *engine, const struct queue_item *item);
/* Why the head must go, if it must. With `wanted`, a consumer is about to take it. */
enum death_reason limits_check_head(const struct engine *engine, const struct queue_item *head, bool wanted);
/* No consumer can take more, and `head` may stay; it is NULL if there is none. */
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
/* The message as a consumer gets it. Release it. */
struct message *dispatch_add_delivery_count(const struct message *message, uint32_t requeue_count);
/* Puts the subscription last among those of its priority, if it can take a message. */
void dispatch_make_eligible(struct engine *engine, struct subscription *subscription);

/* subscription.c */
bool subscription_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err);
/* Takes back what it was given before the delivery `end_id`, as from a consumer that was lost. */
void subscription_time_out(struct engine *engine, struct subscription *subscription, uint64_t end_id);
/* Lets go of the consumer unasked. With a `cause` its deliveries are taken back; without, the queue is closing. */
void subscription_drop(struct engine *engine, struct subscription *subscription, const struct error *cause);
