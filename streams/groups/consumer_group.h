/* consumer_group.h: the consumers of a stream that share a name, of which one is active at a time.
 * The first to join is active for as long as it stays. The partitions of a super stream are instead assigned to the
 * members round-robin. A member becomes active only after the previous one has released the group.
 * The leader keeps the members, and does not log them: after a failover they attach again, in their old ranks. A
 * group's position is logged, and outlives its members. */
#pragma once

#include "queues/queue.h"
#include "streams/read/cursor.h"

#define GROUP_KEY BYTES("x-stream-group")
#define GROUP_MODE_KEY BYTES("x-stream-group-mode")
#define GROUP_MODE_SHARED BYTES("shared")

struct group_member;

struct group_member_ops {
    /* After being deactivated, the member calls consumer_group_release() when it has finished. */
    void (*set_active)(struct group_member *member, bool active);
    /* Makes the active member continue from `offset`. NULL if it can seek only as it becomes active. */
    void (*move)(struct group_member *member, uint64_t offset);
    /* The offset up to which the active member has been given messages. NULL if that is not known. */
    uint64_t (*reached)(struct group_member *member);
};

/* Lives inside its user, who sets the first two fields. */
struct group_member {
    const struct group_member_ops *ops;
    struct attachment *attachment;
    struct consumer_group *group; /* NULL while it is in no group. */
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
    bool yielding;          /* The active member has been told to stop. */
    bool moved;             /* There has been a seek that no member has followed yet. */
    uint64_t delivered_end; /* As TRACKED_DELIVERED, which is logged with the position. */
    uint64_t position;      /* Valid while `in_unlogged` is linked. */
    struct list in_unlogged;
    struct task elect;
    struct timer timeout;
};

/* Delays elections, so that members that are out of reach have time to stop, and to attach again. */
void consumer_groups_delay_election(struct stream *stream);
/* The name has 1 to 255 bytes. Takes the rank and the partition from the consumer. */
bool consumer_group_join(struct group_member *member, struct stream *stream, struct bytes name,
                         const struct consumer *consumer, struct error *err);
/* Does nothing for a member that is in no group. */
void consumer_group_leave(struct group_member *member);
/* Does nothing unless the member was told to stop. */
void consumer_group_release(struct group_member *member);
/* NULL if the group has no members. */
struct consumer_group *consumer_group_find(const struct stream *stream, struct bytes name);
uint32_t group_count_members(const struct stream *stream, struct bytes name);
/* Makes the group's members follow a seek. */
void consumer_group_move(struct consumer_group *group, uint64_t offset);

/* ---- group_position.c, on the leader only ---- */

/* Whether the group has a position, or the stream has room for another. */
bool group_check_room(const struct stream *stream, struct bytes name, struct error *err);
/* Logs `start` as the position of a group that has none, unless it takes a read to find. A position past the
 * stream's end, new or stored, becomes that end. Returns where the group is. */
struct stream_start group_resolve_start(struct stream *stream, struct bytes name, struct stream_start start);
/* The position is logged soon, or by groups_log_positions(). */
void group_note_position(struct consumer_group *group, uint64_t position);
void groups_log_positions(struct stream *stream);
/* Takes the position that a native client has stored. */
void group_store_position(struct stream *stream, struct bytes name, uint64_t position);
/* Moves the group, with its members, and clears its count of skipped messages. */
void group_seek(struct stream *stream, struct bytes name, uint64_t offset);
/* Deletes the group, and drops its members. */
void group_forget(struct stream *stream, struct bytes name);
/* Adds to the group's count of skipped messages, and logs that. */
void group_report_skipped(struct stream *stream, struct bytes name, uint64_t count);
/* Reports the unread messages that retention has removed since the last call on any leader. */
void groups_count_skipped(struct stream *stream);
/* The lowest position of any group, or UINT64_MAX. */
uint64_t groups_lowest_position(const struct stream *stream);
