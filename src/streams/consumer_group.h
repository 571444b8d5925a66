/* consumer_group.h: the consumers of a stream that share a name, of whom one is active at a time.
 * That is the first to have come, for as long as it stays. In partition n of a super stream it is the n-th, counted
 * round, so that the partitions spread over the members. The next begins only when the last has let go.
 * The leader keeps the groups, and does not log them: after a failover the members attach again, in their old ranks. */
#pragma once

#include "base/hash.h"
#include "queues/queue.h"

#define GROUP_KEY BYTES("x-stream-group")

struct stream;

/* Lives inside its user. Zeroed, it is in no group. */
struct group_member {
    struct consumer_group *group;
    struct list in_group;
    uint64_t rank;
    /* Runs as a task of its own. After a no, the member calls consumer_group_release() when it has finished. */
    void (*set_active)(struct group_member *member, bool active);
};

struct consumer_group {
    struct stream *stream;
    struct hash_link by_name; /* Its key is the name. */
    struct list members;      /* By rank. */
    uint32_t member_count;
    uint16_t partition;
    struct group_member *active;
    bool yielding; /* That one has been told to stop. */
    struct task elect;
    struct timer patience;
};

/* Puts off elections, so that members who are out of touch have time to stop, and to attach again. */
void consumer_groups_hold(struct stream *stream);
/* The name has 1 to 255 bytes. Takes the rank and the partition from the consumer. */
bool consumer_group_join(struct group_member *member, struct stream *stream, struct bytes name,
                         const struct consumer *consumer, struct error *err);
/* Does nothing for one that is in no group. */
void consumer_group_leave(struct group_member *member);
/* Does nothing unless it was told to stop. */
void consumer_group_release(struct group_member *member);
