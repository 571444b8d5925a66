/* log.h: a sequence of entries with a snapshot. Its owner's state is the snapshot plus the entries after it. Older
 * entries stay for as long as the owner says that they hold live messages.
 * Ownership: the store owns its logs.
 * Threading: loop thread only. */
#pragma once

#include "store/segment/entry.h"
#include "store/store.h"

struct log;

struct log_owner {
    const struct log_owner_ops *ops;
};

/* How a damaged segment can be repaired; see store/segment/healing.h. */
enum healing_source {
    HEALING_NONE, /* The log has other members, and none can be asked now. */
    HEALING_ALONE,
    HEALING_FROM_PEER,
};

struct log_owner_ops {
    /* A write has ended, so log_durable_index() or the spans may have changed. */
    void (*written)(struct log_owner *owner);
    /* A snapshot is due. An owner that needs time for it returns false, and calls log_take_snapshot() when ready. */
    bool (*prepare_snapshot)(struct log_owner *owner);
    /* Writes the state as of a durable index, and returns that index. */
    uint64_t (*snapshot)(struct log_owner *owner, struct buffer *out);
    /* The first offsets from `from` on that are still needed in that state. RANGE_NONE if there are none. */
    struct range (*next_live)(struct log_owner *owner, uint64_t from);
    /* The first entry that another member still needs, or UINT64_MAX. The log retains a bounded amount for it. */
    uint64_t (*first_needed)(struct log_owner *owner);
    /* A segment cannot be read; log_has_damage() tells whether that will last. Its reader is woken afterwards. */
    void (*read_failed)(struct log_owner *owner);
    enum healing_source (*healing_source)(struct log_owner *owner);
    /* Asks another member for the entries that a damaged segment lacks. */
    void (*fetch)(struct log_owner *owner);
    /* Damage has cost live messages. `losses` holds struct loss. */
    void (*lost)(struct log_owner *owner, const struct ring *losses);
};

struct log_vote {
    uint64_t term, candidate;
};

typedef bool log_visitor(void *context, const struct entry *entry, struct error *err);

/* Finds the log, or makes an empty one, which costs no file. A log that is not `persistent` is never synced, counts
 * every entry as durable, and is gone after a restart. */
struct log *log_open(struct store *store, uint64_t id, bool persistent, uint64_t segment_size);
/* A last segment that has reached the new size is closed. */
void log_set_segment_size(struct log *log, uint64_t segment_size);
/* The snapshot that was found on disk, which may be empty, and the entries after it. For start-up only: it blocks. */
struct bytes log_recovered_snapshot(const struct log *log, uint64_t *index);
bool log_replay(struct log *log, log_visitor *visit, void *context, struct error *err);
/* From here on, the owner takes the snapshots. A log that is never adopted is preserved as it was found. */
void log_adopt(struct log *log, struct log_owner *owner);
/* Call before log_adopt(), for a state that may be large and seldom changes. Checkpoints then reuse its snapshot. */
void log_cache_snapshots(struct log *log);
/* Frees the log, whose readers must be closed, and removes its files. */
void log_delete(struct log *log);

/* Gives `entry` its index, and moves the payload out of `draft`. The log holds the only reference to its block. */
void log_append(struct log *log, struct entry *entry, struct buffer *draft);
/* Appends a finished entry that has the next index. The log takes over the reference to its block. */
void log_append_finished(struct log *log, const struct entry *entry);
/* Says that the next append will bring about `size` bytes, which count towards congestion from now on. */
void log_expect(struct log *log, size_t size);
/* Says that about `size` bytes are no longer live, which brings the next snapshot nearer. */
void log_release(struct log *log, uint64_t size);
/* No later entry counts as durable before the vote does. */
void log_set_vote(struct log *log, struct log_vote vote);
/* Whether the latest vote and installed snapshot are durable. The owner's `written` runs when they become so. */
bool log_hard_state_is_durable(const struct log *log);
/* Records a commit index as a hint for the next start. It is written soon, but not at once. */
void log_note_commit(struct log *log, uint64_t index);
uint64_t log_commit_hint(const struct log *log);
/* For a log with no snapshot: treats the first entry as implicit, so that it is never stored. */
void log_skip_first(struct log *log);

void log_take_snapshot(struct log *log);
/* Takes a snapshot now or when idle, and keeps the entries too, so that either can make up for damage to the other. */
void log_request_backup_snapshot(struct log *log, bool at_once);

/* Whether a segment has been found damaged or missing since the start. */
bool log_has_damage(const struct log *log);
/* Whether damage has cost it messages, and no operator has acknowledged that. `written` runs when one does. */
bool log_has_loss(const struct log *log);
/* For the one log without which no other can be understood. The journal then tells whether damage has touched it. */
void log_mark_essential(struct log *log);
/* Has the log's files quarantined when it is deleted. */
void log_keep_files(struct log *log);
uint64_t log_id(const struct log *log);
uint64_t log_last_index(const struct log *log);
uint64_t log_durable_index(const struct log *log);
uint64_t log_snapshot_index(const struct log *log);
struct log_vote log_vote(const struct log *log);

struct log_span {
    struct range offsets;
    uint64_t size, last_timestamp;
    uint64_t count; /* The number of messages that were live when it was written. */
    uint64_t last_index;
    bool is_closed; /* Nothing is added to it any more. */
};

/* The segments, oldest first. The last span is the entries that are not yet in one. */
size_t log_span_count(const struct log *log);
struct log_span log_span(const struct log *log, size_t index);
