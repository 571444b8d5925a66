/* raft_group.h: the Raft side of a replica, as the files of this folder share it. No other folder includes this.
 * raft_group.c drives consensus: votes, elections and quiescence. A leader sends entries from replication.c, and
 * changes the members and transfers leadership in membership.c. A follower that is far behind is rebuilt by
 * snapshot_transfer.c.
 *
 *   frame:  u64 log id | u64 from | u64 to | u8 kind | the rest, by kind
 */
#pragma once

#include "cluster/raft/consensus.h"
#include "cluster/replica.h"
#include "store/log/log_reader.h"
#include "store/log/log_repair.h"

/* The lower kinds are those of enum consensus_kind, and have: varint term, index, log term, commit and rejected;
 * u8 flags; and perhaps an entry. These all begin with a varint that tells one snapshot transfer from another. */
enum snapshot_frame_kind {
    SNAPSHOT_FRAME_OFFER = 16, /* From the leader. */
    SNAPSHOT_FRAME_PROGRESS,   /* varint first offset, varint bytes written so far. */
    SNAPSHOT_FRAME_ENTRY,      /* An entry. */
    SNAPSHOT_FRAME_END,        /* varint term, index, its term, and index of the members; the members; the snapshot. */
};

/* These need FEATURE_VERSION_2. */
enum fetch_frame_kind {
    /* varint index, or zero for no more; varint index that the receiver must have applied. */
    FETCH_FRAME_ASK = 20,
    FETCH_FRAME_ENTRY,   /* varint index that was asked for; the first entry from there on, if it has one. */
    FETCH_FRAME_REFUSAL, /* varint index that was asked for. */
};

enum snapshot_send_state { SNAPSHOT_SEND_NONE, SNAPSHOT_SEND_OFFERED, SNAPSHOT_SEND_RUNNING, SNAPSHOT_SEND_SENT };

struct snapshot_send {
    enum snapshot_send_state state;
    uint64_t number;
    uint64_t offset;        /* The offset of the next message to send. */
    uint64_t sent, written; /* Bytes. */
    uint64_t index;         /* The snapshot's index, once it has been sent. */
    uint64_t last_progress;
};

/* What a leader is sending to one follower. */
struct replication {
    struct raft_group *group;
    struct list in_group;
    uint64_t member;
    struct range due; /* The indexes to send. If it is empty, `first` still follows the last one sent. */
    bool heartbeat_due;
    uint64_t sent_commit;
    struct log_reader reader;
    struct task pump;
    struct snapshot_send snapshot_send;
};

/* A follower's side of a snapshot transfer. */
struct snapshot_receive {
    struct raft_group *group;
    struct log_staging *staging;
    uint64_t leader, number, received;
    struct buffer end; /* The last frame, while the entries are still being written. */
    struct task progress;
};

struct raft_group {
    struct replica *replica;
    struct cluster *cluster;
    struct hash_link by_id;
    struct list in_damaged;
    uint64_t log_id, self;
    bool broadcasts_commits, persists_commit_index;
    struct members members; /* The members as of the applied entries. */
    uint64_t members_index;
    struct snapshot_writer *writer; /* NULL unless a snapshot is being written in slices. */

    struct consensus *consensus; /* To save memory, a sole member starts it only when it first proposes. */
    struct consensus_host host;
    struct ring deferred; /* Messages that wait for a vote to be durable. */
    struct task update;
    struct timer timer;
    bool quiesced, proposed_lately;
    bool is_forced;        /* See replica_force_sole(). */
    uint64_t leader, term; /* As the machine was last told. */
    uint64_t campaign_at;  /* When to start an election ahead of the timeout; zero for never. */
    unsigned campaigns;
    uint64_t leader_commit; /* The commit index that the leader last sent. */

    struct list replications;
    struct snapshot_receive *snapshot_receive;
    uint64_t snapshots_offered;
    struct entry_fetch *fetch; /* NULL until a member of the group has had damage. */

    struct members desired; /* Empty until replica_set_desired_members(). */
    bool reported_converged;
    uint64_t unreadable_until;
    struct members *unreadable;            /* Other members that report failed reads. NULL until one has. */
    uint64_t successor, transfer_deadline; /* The member that is to lead next. */
    /* The log's last index at the last attempt to transfer leadership while the disk hangs, or zero. */
    uint64_t hung_index;

    uint64_t timed_index, timed_at; /* The entry whose commit is being timed, or zero. */
    uint64_t commit_latency;
};

static inline uint64_t group_now(const struct raft_group *group)
{
    return group->replica->loop->now;
}

static inline bool group_reaches(const struct raft_group *group, uint64_t member)
{
    return mesh_is_up(&group->cluster->mesh, member_node(member));
}

