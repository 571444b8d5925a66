/* engine_internal.h: what the files of the queue engine share.
 * engine.c is its face as a queue and as a state machine; subscription.c holds the consumers and dispatch.c feeds them;
 * limits.c says what may come in and what must go. */
#pragma once

#include "base/roster.h"
#include "queues/graveyard.h"

/* A consumer as the engine sees it. */
struct subscription {
    struct consumer *consumer;
    struct list in_all;
    struct list in_turn; /* While it can take a message. */
    int64_t priority;
    bool started, cancelled;
    bool yielding; /* It is the single active consumer only until it has settled what it holds. */
    uint64_t next_id;
    struct roster unacked; /* Of struct unacked. */
};

struct unacked {
    struct roster_item roster;
    struct item item;
};

/* Logs the ledger's delivered mark ahead of the deliveries, in steps that grow with their rate. */
struct mark_plan {
    uint64_t proposed, step, renewed_at;
    uint64_t delivered_end; /* The true mark. */
};

/* The settings that the engine asks for every message. UINT64_MAX means no limit. */
struct limits {
    uint64_t length, size, ttl, returns;
    enum overflow overflow;
    bool guarded;  /* It has a limit on length or size, or has had messages that expire. */
    bool full;     /* A quorum queue refuses publishes. */
    bool refilled; /* A classic queue drops what a requeue puts it over its limit by, even if a consumer has room. */
    bool stopped;  /* The broker is stopping, so nothing more is to expire. */
    /* Messages from here on have so far waited only for their commit. They do not expire, so that a TTL of zero means
     * "if a consumer can take it at once". */
    uint64_t grace_offset;
    struct timer head_expiry, disuse;
    struct request last_commit; /* Of a queue that is about to expire. */
};

struct engine {
    struct queue queue;
    struct appender appender;
    struct ledger ledger;

    /* The rest is in use only while it serves. */
    bool serving;
    struct backlog backlog;
    struct graveyard graveyard;
    struct limits limits;
    struct mark_plan mark;

    struct list subscriptions;
    struct list turn;            /* By priority, and within one by whose turn it is. */
    struct list gets;            /* Of struct request. */
    struct list recounts;        /* Of struct request: they wait until nothing more must go from the head. */
    struct subscription *active; /* The single active consumer. */
    uint32_t consumer_count;
    bool exclusively_used;
    bool trimming; /* Removing from the head has had to wait. */
    uint64_t unacked_count;
    struct task dispatch;
};

static inline struct engine *engine_of(struct queue *queue)
{
    return CONTAINER_OF(queue, struct engine, queue);
}

static inline bool engine_is_quorum(const struct engine *engine)
{
    return engine->ledger.type == QUEUE_QUORUM;
}

static inline bool engine_has_single_consumer(const struct engine *engine)
{
    return settings_integer(&engine->queue.identity->settings, SETTING_SINGLE_ACTIVE_CONSUMER, false);
}

/* engine.c. Returns whether the message went to the log. */
bool engine_enqueue(struct engine *engine, struct message *message, struct record_notes notes);
void engine_bury(struct engine *engine, struct item item, enum death_reason reason);

/* limits.c */
void limits_init(struct engine *engine);
/* Takes up the queue's settings. */
void limits_configure(struct engine *engine);
void limits_stop(struct engine *engine);
bool limits_admit(struct engine *engine, const struct message *message);
/* Zero if it does not expire. */
uint64_t limits_deadline(struct engine *engine, const struct message *message);
/* Why the head must go, if it must. With `wanted`, a consumer is about to take it. */
enum death_reason limits_judge(const struct engine *engine, const struct item *head, bool wanted);
/* No consumer can take more, and `head` may stay; it is NULL if there is none. */
void limits_rest(struct engine *engine, const struct item *head);
/* Restarts the time after which an unused queue expires. */
void limits_note_use(struct engine *engine);

/* dispatch.c */
void dispatch_init(struct engine *engine);
/* Sends what can be sent, now. */
void dispatch_run(struct engine *engine);
/* Does the same only if that was already due, so that an operation sees the effects of those before it. */
void dispatch_catch_up(struct engine *engine);
void dispatch_schedule(struct engine *engine);
void dispatch_propose_mark(struct engine *engine, uint64_t mark);
/* Puts the subscription last among those of its priority, if it can take a message. */
void dispatch_offer_turn(struct engine *engine, struct subscription *subscription);

/* subscription.c: the operations of struct queue_ops on consumers. */
bool subscription_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err);
void subscription_resume(struct consumer *consumer);
void subscription_get(struct consumer *consumer, struct request *request);
void subscription_settle(struct consumer *consumer, const struct settlement *settlement);
void subscription_cancel(struct consumer *consumer);
void subscription_detach(struct consumer *consumer);
/* Lets go of the consumer unasked. With a `cause` its deliveries are taken back; without, the queue is closing. */
void subscription_drop(struct engine *engine, struct subscription *subscription, const struct error *cause);
