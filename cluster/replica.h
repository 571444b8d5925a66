/* replica.h: a log and the state machine that it drives. Entries are proposed, and applied once they are committed. The
 * same calls serve a Raft group, a log of this node alone, and a log that need not survive a restart.
 *
 * A snapshot is a series of sections, `u8 id | u32 size | bytes`, so that later versions can add to it.
 *
 * Ownership: a replica lives inside its machine.
 * Threading: loop thread only. */
#pragma once

#include "cluster/cluster.h"
#include "cluster/members.h"
#include "store/log/log.h"

enum replica_mode { REPLICA_VOLATILE, REPLICA_LOCAL, REPLICA_RAFT };

/* Lower ids are the replica's own. */
enum { SNAPSHOT_FIRST_MACHINE_SECTION = 16 };

/* About how many bytes `save_slice` adds. */
enum { SNAPSHOT_SLICE = 256 * 1024 };

struct replica;

/* `restore` and `apply` return false for bytes that they cannot read. None of these may free the replica. */
struct machine_ops {
    bool (*restore)(struct replica *replica, uint8_t section, struct bytes bytes);
    bool (*apply)(struct replica *replica, const struct entry *entry);
    /* Runs after each run of commits, and whenever the log's spans may have changed. Not during start-up. */
    void (*advanced)(struct replica *replica);
    void (*save)(struct replica *replica, struct buffer *out);
    /* As in struct log_owner_ops. */
    struct range (*next_live)(struct replica *replica, uint64_t from);
    /* Raft only. Forgets its state, which `restore` then gives anew: the leader has sent a snapshot. */
    void (*reset)(struct replica *replica);
    /* Raft only. `serving`, the leader or the term has changed. Not during start-up. */
    void (*changed_role)(struct replica *replica);
    /* Only in a check, after the last entry: reports the offsets that have no messages. May be NULL. */
    bool (*repair)(struct replica *replica, const struct ranges *absent, struct error *err);
    /* Raft only, for a state that may be large; otherwise NULL. Adds the next part of what `save`
     * writes, and returns whether that was the last. The state does not change from the `first` to the last. */
    bool (*save_slice)(struct replica *replica, struct buffer *out, bool first);
    /* Damage has taken live messages from a log that has no other member. May be NULL. */
    void (*lost)(struct replica *replica);
};

struct replica_spec {
    uint64_t log_id;
    enum replica_mode mode;
    uint64_t segment_size;
    const struct machine_ops *ops;
    const char *label;      /* Borrowed. Only a log with deduplication keys needs it. */
    bool needs_every_entry; /* A salvage applies no control entry that follows a lost one. */

    /* Raft only. */
    uint64_t self;
    const struct members *founders; /* The initial members, or NULL for a member added later, which gets a snapshot. */
    bool broadcasts_commits;        /* Followers learn of each commit at once, not with the next message. */
    bool persists_commit_index;     /* After a restart it applies what it had applied, without waiting for a leader. */
};

struct replica_position {
    uint64_t index, term;
    uint64_t offset; /* The offset of the next message. */
    uint64_t timestamp;
};

/* What commits together with the messages of an entry. */
struct entry_trailer {
    const struct ring *producer_sequences;
    struct bytes keys; /* Digests; see dedup_keys.h. */
    uint64_t window;
};

struct replica {
    struct log_owner owner;
    const struct machine_ops *ops;
    struct loop *loop;
    struct log *log;
    struct raft_group *group; /* NULL unless the mode is REPLICA_RAFT. */
    enum replica_mode mode;
    /* This member leads, and has applied all that earlier leaders logged. */
    bool serving;
    bool is_repairing; /* Entries before the one being applied may have been lost. */
    struct replica_position proposed, applied;
    uint64_t fence;                    /* The highest fence applied; see replica_propose_fence(). */
    struct ring unapplied;             /* Holds struct entry. */
    struct ring producer_sequences;    /* As applied; see producer_sequence.h. */
    struct dedup_keys *keys;           /* As applied. NULL until there is one. */
    struct dedup_keys *transient_keys; /* The keys of transient messages, which are in no entry or snapshot. */
    struct dedup_keys_pool *key_pool;
    const char *label;
    struct task commit;
};

