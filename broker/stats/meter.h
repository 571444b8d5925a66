/* meter.h: the counters of one object, and their history. An object has no meter until its first count. Counting makes
 * a meter active. Active meters are sampled every five seconds, and become idle when nothing has changed. Only changes
 * are kept, and they are merged as they age.
 * Ownership: the object holds a pointer, at first NULL, and passes its address. It ends with meter_free().
 * Threading: loop thread only. */
#pragma once

#include "broker/stats/protocol.h"
#include "core/base/job.h"
#include "queues/queue.h"

enum counter {
    COUNT_PUBLISH,
    COUNT_ROUTED, /* Once for each queue. */
    COUNT_CONFIRM,
    COUNT_RETURN_UNROUTABLE,
    COUNT_DROP_UNROUTABLE,
    COUNT_DELIVER,
    COUNT_DELIVER_NO_ACK,
    COUNT_GET,
    COUNT_GET_NO_ACK,
    COUNT_GET_EMPTY,
    COUNT_REDELIVER,
    COUNT_ACK,
    COUNT_BYTES_RECEIVED,
    COUNT_BYTES_SENT,
    /* These are read from the queue, and are as new as the last sample or meters_refresh(). The last two are levels. */
    COUNT_FAILED,
    COUNT_READY,
    COUNT_UNACKED,
    COUNTER_COUNT,
};

/* What the node's churn meter counts instead. */
enum churn {
    CHURN_CONNECTION_CREATED,
    CHURN_CONNECTION_CLOSED,
    CHURN_CHANNEL_CREATED,
    CHURN_CHANNEL_CLOSED,
    CHURN_QUEUE_DECLARED,
    CHURN_QUEUE_CREATED,
    CHURN_QUEUE_DELETED,
};

/* Readers ask for the sum of a set of counters. */
#define COUNTERS(counter) (1U << (counter))
#define COUNTERS_DELIVERED                                                                                             \
    (COUNTERS(COUNT_DELIVER) | COUNTERS(COUNT_DELIVER_NO_ACK) | COUNTERS(COUNT_GET) | COUNTERS(COUNT_GET_NO_ACK))
#define COUNTERS_HELD (COUNTERS(COUNT_READY) | COUNTERS(COUNT_UNACKED))

/* In seconds. */
enum { METER_INTERVAL = 5, METER_HISTORY = 3600, METER_LONG_HISTORY = 86400 };

struct meter {
    uint64_t *sampled; /* The counts at the last sample. NULL while the meter is idle. */
    uint64_t counts[COUNTER_COUNT];
    struct list link;
    struct ring changes;
    struct declared_queue *queue; /* The queue whose length the meter samples, or NULL. */
    struct meter **parent;        /* That length is added to this one too. */
    bool has_long_history;
};

enum { RESPONSE_CODE_COUNT = 32 };

struct protocol_counts {
    uint64_t counts[COUNTER_COUNT];
    uint64_t by_queue_type[QUEUE_TYPE_COUNT][COUNTER_COUNT]; /* Of routings, deliveries and acks. */
    uint64_t to_confirm;                                     /* Publishes that asked for a confirm. */
    struct size_histogram sizes;
    uint64_t publishers, consumers; /* These two are levels. */
    uint64_t logins, refused_logins;
};

struct meters {
    struct loop *loop;
    struct queue_counts (*count_queue)(const struct declared_queue *queue);
    uint64_t (*count_failures)(const struct declared_queue *queue);
    struct meter *node, *churn;
    uint64_t by_queue_type[QUEUE_TYPE_COUNT][COUNTER_COUNT]; /* The node's counts that concern a queue. */
    struct protocol_counts by_protocol[PROTOCOL_COUNT];
    uint64_t stream_responses[RESPONSE_CODE_COUNT]; /* By the code that the stream protocol has sent. */
    uint64_t volatile_drops;                        /* Of messages for MQTT's subscribers with QoS 0. */

    struct list active_queues, active_others, idle; /* `idle` is in order of the latest change. */
    uint32_t tick;                                  /* Of the last sample, in intervals since 1970. */
    uint64_t clock_offset;
    struct timer timer;

    /* The pass that is under way, and who waits for it or for the next. */
    enum { PASS_NONE, PASS_REFRESH, PASS_SAMPLE_QUEUES, PASS_SAMPLE_OTHERS } pass;
    uint32_t pass_tick;
    bool sample_due;
    struct list unvisited, served, waiting;
    struct job job;
};

void meters_init(struct meters *meters, struct loop *loop,
                 struct queue_counts (*count_queue)(const struct declared_queue *queue),
                 uint64_t (*count_failures)(const struct declared_queue *queue));
/* After the meters of all objects have been freed. */
void meters_close(struct meters *meters);
/* Completes when the levels of all meters are current. */
void meters_refresh(struct meters *meters, struct request *request);
/* The time of the last sample, in milliseconds since 1970. */
uint64_t meters_sample_time(const struct meters *meters);

/* With a long memory, its history covers a day and not an hour. */
struct meter *meter_create(bool has_long_history);
struct meter *meter_activate(struct meters *meters, struct meter **place);
/* Call it when messages may have come to the queue. Its length is then followed until it is empty. */
void meter_follow(struct meters *meters, struct meter **place, struct meter **parent, struct declared_queue *queue);
void meter_free(struct meters *meters, struct meter **place);

uint64_t counts_sum(const uint64_t *counts, unsigned counters);
/* These two accept a NULL meter. `age` is in seconds before the last sample. */
uint64_t meter_total(const struct meter *meter, unsigned counters);
uint64_t meter_past_total(const struct meters *meters, const struct meter *meter, unsigned counters, uint32_t age);

static inline bool meter_is_active(const struct meter *meter)
{
    return meter && meter->sampled;
}

/* `counter` is an enum counter or an enum churn. */
static inline void meter_add(struct meters *meters, struct meter **place, unsigned counter, uint64_t amount)
{
    (meter_is_active(*place) ? *place : meter_activate(meters, place))->counts[counter] += amount;
}

static inline void meters_count_churn(struct meters *meters, enum churn churn)
{
    meter_add(meters, &meters->churn, churn, 1);
}
