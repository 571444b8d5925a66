/* consensus.h: one member's view of a Raft group. This is the only module that knows C-Raft, which is safe only when
 * called as it is here. It does no I/O: the caller stores what it is told to, and reports what has become durable.
 * A group has one voter, this node. */
#pragma once

#include "base/buffer.h"

struct consensus;

/* Where the log ends, all of it durable and applied. */
struct consensus_start {
    uint64_t term;
    uint64_t last_index, last_term;
};

/* What the caller must store as its vote, with the new term, before any entry of that term counts as durable. */
enum { CONSENSUS_SELF = 1 };

/* The payload of a new group's first entry, which has term 1. */
void consensus_encode_founders(struct buffer *out);
/* Returns a leader. The term must be above any that this member has used. */
struct consensus *consensus_start(struct consensus_start start, uint64_t now);
void consensus_stop(struct consensus *consensus);
/* Takes one more entry, and returns its index. */
uint64_t consensus_submit(struct consensus *consensus, uint64_t now);
void consensus_persisted(struct consensus *consensus, uint64_t index, uint64_t now);
uint64_t consensus_commit_index(const struct consensus *consensus);