/* Restores the snapshot and applies the entries after it. On failure the log is left as it is, to be deleted or not. */
bool replica_open(struct replica *replica, struct cluster *cluster, const struct replica_spec *spec, struct error *err);
/* With `delete`, the log goes too. Otherwise the store must close next. */
void replica_close(struct replica *replica, bool delete);

/* True while the replica serves, and inside `changed_role` just before a transfer of leadership. */
bool replica_may_propose(const struct replica *replica);
/* These take over a draft from entry_begin(), and return its index. Offsets may skip ahead, but not go back. */
uint64_t replica_propose_messages(struct replica *replica, struct buffer *draft, struct range offsets,
                                  uint64_t timestamp, const struct entry_trailer *trailer);
uint64_t replica_propose_control(struct replica *replica, struct buffer *draft);
/* Logs a number that every member then keeps as `fence`, whatever the machine. It needs FEATURE_VERSION_2. */
uint64_t replica_propose_fence(struct replica *replica, uint64_t number);
/* The term of a group's first leader. */
enum { FIRST_LED_TERM = 2 };
/* The term of the entries that are proposed next. */
uint64_t replica_term(struct replica *replica);

/* The rest is for Raft. Makes an empty member the sole member of a new group. */
void replica_bootstrap(struct replica *replica);
/* For a group that has lost its majority for good: this copy goes on alone, under a new id that the former members'
 * frames do not reach. It does nothing more if that has been done. */
void replica_force_sole(struct replica *replica, uint64_t member);
/* Only in a check: the salvage is to leave this copy, as it is now, with `member` as its only one. Returns false if it
 * has no state, or has not applied all its entries. */
bool replica_reassign(struct replica *replica, uint64_t member);
/* Whether no other member has the log. This one is for any mode. */
bool replica_is_sole(const struct replica *replica);
/* The leader adds and removes members, one at a time, until the group has exactly the voters of `members`. */
void replica_set_desired_members(struct replica *replica, const struct members *members);
/* If this member leads, transfers leadership to the member on `node`, or for zero to any desired member. */
void replica_transfer_leadership(struct replica *replica, uint64_t node);
/* Whether a read of the log has failed recently, or has found damage. Leadership never goes to such a member. */
bool replica_is_unreadable(const struct replica *replica);
/* For a leader: the index up to which every member has the log, those that are down included. */
uint64_t replica_index_on_all(const struct replica *replica);
/* Whether the other voters that are up are a majority without this one. */
bool replica_has_quorum_without_self(const struct replica *replica);
/* The leader's node, or zero if it is not known. */
uint64_t replica_leader(const struct replica *replica);
/* What a member knows of its leader: at that time a majority was in reach, and the log had committed that far. */
struct leader_contact {
    uint64_t time, commit_index;
};

/* Returns zeros if no leader is known. */
struct leader_contact replica_leader_contact(const struct replica *replica);
/* For monitoring. */
struct replica_status {
    const char *role; /* "leader", "follower" or "candidate". */
    bool is_voter;
    uint64_t term, last_term, last_index, written_index, commit_index, applied_index, snapshot_index;
    /* These two are zero unless it leads. */
    uint64_t lag;            /* The entries that the slowest member lacks. */
    uint64_t commit_latency; /* Milliseconds, of a recent entry. */
};
struct replica_status replica_status(const struct replica *replica);

/* The members as of the applied entries. */
const struct members *replica_members(const struct replica *replica);

/* Pass the result to buffer_end_long() after the section's bytes. */
size_t snapshot_begin_section(struct buffer *out, uint8_t id);
