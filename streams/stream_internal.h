/* stream_internal.h: what the files of the stream type share. stream.c implements the queue interface, and state.c the
 * logged state. writer.c drafts chunks. A cursor finds them again, for a reader, which delivers messages, or for a
 * chunk reader, which hands out whole chunks. */
#pragma once

#include "queues/appender.h"
#include "queues/arrival_times.h"
#include "streams/compaction/compaction.h"
#include "streams/read/cursor.h"
#include "streams/stream.h"

#define TRACKED_GONE UINT64_MAX

enum stream_control_kind {
    CONTROL_TRIM = 1,      /* varint first offset */
    CONTROL_TRACK,         /* u8 enum tracked_kind | u8 size | name | varint value, or TRACKED_GONE */
    CONTROL_SKIPS_COUNTED, /* varint offset */
    CONTROL_COMPACT,       /* as compaction_encode_plan() writes it */
    CONTROL_SHARED,        /* See shared_state.c. */
    CONTROL_ARRIVAL,       /* A bound, as in queues/arrival_times.h. */
    CONTROL_TIER,          /* See tiering/tier.h. */
};

struct stream {
    struct queue queue;
    struct appender appender;
    uint64_t declared_segment_size;
    uint64_t segment_size; /* Smaller than that while the stream is tiered. */

    /* The logged state. */
    uint64_t first_offset;
    uint64_t last_chunk_offset;
    uint64_t last_chunk_backdating; /* By how much a copied chunk's own timestamp is below its entry's. */
    uint64_t skips_counted_end;     /* Messages that groups have skipped before this offset have been counted. */
    struct tracking tracked[TRACKED_KIND_COUNT];
    struct hash_table shared_states; /* See shared_state.h. */
    struct arrival_times arrivals;
    struct tier *tier; /* Mostly NULL. */

    struct compaction compaction;
    struct list chunk_readers, cursors;
    uint64_t known_first_offset; /* The first offset that those cursors know of. */
    uint64_t unhealthy_until;    /* Set when a reader outside a group skips messages. */
    struct list caught_up;       /* The tasks of cursors that wait for a commit. */
    uint32_t consumer_count;

    /* The rest is in use only while the stream serves. */
    bool serving;
    struct tracking proposed[TRACKED_KIND_COUNT]; /* What this leader has changed, committed or not. */
    struct arrival_times proposed_arrivals;       /* The bounds that this leader has found, logged or not. */
    struct chunk_notes notes;
    bool is_draft_finished; /* The draft needs no header and no notes added. */
    struct list attachments;
    uint64_t unacked_count;
    struct hash_table groups;
    struct hash_table shared_groups;  /* See shared_group.h. */
    struct tracking pending_removals; /* For each shared group, how many of its deletions have yet to commit. */
    uint64_t groups_wait_until;
    struct timer retention;
    uint64_t proposed_first_offset, proposed_skips_counted_end;
    struct list unlogged; /* The groups that have moved on since their positions were logged. */
    struct timer log_positions;
    struct list log_scans;
    uint64_t oldest_timestamp;
};

/* A consumer as the stream sees it. It is the first member of a reader or a group member, which is the consumer's
 * `state`. */
struct attachment {
    struct stream *stream;
    struct consumer *consumer;
    struct list in_stream;
};

static inline struct stream *stream_of(struct queue *queue)
{
    return CONTAINER_OF(queue, struct stream, queue);
}

static inline struct loop *stream_loop(const struct stream *stream)
{
    return stream->queue.host->loop;
}

static inline uint64_t stream_committed_end(const struct stream *stream)
{
    return stream->appender.replica.applied.offset;
}

/* stream.c */
/* NULL for a queue that is not a stream, or is damaged. */
struct stream *stream_if_sound(struct queue *local);
void attachment_init(struct attachment *attachment, const struct attachment_ops *ops, struct stream *stream,
                     struct consumer *consumer);
/* Detaches the consumer, and tells it so. */
void attachment_drop(struct attachment *attachment, const struct error *cause);

/* state.c: the first four are those of struct machine_ops. */
bool state_restore(struct replica *replica, uint8_t section, struct bytes bytes);
bool state_apply(struct replica *replica, const struct entry *entry);
void state_save(struct replica *replica, struct buffer *out);
void state_reset(struct replica *replica);
/* Stores a tracked value while an entry is being applied. */
void state_track(struct stream *stream, enum tracked_kind kind, struct bytes name, uint64_t value);
void state_propose_trim(struct stream *stream, uint64_t first_offset);
void state_propose_position(struct stream *stream, struct bytes name, uint64_t position);
void state_propose_compaction(struct stream *stream, const struct compaction_plan *plan);
void state_propose_skips_counted(struct stream *stream, uint64_t offset);
/* If the newest messages are dated in the future, records that they have arrived by now. */
void state_propose_arrivals(struct stream *stream);
/* The time from which the age of a message counts, given the timestamp of its chunk. */
uint64_t state_arrival_time(const struct stream *stream, uint64_t offset, uint64_t timestamp);
/* The value TRACKED_GONE removes the name, and is not for TRACKED_SEQUENCE. */
void state_propose_tracked(struct stream *stream, enum tracked_kind kind, struct bytes name, uint64_t value);
bool state_has_room_for_position(const struct stream *stream);
/* The value as it will be when all proposals have committed. NULL if there is none. */
const struct tracked *state_find(const struct stream *stream, enum tracked_kind kind, struct bytes name);

static inline struct stream *stream_of_replica(struct replica *replica)
{
    return CONTAINER_OF(replica, struct stream, appender.replica);
}

/* writer.c */
extern const struct entry_format writer_format;
bool writer_publish(struct queue *queue, struct message *message, struct confirm_token token);
/* Between these two, the caller adds the whole payload of an entry of its own, and ends its messages. */
struct buffer *writer_begin_whole_entry(struct stream *stream, uint64_t offset, uint64_t timestamp);
void writer_end_whole_entry(struct stream *stream);

/* queries.c */
void stream_answer(struct queue *queue, struct query *query);

/* group_queries.c, peek.c */
void answer_groups(struct stream *stream, struct query *query);
void answer_seek(struct stream *stream, struct query *query);
void answer_forget(struct stream *stream, struct query *query);
void answer_peek(struct stream *stream, struct query *query);

/* copy.c */
void answer_copy(struct stream *stream, struct query *query);
void answer_tracking(struct stream *stream, struct query *query);
void answer_track(struct stream *stream, struct query *query);

/* retention.c */
void answer_retention(struct stream *stream, struct query *query);
/* The size of both tiers, in which a message counts once. */
uint64_t retention_size(const struct stream *stream);
/* The part of that which has not been uploaded. It may be too low by up to a segment, and is never too high. */
uint64_t retention_unuploaded_size(const struct stream *stream);
/* The size of the segments that have messages from that offset on. */
uint64_t retention_local_size(const struct stream *stream, uint64_t offset);
/* How much of the limit on size, or on age, the messages from that offset on have used. */
uint64_t retention_percent(const struct stream *stream, uint64_t offset);
/* Reports messages that retention removed before a reader outside a group had them. */
void retention_report_skipped(struct stream *stream, uint64_t count);
/* Looks up `oldest_timestamp`. */
void retention_update_oldest(struct stream *stream);
void retention_init(struct stream *stream);
/* Schedules a check of the limits. */
void retention_schedule(struct stream *stream);

/* reader.c, group_membership.c */
bool reader_attach(struct stream *stream, struct consumer *consumer, struct bytes arguments, struct error *err);
bool group_membership_attach(struct stream *stream, struct consumer *consumer, struct bytes arguments,
                             struct error *err);
