/* stream.h: a replicated log that any number of readers follow, and from which only retention and compaction remove. */
#pragma once

#include "queues/queue.h"
#include "streams/tracking.h"

/* What a stream keeps by name. It is replicated, and outlives the messages. The numbers are stored. */
enum tracked_kind {
    TRACKED_SEQUENCE,  /* A publisher's last publishing id. */
    TRACKED_POSITION,  /* A consumer's next offset, which is one more than a native client stores. */
    TRACKED_SKIPPED,   /* How many messages retention has taken from a group since it was last moved, if any. */
    TRACKED_DELIVERED, /* The offset after the highest that a group's AMQP members were given since then. */
    TRACKED_KIND_COUNT,
};

/* Never fails: a stream whose log cannot be read is opened as a damaged queue. */
struct queue *stream_open(struct queue_host *host, struct queue_identity *identity);
/* What has committed at this node's member. NULL for a queue that is no stream, or is damaged. */
const struct tracking *stream_tracking(struct queue *local, enum tracked_kind kind);

struct stream_extent {
    struct range offsets;
    uint64_t oldest_timestamp; /* Milliseconds since 1970; zero if it is empty. Only the leader knows it. */
    uint64_t size;             /* Likewise. */
};

/* Zeroed for a queue that is no stream, or is damaged. */
struct stream_extent stream_extent(struct queue *local);
/* How near retention is to the group that is furthest behind. For the leader. */
uint64_t stream_limit_percent(struct queue *local);
/* The sum of its groups' lags. */
uint64_t stream_group_lag(struct queue *local);
/* Whether a group has skipped messages since it was last moved, or another reader on this node has done so lately. */
bool stream_has_skipped(struct queue *local);

struct retention_limits {
    uint64_t age, size;
    bool holds; /* Age spares what a group has not acknowledged. */
};

struct retention_limits retention_limits_of(const struct settings *settings);