static inline bool group_leads(const struct raft_group *group)
{
    return group->consensus && consensus_role(group->consensus) == CONSENSUS_LEADER;
}

static inline bool group_is_alone(const struct raft_group *group)
{
    return group->members.count == 1 && group->members.ids[0] == group->self;
}

/* replica_repair.c. Replaces the replay, for a log that needs repair. */
bool replica_repair(struct replica *replica, struct store *store, bool needs_every_entry, struct error *err);

/* replica.c */
bool replica_apply(struct replica *replica, const struct entry *entry, struct error *err);
void replica_save(struct replica *replica, struct buffer *out);
/* Saves only the sections that are not the state machine's. */
void replica_save_own(struct replica *replica, struct buffer *out);
void replica_install(struct replica *replica, uint64_t index, struct bytes snapshot);
/* Appends the entry to the log, without submitting it to consensus. */
struct entry replica_append(struct replica *replica, struct entry entry, struct buffer *draft);
void replica_store(struct replica *replica, const struct entry *entry);

/* raft_group.c */
struct raft_group *group_create(struct replica *replica, struct cluster *cluster, const struct replica_spec *spec);
void group_destroy(struct raft_group *group);
/* Starts consensus, or starts it again from the replica's state. */
void group_start(struct raft_group *group);
uint64_t group_term(struct raft_group *group);
uint64_t group_propose(struct raft_group *group, struct entry entry, struct buffer *draft);
/* Proposes a change of members, or a barrier if `members` is NULL. */
void group_propose_own(struct raft_group *group, const struct members *members);
uint64_t group_commit_index(const struct raft_group *group);
struct consensus_base group_base(const struct raft_group *group);
/* Whether the voters that are up are a majority. */
bool group_has_quorum(const struct raft_group *group, const struct members *members);
void group_written(struct raft_group *group);
void group_applied(struct raft_group *group);
/* Schedules the work that follows from the last consensus steps, for later in this turn. */
void group_schedule_update(struct raft_group *group);
void group_wake(struct raft_group *group);
void group_note_node(struct raft_group *group, uint64_t node, bool up);
/* Returns false for a malformed frame. */
bool group_receive(struct raft_group *group, uint64_t from, struct scanner *in);
/* Like mesh_begin(), with the group's frame header. */
struct buffer *group_begin_frame(struct raft_group *group, uint64_t member, uint8_t kind);
/* `entry` may be NULL. With `quiesce`, a follower that has all there is stops its clock. */
void group_send(struct raft_group *group, uint64_t member, const struct consensus_message *message,
                const struct entry *entry, bool quiesce);

/* snapshot_writer.c. Starts a snapshot unless one has begun, and returns whether it is complete. */
bool snapshot_writer_begin(struct raft_group *group);
/* Returns whether a snapshot for a follower can be copied now. If not, the replications are pumped after each slice. */
bool snapshot_writer_prepare_copy(struct raft_group *group);
void snapshot_writer_copy(struct raft_group *group, struct buffer *out);
/* Writes the rest of the snapshot at once, and ends the writer. */
struct buffer snapshot_writer_finish(struct raft_group *group);
void snapshot_writer_end(struct raft_group *group);

/* replication.c */
struct replication *replication_find(const struct raft_group *group, uint64_t member);
/* Takes a CONSENSUS_APPEND or a CONSENSUS_NEEDS_SNAPSHOT. */
void replication_request(struct raft_group *group, uint64_t member, const struct consensus_message *message);
void replication_destroy(struct replication *replication);
/* Sends what is due now, and not later in this turn. */
void replications_pump(struct raft_group *group);
/* Sends what is due. Drops the replications of former members, or all of them if this member does not lead. */
void replications_update(struct raft_group *group);
uint64_t replications_first_needed(const struct raft_group *group);

/* snapshot_transfer.c */
void snapshot_send_start(struct replication *replication);
void snapshot_send_pump(struct replication *replication);
bool snapshot_transfer_receive(struct raft_group *group, uint64_t from, enum snapshot_frame_kind kind,
                               struct scanner *in);
void snapshot_receive_end(struct raft_group *group);

/* entry_fetch.c. The first asks the other members for what the healing of a segment lacks. */
void entry_fetch_start(struct raft_group *group);
bool entry_fetch_receive(struct raft_group *group, uint64_t from, enum fetch_frame_kind kind, struct scanner *in);
void entry_fetch_end(struct raft_group *group);

/* membership.c */
void membership_note_readable(struct raft_group *group, uint64_t member, bool readable);
/* If this member leads, takes the next step toward the desired members. Returns whether the group may quiesce. */
bool membership_reconcile(struct raft_group *group);
