/* consensus.h: one member's view of a Raft group. This is the only module that knows C-Raft, which can lose committed
 * entries unless it is called as it is here. It does no I/O and holds no payloads: the host stores what it is told to,
 * sends the entries that a message names, and reports what has become durable.
 * Each call takes the time in milliseconds. The host's callbacks run inside the calls, and must not call back. */
#pragma once

#include "cluster/members.h"
#include "store/segment/entry.h"

/* Milliseconds. A follower waits between one and two election times. */
enum { CONSENSUS_HEARTBEAT_TIME = 300, CONSENSUS_ELECTION_TIME = 1500 };

struct consensus;

/* These numbers are part of the protocol. */
enum consensus_kind {
    CONSENSUS_APPEND = 1,     /* index and log_term of the entry before, commit, count */
    CONSENSUS_APPEND_RESULT,  /* index up to which it matches, rejected */
    CONSENSUS_VOTE,           /* index and log_term of its last entry, pre_vote, disrupt_leader */
    CONSENSUS_VOTE_RESULT,    /* granted, pre_vote */
    CONSENSUS_TIMEOUT_NOW,    /* index and log_term of the leader's last entry */
    CONSENSUS_NEEDS_SNAPSHOT, /* Never sent: the host transfers a snapshot to the member itself. */
};

struct consensus_message {
    enum consensus_kind kind;
    uint64_t term, index, log_term, commit, rejected;
    uint32_t count; /* How many entries to send. Each takes one message, and fewer is always safe. */
    bool pre_vote, disrupt_leader, granted;
};

struct consensus_host {
    /* Persists the term and vote. No later message may be sent before they are durable. */
    void (*vote)(struct consensus_host *host, uint64_t term, uint64_t candidate);
    /* Stores the entry, replacing any from its index on. NULL asks for a new barrier at the end of the log. */
    void (*store)(struct consensus_host *host, const struct entry *entry);
    void (*send)(struct consensus_host *host, uint64_t member, const struct consensus_message *message);
};

/* A committed point of the log. An index of zero is that of a member which has nothing yet. */
struct consensus_base {
    uint64_t index, term;
    struct members members;
    uint64_t members_index;
};

struct consensus_start {
    uint64_t self, term, candidate;
    struct consensus_base base;
    const struct ring *entries; /* Holds struct entry: all that follow the base. They are durable. */
};

enum consensus_role { CONSENSUS_FOLLOWER, CONSENSUS_CANDIDATE, CONSENSUS_LEADER };

struct consensus *consensus_start(struct consensus_host *host, const struct consensus_start *start, uint64_t now);
void consensus_stop(struct consensus *consensus);

/* `entry` is that of a CONSENSUS_APPEND, or NULL. */
void consensus_receive(struct consensus *consensus, uint64_t from, const struct consensus_message *message,
                       const struct entry *entry, uint64_t now);
/* Returns whether the host must now replace its log by the snapshot that the leader `from` has sent in `term`. */
bool consensus_install(struct consensus *consensus, uint64_t from, uint64_t term, const struct consensus_base *base,
                       uint64_t now);
/* Takes the entry that the leader has just put at the end of its log. */
void consensus_submit(struct consensus *consensus, const struct entry *entry, uint64_t now);
void consensus_persisted(struct consensus *consensus, uint64_t index, uint64_t now);
/* Lets the library forget the entries long before this applied point. */
void consensus_applied(struct consensus *consensus, const struct consensus_base *base, uint64_t now);

/* Milliseconds until consensus_tick() is due. */
uint64_t consensus_idle_time(const struct consensus *consensus, uint64_t now);
void consensus_tick(struct consensus *consensus, uint64_t now);
/* While a member is quiesced, its clock stands still, so no timeout fires. */
void consensus_set_quiesced(struct consensus *consensus, bool quiesced, uint64_t now);
/* A follower stops trusting its leader, and so becomes willing to vote. */
void consensus_forget_leader(struct consensus *consensus);
/* Starts an election now, if this member may. */
void consensus_campaign(struct consensus *consensus, uint64_t now);
/* Transfers leadership to a voter that has the whole log. Nothing may be submitted while
 * consensus_is_transferring(). */
void consensus_transfer(struct consensus *consensus, uint64_t member, uint64_t now);

enum consensus_role consensus_role(const struct consensus *consensus);
/* Returns zero if the leader is not known. */
uint64_t consensus_leader(const struct consensus *consensus);
uint64_t consensus_term(const struct consensus *consensus);
uint64_t consensus_commit_index(const struct consensus *consensus);
/* Returns zero for an unknown entry. */
uint64_t consensus_term_of(const struct consensus *consensus, uint64_t index);
/* Returns the latest configuration, committed or not. */
struct members consensus_members(const struct consensus *consensus);

/* The rest is only for a leader. */
uint64_t consensus_match_index(const struct consensus *consensus, uint64_t member);
bool consensus_is_transferring(const struct consensus *consensus);
/* Whether the leader may send the entry now. */
bool consensus_may_send(const struct consensus *consensus, const struct entry *entry);
/* Whether the last change of members has committed, and so has an entry of this term. */
bool consensus_can_change(const struct consensus *consensus);
/* Whether the leader may remove that member without transferring leadership first. */
bool consensus_may_remove(const struct consensus *consensus, uint64_t member);
