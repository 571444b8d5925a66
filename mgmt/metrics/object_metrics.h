/* object_metrics.h: the metrics that each queue, exchange, connection or channel has, and the figures behind them. */
#pragma once

#include "broker/model/declared_queue.h"

/* What an object has beside its counters. */
enum object_stat {
    STAT_ONE = COUNTER_COUNT,
    STAT_CONSUMERS,
    STAT_READY_SIZE,
    STAT_UNCONFIRMED,
    STAT_UNCOMMITTED,
    STAT_UNCOMMITTED_ACKS,
    STAT_PREFETCH,
    STAT_SHARED_PREFETCH,
    STAT_CHANNELS,
    STAT_DROPPED,
    STAT_DUPLICATES,
    STAT_WAITING,
    STAT_BLOCKED,
    STAT_PAUSED_GROUPS,
    STAT_SKIPPED,
    STAT_GROUP_LAG,
    STAT_PARKED,
    STAT_LIMIT_PERCENT,
    STAT_REPLICA_LAG,
    STAT_LOCAL_SIZE,
    STAT_REMOTE_SIZE,
    STAT_UPLOAD_LAG,
    STAT_UPLOAD_LAG_TIME,
    /* These are from struct queue_details. */
    STAT_UNACKED_SIZE,
    STAT_PERSISTENT,
    STAT_PERSISTENT_SIZE,
    STAT_MEMORY,
    STAT_HEAD_TIMESTAMP,
    STAT_UTILISATION,
    /* These are from struct replica_status. */
    STAT_TERM,
    STAT_LAST_INDEX,
    STAT_WRITTEN_INDEX,
    STAT_COMMIT_INDEX,
    STAT_APPLIED_INDEX,
    STAT_SNAPSHOT_INDEX,
    STAT_COMMIT_LATENCY,
    STAT_COUNT,
};

static_assert(STAT_COUNT <= 64, "a metric names its figures by the bits of a uint64_t");

enum metric_subject { QUEUE, EXCHANGE, CONNECTION, CHANNEL, SUBJECT_COUNT };

struct object_stats {
    uint64_t values[STAT_COUNT];
};

#define STAT_BIT(stat) (UINT64_C(1) << (stat))
/* The figures from `first` to `last`. */
#define STAT_RANGE(first, last) (STAT_BIT((last) + 1) - STAT_BIT(first))
#define RAFT_STATS STAT_RANGE(STAT_TERM, STAT_COMMIT_LATENCY)
/* These make no sense when they are added up. */
#define UNSUMMED_STATS                                                                                                 \
    (STAT_BIT(STAT_ONE) | STAT_BIT(STAT_LIMIT_PERCENT) | STAT_BIT(STAT_HEAD_TIMESTAMP) | STAT_BIT(STAT_UTILISATION) |  \
     STAT_BIT(STAT_UPLOAD_LAG_TIME))

struct metric {
    enum metric_subject subject;
    uint64_t stats; /* The value is the sum of these. */
    const char *name, *families, *help;
};

/* Ends with a row that has no name. */
extern const struct metric object_metrics[];

/* `meter` may be NULL. */
struct object_stats object_stats_of(const struct meter *meter);
struct object_stats object_stats_of_replica(const struct replica *replica);
/* Fills in at least the `wanted` figures. Returns false if this node does not know them, since a zero from it would
 * make an unavailable queue seem empty. */
bool object_stats_of_queue(const struct declared_queue *queue, uint64_t wanted, struct object_stats *stats);
uint64_t loss_counts_dropped(const struct loss_counts *losses);
