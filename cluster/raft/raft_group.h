/* raft_group.h: the Raft side of a replica, as the files of this folder share it. No other folder includes this.
 * raft_group.c drives consensus: votes, elections and sleep. A leader sends entries from replication.c, and changes the members and
 * hands over in membership.c. A follower that is far behind is rebuilt by snapshot_transfer.c.
 *
 *   frame:  u64 log id | u64 from | u64 to | u8 kind | the rest, by kind
 */
#pragma once

#include "cluster/raft/consensus.h"
#include "cluster/replica.h"
#include "store/log/log_reader.h"
#include "store/log/log_repair.h"

/* The lower kinds are those of enum consensus_kind, and have: varint term, index, log term, commit and rejected;
 * u8 flags; and perhaps an entry. These all begin with a varint that tells one shipment from another. */
enum shipment_kind {
    SHIP_OFFER = 16, /* From the leader. */
    SHIP_WANT,       /* varint first offset, varint bytes written so far. */
    SHIP_ENTRY,      /* An entry. */
    SHIP_END,        /* varint term, index, its term, and index of the members; the members; the snapshot. */
};

enum shipment_state { SHIPMENT_NONE, SHIPMENT_OFFERED, SHIPMENT_RUNNING, SHIPMENT_SENT };

struct shipment {
    enum shipment_state state;
    uint64_t number;
    uint64_t offset;        /* Of the next message. */
    uint64_t sent, written; /* Bytes. */
    uint64_t index;         /* Of the snapshot, once that is sent. */
    uint64_t last_progress;
};

/* What a leader is sending to one follower. */
struct feed {
    struct group *group;
    struct list in_group;
    uint64_t member;
    struct range due; /* Indexes. With none due, `first` still follows the last one sent. */
    bool heartbeat_due;
    uint64_t told_commit;
    struct log_reader reader;
    struct task pump;
    struct shipment shipment;
};

/* A follower's side of a shipment. */
struct arrival {
    struct group *group;
    struct log_intake *intake;
    uint64_t leader, number, received;
    struct buffer end; /* The last frame, while the entries are still being written. */
    struct task progress;
};

struct group {
    struct replica *replica;
    struct cluster *cluster;
    struct hash_link by_id;
    struct list in_damaged;
    uint64_t log_id, self;
    bool tells_commits, recalls_commits;
    struct members members; /* As applied. */
    uint64_t members_index;
    struct saving *saving; /* NULL unless a snapshot is being written in slices. */

    struct consensus *consensus; /* Not started for an only member until it proposes, so that it costs less. */
    struct consensus_host host;
    struct ring held; /* Messages that wait for a vote to be durable. */
    struct task review;
    struct timer timer;
    bool asleep, proposed_lately;
    uint64_t leader, term; /* As the machine was last told. */
    uint64_t campaign_at;  /* When it next stands without waiting for the timeout; zero for never. */
    unsigned campaigns;
    uint64_t leader_commit; /* As the leader last told it. */

    struct list feeds;
    struct arrival *arrival;
    uint64_t shipments;

    struct members wanted; /* Empty if nobody has said. */
    bool told_settled;
    uint64_t unreadable_until;
    struct members *unreadable;        /* The others that have said so of themselves. NULL until one has. */
    uint64_t heir, hand_over_deadline; /* The member that is to lead next. */
    /* The log's last index when a hand-over was last tried during this hang of the disk, or zero. */
    uint64_t hung_index;
};

static inline uint64_t group_now(const struct group *group)
{
    return group->replica->loop->now;
}

static inline bool group_reaches(const struct group *group, uint64_t member)
{
    return mesh_is_up(&group->cluster->mesh, member_node(member));
}

static inline bool group_leads(const struct group *group)
{
    return group->consensus && consensus_role(group->consensus) == CONSENSUS_LEADER;
}

static inline bool group_is_alone(const struct group *group)
{
    return group->members.count == 1 && group->members.ids[0] == group->self;
}

/* replica_repair.c. In place of the replay, for a log that needs mending. */
bool replica_mend(struct replica *replica, struct store *store, bool needs_every_entry, struct error *err);

/* replica.c */
bool replica_apply(struct replica *replica, const struct entry *entry, struct error *err);
void replica_save(struct replica *replica, struct buffer *out);
/* Only the sections that are not the machine's. */
void replica_save_own(struct replica *replica, struct buffer *out);
void replica_install(struct replica *replica, uint64_t index, struct bytes snapshot);
/* Only puts it in the log. */
struct entry replica_append(struct replica *replica, struct entry entry, struct buffer *draft);
void replica_store(struct replica *replica, const struct entry *entry);

/* raft_group.c */
struct group *group_create(struct replica *replica, struct cluster *cluster, const struct replica_spec *spec);
void group_destroy(struct group *group);
/* Starts consensus, or starts it again from the replica's state. */
void group_start(struct group *group);
uint64_t group_term(struct group *group);
uint64_t group_propose(struct group *group, struct entry entry, struct buffer *draft);
/* A change of members, or for NULL a barrier. */
void group_propose_own(struct group *group, const struct members *members);
uint64_t group_commit_index(const struct group *group);
struct consensus_base group_base(const struct group *group);
/* Whether the voters that are up are a majority. */
bool group_has_quorum(const struct group *group, const struct members *members);
void group_written(struct group *group);
void group_applied(struct group *group);
/* Has what follows from the last steps looked at, later in this turn. */
void group_review_soon(struct group *group);
void group_wake(struct group *group);
void group_note_node(struct group *group, uint64_t node, bool up);
/* Returns false for a malformed frame. */
bool group_receive(struct group *group, uint64_t from, struct scanner *in);
/* As mesh_begin(). */
struct buffer *group_begin_frame(struct group *group, uint64_t member, uint8_t kind);
/* `entry` may be NULL. With `sleep`, a follower that has all there is stops its clock. */
void group_send(struct group *group, uint64_t member, const struct consensus_message *message,
                const struct entry *entry, bool sleep);

/* snapshot_writer.c. The first does nothing if one has begun, and returns whether it is whole. */
bool saving_begin(struct group *group);
/* Writes the rest at once, and ends it. */
struct buffer saving_finish(struct group *group);
void saving_end(struct group *group);

/* replication.c */
struct feed *feed_find(const struct group *group, uint64_t member);
/* Takes a CONSENSUS_APPEND or a CONSENSUS_NEEDS_SNAPSHOT. */
void feed_request(struct group *group, uint64_t member, const struct consensus_message *message);
void feed_destroy(struct feed *feed);
/* Sends what has waited, and drops the feeds of those who are no longer members, or all if it does not lead. */
void feeds_review(struct group *group);
uint64_t feeds_first_needed(const struct group *group);

/* snapshot_transfer.c */
void shipment_start(struct feed *feed);
void shipment_pump(struct feed *feed);
bool shipment_receive(struct group *group, uint64_t from, enum shipment_kind kind, struct scanner *in);
void arrival_end(struct group *group);

/* membership.c */
void membership_note_readable(struct group *group, uint64_t member, bool readable);
/* Takes the next step, if it leads and there is one. Returns whether it may sleep. */
bool membership_review(struct group *group);
