/* backlog.h: the messages of a classic or quorum queue that are ready, in the order in which they go out.
 *
 * Each priority level has three parts: requeued messages, fresh (never delivered) ones in memory, and fresh ones that
 * are only in the log, for which it keeps just a cursor and a count. A transient message is not logged while there is
 * memory for it; such messages are always the newest, so they can be logged in order later.
 *
 * Ownership: backlog_take() hands out an item, which must come back through backlog_requeue() or backlog_settle(). */
#pragma once

#include "queues/appender.h"
#include "queues/cache.h"
#include "queues/engine/queue_state.h"
#include "queues/message_source.h"

struct queue_item {
    uint64_t offset;
    uint64_t deadline;       /* As in struct record_notes. */
    struct message *message; /* NULL while the message is only in the log. */
    uint32_t size;           /* Of its body. */
    uint32_t requeue_count;
    uint32_t group; /* The message group that this item has locked, or zero; see message_groups.h. */
    uint16_t level;
    uint8_t death_reason; /* An enum death_reason. */
    bool logged : 1, transient : 1, redelivered : 1;
    bool isolated : 1;     /* As in struct delivery_state. */
    bool has_due_time : 1; /* Recovered from the log with a retry time, which the queue state has. */
    bool gone : 1;         /* The log no longer has the message, so `message` is an empty one. */
};

/* A stream's log, for a backlog that only reads it. It lives inside the stream's own struct. */
struct borrowed_log {
    struct bytes prefix; /* Goes before each of the queue state's records, among the stream's own. */
    struct message_source *(*open)(struct borrowed_log *log, struct task *wake);
    /* The log no longer has these unsettled offsets. `was_read` tells whether they had been read before. */
    void (*missed)(struct borrowed_log *log, struct range offsets, bool was_read);
};

/* An item in a heap. */
struct ranked_item {
    uint64_t rank;
    struct queue_item item;
};

struct priority_level {
    struct ring requeued; /* A heap of struct ranked_item. */
    struct ring ready;    /* Of struct queue_item. */
    uint64_t cursor, unread;
    struct message_source *source;
    struct totals fresh;   /* The logged ones among `ready` and `unread`. */
    uint64_t taken_end;    /* The offset after the last fresh, logged message that was taken. */
    struct ranges removed; /* Fresh messages that were settled out of turn, and that the cursor must pass over. */
};

/* Settlements that follow one another are logged as one. */
struct settled_run {
    unsigned level;
    struct range offsets;
    struct totals totals;
};

struct backlog {
    struct appender *appender;
    struct queue_state *queue_state;
    struct borrowed_log *borrowed; /* NULL for a queue's own log. */
    struct message_cache *cache;
    struct task *wake;
    struct cache_user user;
    /* Runs when an item that has locked a group is settled. */
    void (*unlock_group)(struct backlog *backlog, uint32_t group);

    struct priority_level *levels;
    uint64_t count, size;
    uint64_t next_offset;
    uint32_t unlogged;      /* The newest messages of the only level, which are not in the log. */
    uint8_t round_position; /* Counts the fresh messages taken, modulo QUORUM_ROUND. */
    bool has_consumers;     /* The queue has consumers, so more of it is worth keeping in memory. */
    bool logs_all;          /* Messages may wait long for a retry or a group, so their bodies must be in the log. */
    size_t held;            /* Its share of the cache. */
    uint64_t requeue_sequence;
    struct message_source *refetch; /* Reads requeued messages whose bodies were not kept in memory. */
    struct error *fault;
    struct recount *recount; /* While it is set, nothing more is read from the log. */

    uint64_t recovered_end, recovered_mark;
    struct settled_run settled;
    struct task log_settled;
};

/* `wake` runs when the result of backlog_peek() may have changed. */
void backlog_open(struct backlog *backlog, struct appender *appender, struct queue_state *queue_state,
                  struct message_cache *cache, struct task *wake);
void backlog_close(struct backlog *backlog);

