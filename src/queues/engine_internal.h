/* engine_internal.h: what the files of the queue engine share.
 * engine.c is its face as a queue and as a state machine; dispatch.c holds the consumers and feeds them. */
#pragma once

#include "base/roster.h"
#include "queues/backlog.h"

/* A consumer as the engine sees it. */
struct subscription {
    struct consumer *consumer;
    struct list in_all;
    struct list in_turn; /* While it can take a message. */
    int64_t priority;
    bool started, cancelled;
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

struct engine {
    struct queue queue;
    struct appender appender;
    struct ledger ledger;
    struct backlog backlog;
    struct mark_plan mark;

    struct list subscriptions;
    struct list turn; /* By priority, and within one by whose turn it is. */
    struct list gets; /* Of struct request. */
    uint32_t consumer_count;
    bool exclusively_used;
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
