/* replica.h: a log and the state machine that it drives. Entries are proposed, and applied once they are committed.
 * The same calls serve a Raft group, a log of this node alone, and a log that need not survive a restart.
 *
 * A snapshot is a row of sections, `u8 id | u32 size | bytes`, so that later versions can add to it.
 *
 * Ownership: a replica lives inside its machine. Threading: loop thread only. */
#pragma once

#include "store/log.h"

enum replica_mode { REPLICA_VOLATILE, REPLICA_LOCAL, REPLICA_RAFT };

/* Lower ids are the replica's own. */
enum { SNAPSHOT_FIRST_MACHINE_SECTION = 16 };

struct replica;

/* `restore` and `apply` return false for bytes that they cannot read. None of these may free the replica. */
struct machine_ops {
    bool (*restore)(struct replica *replica, uint8_t section, struct bytes bytes);
    bool (*apply)(struct replica *replica, const struct entry *entry);
    /* After each run of commits, and whenever the log's spans may have changed. Not during start-up. */
    void (*advanced)(struct replica *replica);
    void (*save)(struct replica *replica, struct buffer *out);
    /* As in struct log_owner. */
    struct range (*next_live)(struct replica *replica, uint64_t from);
};

struct replica_spec {
    uint64_t log_id;
    enum replica_mode mode;
    uint64_t segment_size;
    const struct machine_ops *ops;
};

/* Where a log has got to. */
struct replica_position {
    uint64_t index, term;
    uint64_t offset; /* Of the next message. */
    uint64_t timestamp;
};

struct replica {
    struct log_owner owner;
    const struct machine_ops *ops;
    enum replica_mode mode;
    struct loop *loop;
    struct log *log;
    struct consensus *consensus; /* Started by the first proposal, so that an idle queue costs less. */
    struct replica_position proposed, applied;
    struct ring unapplied; /* Of struct entry. */
    struct task commit;
};

/* Restores the snapshot and applies the entries after it. On failure the log is left as it is, to be deleted or not. */
bool replica_open(struct replica *replica, struct loop *loop, struct store *store, const struct replica_spec *spec,
                  struct error *err);
/* With `delete`, the log goes too. Otherwise the store must close next. */
void replica_close(struct replica *replica, bool delete);

/* These take over a draft from entry_begin(), and return its index. Offsets may skip ahead, but not go back. */
uint64_t replica_propose_messages(struct replica *replica, struct buffer *draft, struct range offsets,
                                  uint64_t timestamp);
uint64_t replica_propose_control(struct replica *replica, struct buffer *draft);
/* The term of the entries that are proposed next. */
uint64_t replica_term(struct replica *replica);

/* Pass the result to buffer_end_long() after the section's bytes. */
size_t snapshot_begin_section(struct buffer *out, uint8_t id);