/* Returns whether the message went to the log. */
bool backlog_push(struct backlog *backlog, struct message *message, struct record_notes notes);
/* Logs the messages that so far are only in memory. */
void backlog_log_unlogged(struct backlog *backlog);
/* Adds the messages that a borrowed log has gained, up to the queue state's end. */
void backlog_extend(struct backlog *backlog);
/* Makes an item for a message that was never in the queue. */
struct queue_item backlog_wrap(struct backlog *backlog, struct message *message);
/* Finds the item that goes out next, with its message. On LOG_READ_DAMAGED, `fault` is set. */
enum log_read backlog_peek(struct backlog *backlog, struct queue_item **item);
/* Removes the item just peeked. */
struct queue_item backlog_take(struct backlog *backlog, const struct queue_item *peeked);
/* Loads an unloaded item's message through `*source`, which is opened if necessary. `wake` is as for a source. */
enum log_read backlog_fetch(struct backlog *backlog, struct queue_item *item, struct message_source **source,
                            struct task *wake);
/* For an item that stays out of the backlog for a while: unloads it if memory is short and the log has it. */
void backlog_check_out(struct backlog *backlog, struct queue_item *item);
/* Frees the message of a logged item. */
void backlog_unload(struct backlog *backlog, struct queue_item *item);
/* Returns the buffer to which the caller adds one of the queue state's records. */
struct buffer *backlog_add_control(struct backlog *backlog);
void backlog_log_delivery_state(struct backlog *backlog, const struct queue_item *item, uint64_t due);
/* In a classic queue an item keeps its place. In a quorum queue it follows those that were requeued before it. With
 * `keeps_place` it follows all of those, and is ordered by its offset among the rest. */
void backlog_requeue(struct backlog *backlog, const struct queue_item *item, bool keeps_place);
void backlog_settle(struct backlog *backlog, const struct queue_item *item);
/* Frees an item's message without settling it, as when the queue closes. */
void backlog_release(struct backlog *backlog, const struct queue_item *item);
/* Passes the settlements so far to the appender, as would happen by the end of the turn. */
void backlog_log_settled(struct backlog *backlog);
/* These two settle one ready message, and return false if they lack it. The first finds those that are in memory. */
bool backlog_remove(struct backlog *backlog, uint64_t offset);
bool backlog_remove_unread(struct backlog *backlog, const struct record *record);
/* Settles the requeued messages that damage has taken. One that is still in memory stays, and can be delivered. */
void backlog_remove_lost(struct backlog *backlog, struct range lost);
/* Takes the item with that offset out of a heap of struct ranked_item. Returns false if there is none. */
bool ranked_items_take(struct ring *heap, uint64_t offset, struct queue_item *item);
/* The same, for any item in `lost` whose message is not in memory. */
bool ranked_items_take_lost(struct ring *heap, struct range lost, struct queue_item *item);
/* Settles all ready messages. `is_all` says that no item is checked out. */
void backlog_purge(struct backlog *backlog, bool is_all);

/* For recount.c. Whether the record is one that the level has yet to read. */
bool backlog_awaits(const struct backlog *backlog, unsigned level, const struct record *record);
/* As backlog_fetch(), for the first record at or after the offset. */
enum log_read backlog_read(struct backlog *backlog, struct message_source **source, struct task *wake, uint64_t offset,
                           struct record *record);
/* Leaves the fresh messages to the log. */
void backlog_evict(struct backlog *backlog);
/* Settles what the level counts as fresh beyond `present`, which is all that it has. None of them may be in memory. */
void backlog_write_off(struct backlog *backlog, unsigned level, struct totals present);

/* recount.c. After damage has taken messages, whose sizes and levels are unknown, it counts those that are left. */
void recount_start(struct backlog *backlog);
void recount_end(struct backlog *backlog);

static inline bool backlog_has_urgent(const struct backlog *backlog)
{
    const struct priority_level *urgent = &backlog->levels[backlog->queue_state->urgent_level];
    return backlog->queue_state->level_count > backlog->queue_state->urgent_level &&
           (urgent->ready.count || urgent->unread);
}
