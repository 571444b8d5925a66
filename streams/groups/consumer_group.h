/* consumer_group.h: the consumers of a stream that share a name, of whom one is active at a time.
 * That is the first to have come, for as long as it stays. In partition n of a super stream it is the n-th, counted
 * round, so that the partitions spread over the members. The next begins only when the last has let go.
 * The leader keeps the members, and does not log them: after a failover they attach again, in their old ranks.
 * A group's position is logged, and outlives them. */
#pragma once

#include "queues/queue.h"
#include "streams/read/cursor.h"

#define GROUP_KEY BYTES("x-stream-group")
#define GROUP_MODE_KEY BYTES("x-stream-group-mode")
#define GROUP_MODE_SHARED BYTES("shared")

struct group_member;

struct group_member_ops {
    /* After a no, the member calls consumer_group_release() when it has finished. */
    void (*set_active)(struct group_member *member, bool active);
    /* Has the active member go on from there. NULL if it can be placed only as its turn begins. */
    void (*move)(struct group_member *member, uint64_t offset);
    /* The offset up to which the active member has been given messages. NULL if that is not known. */
    uint64_t (*reached)(struct group_member *member);
};

/* Lives inside its user, who sets the first two. */
struct group_member {
    const struct group_member_ops *ops;
    struct attachment *attachment;
    struct consumer_group *group; /* NULL while it is in none. */
    struct list in_group;
    uint64_t rank;
};

struct consumer_group {
    struct stream *stream;
    struct hash_link by_name; /* Its key is the name. */
    struct list members;      /* By rank. */
    uint32_t member_count;
    uint16_t partition;
    struct group_member *active;
    bool yielding;          /* That one has been told to stop. */
    bool moved;             /* By a seek that no member has followed yet. */
    uint64_t delivered_end; /* As TRACKED_DELIVERED, which is logged with the position. */
    uint64_t position;      /* While it is on the next list. */
    struct list in_unlogged;
    struct task elect;
    struct timer timeout;
};

/* Puts off elections, so that members who are out of touch have time to stop, and to attach again. */
void consumer_groups_delay_election(struct stream *stream);
/* The name has 1 to 255 bytes. Takes the rank and the partition from the consumer. */
bool consumer_group_join(struct group_member *member, struct stream *stream, struct bytes name,
                         const struct consumer *consumer, struct error *err);
/* Does nothing for one that is in no group. */
void consumer_group_leave(struct group_member *member);
/* Does nothing unless it was told to stop. */
void consumer_group_release(struct group_member *member);
/* NULL if it has no members. */
struct consumer_group *consumer_group_find(const struct stream *stream, struct bytes name);
uint32_t group_count_members(const struct stream *stream, struct bytes name);
/* Has its members follow a seek. */
void consumer_group_move(struct consumer_group *group, uint64_t offset);

/* ---- group_position.c: all is for the leader ---- */

/* Whether the group has a position, or the stream has room for another. */
bool group_check_room(const struct stream *stream, struct bytes name, struct error *err);
/* Logs `start` as the position of a group that has none, unless it takes a read to find. A position past the
 * stream's end, new or stored, becomes that end. Returns where the group is. */
struct stream_start group_resolve_start(struct stream *stream, struct bytes name, struct stream_start start);
/* It is logged soon, or by the next call. */
void group_note_position(struct consumer_group *group, uint64_t position);
void groups_log_positions(struct stream *stream);
/* Takes the position that a native client has stored. */
void group_store_position(struct stream *stream, struct bytes name, uint64_t position);
/* Moves the group, with its members, and clears its count of skipped messages. */
void group_seek(struct stream *stream, struct bytes name, uint64_t offset);
/* Drops its members too. */
void group_forget(struct stream *stream, struct bytes name);
/* Adds to its count, and tells the operator. */
void group_report_skipped(struct stream *stream, struct bytes name, uint64_t count);
/* Does that for all that retention has overtaken since the last call, on any leader. */
void groups_count_skipped(struct stream *stream);
/* The lowest position of any group, or UINT64_MAX. */
uint64_t groups_lowest_position(const struct stream *stream);
