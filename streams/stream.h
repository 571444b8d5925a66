/* stream.h: a replicated log that any number of readers follow, and from which only retention and compaction remove. */
#pragma once

#include "queues/queue.h"
#include "streams/tracking.h"

/* What a stream keeps by name. It is replicated, and outlives the messages. The numbers are stored. */
enum tracked_kind {
    TRACKED_SEQUENCE,  /* A publisher's last publishing id. */
    TRACKED_POSITION,  /* A consumer's next offset, which is one more than a native client stores. */
    TRACKED_SKIPPED,   /* How many unread messages retention has removed since the group's last seek. */
    TRACKED_DELIVERED, /* The offset after the highest one delivered to its AMQP members since then. */
    TRACKED_KIND_COUNT,
};

/* Never fails: a stream whose log cannot be read is opened as a damaged queue. */
struct queue *stream_open(struct queue_host *host, struct queue_identity *identity);
/* The committed values at this node's replica. NULL for a queue that is not a stream, or is damaged. */
const struct tracking *stream_tracking(struct queue *local, enum tracked_kind kind);

struct stream_extent {
    struct range offsets;
    uint64_t oldest_timestamp; /* Milliseconds since 1970; zero if it is empty. Only the leader knows this. */
    uint64_t size;             /* Only the leader knows this too. */
    uint64_t segment_size;     /* The size at which a segment closes. */
    uint64_t local_first, local_size;
};

/* Zeroed for a queue that is not a stream, or is damaged. */
struct stream_extent stream_extent(struct queue *local);

struct tier_status {
    uint32_t inherited_count; /* Of the epochs whose objects this cluster does not delete. */
    bool is_behind;           /* Uploads are overdue, or local copies cannot be deleted. */
    uint64_t remote_end;      /* Zero if the object store has none of its messages. */
    uint64_t remote_size;
    uint64_t lag;      /* The offsets that a restore would lack. */
    uint64_t lag_time; /* Milliseconds for which the oldest message that is not uploaded has waited. */
};

/* Zeroed unless the stream is tiered or has uploaded. Call it on the leader. */
struct tier_status stream_tier_status(struct queue *local);
/* How close retention is to the group that is furthest behind, in percent. Call it on the leader. */
uint64_t stream_limit_percent(struct queue *local);
/* The sum of the lags of the stream's groups. */
uint64_t stream_group_lag(struct queue *local);
/* Whether a group has skipped messages since it was last moved, or another reader on this node has done so lately. */
bool stream_has_skipped(struct queue *local);

struct retention_limits {
    uint64_t age, size;
    bool holds; /* The age limit does not remove what a group has not acknowledged. */
};

struct retention_limits retention_limits_of(const struct settings *settings);
