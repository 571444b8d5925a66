#include "cluster/raft/consensus.h"

#include <raft.h>

#include "core/base/logger.h"

/* The numbered rules each make up for a defect of C-Raft 0.22.1. Tests build this file without each of the first
 * nine, to show that it is needed. */
#ifndef CONSENSUS_WITHOUT_RULE
#define CONSENSUS_WITHOUT_RULE 0
#endif
#define RULE(number) ((number) != CONSENSUS_WITHOUT_RULE)

enum {
    WINDOW = 64,             /* Entries on their way to one follower. */
    TRAIL_LENGTH = 1U << 20, /* The library counts the entries that it remembers in 32 bits. */
    MESSAGE_VERSION = 2,
};

struct term_run {
    uint64_t first_index, term;
};

struct consensus {
    struct raft raft;
    struct consensus_host *host;
    struct ring terms; /* Holds struct term_run. */
    uint64_t last_index, trail_start;

    uint64_t clock_shift, quiesced_since; /* The library's time is ours plus the shift, modulo 2^64. */
    bool quiesced;
    uint64_t leader, leader_heard; /* The leader of this term. The library's own field outlives the term. */
    bool ticked;                   /* A tick has happened since the last submit. */

    /* The step in progress. */
    const struct entry *received;
    bool answers_old_term;
};

struct member_address {
    char text[17];
};

static void require(int result, const char *action)
{
    if (result != 0)
        logger_fatal("raft cannot %s: %s", action, raft_strerror(result));
}

static uint64_t clock_of(const struct consensus *consensus, uint64_t now)
{
    return (consensus->quiesced ? consensus->quiesced_since : now) + consensus->clock_shift;
}

/* ---- Conversions to and from C-Raft's types ---- */

/* The library needs a unique address for each member, and makes no other use of it. */
static struct member_address address_of(uint64_t member)
{
    struct member_address address;
    snprintf(address.text, sizeof address.text, "%" PRIx64, member);
    return address;
}

static struct raft_configuration configuration_of(const struct members *members)
{
    struct raft_configuration configuration;
    raft_configuration_init(&configuration);
    for (size_t i = 0; i < members->count; i++)
        require(raft_configuration_add(&configuration, members->ids[i], address_of(members->ids[i]).text,
                                       members_votes(members, i) ? RAFT_VOTER : RAFT_STANDBY),
                "add a member");
    return configuration;
}

static struct raft_snapshot_metadata metadata_of(const struct consensus_base *base)
{
    return (struct raft_snapshot_metadata){base->index, base->term, configuration_of(&base->members),
                                           base->members_index};
}

/* The library reads only the payload of a configuration change, which must be released with raft_free(). */
static struct raft_entry raft_entry_of(const struct entry *entry)
{
    struct raft_entry made = {.term = entry->term, .type = entry->kind == ENTRY_BARRIER ? RAFT_BARRIER : RAFT_COMMAND};
    if (entry->kind != ENTRY_MEMBERS)
        return made;
    struct scanner in = scanner_of(entry->payload);
    struct members members = members_scan(&in);
    struct raft_configuration configuration = configuration_of(&members);
    made.type = RAFT_CHANGE;
    require(raft_configuration_encode(&configuration, &made.buf), "encode its members");
    raft_configuration_close(&configuration);
    return made;
}

static struct raft_message raft_message_of(uint64_t from, const struct consensus_message *ours)
{
    struct raft_message message = {.server_id = from, .server_address = "member"};
    switch (ours->kind) {
    case CONSENSUS_APPEND:
        message.type = RAFT_APPEND_ENTRIES;
        message.append_entries =
            (struct raft_append_entries){0, ours->term, ours->index, ours->log_term, ours->commit, NULL, 0};
        break;
    case CONSENSUS_APPEND_RESULT:
        message.type = RAFT_APPEND_ENTRIES_RESULT;
        message.append_entries_result =
            (struct raft_append_entries_result){MESSAGE_VERSION, ours->term, ours->rejected, ours->index, 0, 0};
        break;
    case CONSENSUS_VOTE:
        message.type = RAFT_REQUEST_VOTE;
        message.request_vote = (struct raft_request_vote){
            MESSAGE_VERSION, ours->term, from, ours->index, ours->log_term, ours->disrupt_leader, ours->pre_vote};
        break;
    case CONSENSUS_VOTE_RESULT:
        message.type = RAFT_REQUEST_VOTE_RESULT;
        message.request_vote_result =
            (struct raft_request_vote_result){MESSAGE_VERSION, ours->term, ours->granted, ours->pre_vote, 0, 0};
        break;
    default:
        message.type = RAFT_TIMEOUT_NOW;
        message.timeout_now = (struct raft_timeout_now){0, ours->term, ours->index, ours->log_term};
    }
    return message;
}

static struct consensus_message message_of(const struct consensus *consensus, const struct raft_message *theirs)
{
    const struct raft_append_entries *append = &theirs->append_entries;
    const struct raft_append_entries_result *appended = &theirs->append_entries_result;
    const struct raft_request_vote *vote = &theirs->request_vote;
    const struct raft_request_vote_result *voted = &theirs->request_vote_result;
    const struct raft_timeout_now *timeout = &theirs->timeout_now;
    switch (theirs->type) {
    case RAFT_APPEND_ENTRIES:
        /* The first entry is never stored, but the library takes a snapshot at that index for it. */
        if (append->prev_log_index == 0)
            return (struct consensus_message){.kind = CONSENSUS_NEEDS_SNAPSHOT};
        return (struct consensus_message){CONSENSUS_APPEND,      append->term,          append->prev_log_index,
                                          append->prev_log_term, append->leader_commit, .count = append->n_entries};
    case RAFT_APPEND_ENTRIES_RESULT:
        /* Rule 6: C-Raft leaves the index unset in an answer to an old term, and a leader would count it as stored. */
        return (struct consensus_message){CONSENSUS_APPEND_RESULT, appended->term,
                                          RULE(6) && consensus->answers_old_term ? 0 : appended->last_log_index,
                                          .rejected = appended->rejected};
    case RAFT_REQUEST_VOTE:
        return (struct consensus_message){CONSENSUS_VOTE,
                                          vote->term,
                                          vote->last_log_index,
                                          vote->last_log_term,
                                          .pre_vote = vote->pre_vote,
                                          .disrupt_leader = vote->disrupt_leader};
    case RAFT_REQUEST_VOTE_RESULT:
        /* Rule 8: C-Raft hides our higher term from a pre-vote, and then two survivors never elect a leader. */
        return (struct consensus_message){CONSENSUS_VOTE_RESULT,
                                          RULE(8) ? MAX(voted->term, consensus_term(consensus)) : voted->term,
                                          .pre_vote = voted->pre_vote, .granted = voted->vote_granted};
    case RAFT_TIMEOUT_NOW:
        return (struct consensus_message){CONSENSUS_TIMEOUT_NOW, timeout->term, timeout->last_log_index,
                                          .log_term = timeout->last_log_term};
    default:
        return (struct consensus_message){.kind = CONSENSUS_NEEDS_SNAPSHOT};
    }
}

/* ---- Stepping ---- */

static void note_entry(struct consensus *consensus, uint64_t index, uint64_t term)
{
    struct term_run *last;
    while ((last = ring_last(&consensus->terms)) && last->first_index >= index)
        consensus->terms.count--;
    if (!last || last->term != term)
        RING_PUSH(&consensus->terms, struct term_run) = (struct term_run){index, term};
    consensus->last_index = index;
}

static void start_log_at(struct consensus *consensus, const struct consensus_base *base)
{
    consensus->terms.count = 0;
    consensus->trail_start = base->index;
    note_entry(consensus, base->index, base->term);
}

static void apply_update(struct consensus *consensus, const struct raft_update *update)
{
    struct consensus_host *host = consensus->host;
    if (update->flags & (RAFT_UPDATE_CURRENT_TERM | RAFT_UPDATE_VOTED_FOR))
        host->vote(host, consensus_term(consensus), raft_voted_for(&consensus->raft));
    if (update->flags & RAFT_UPDATE_ENTRIES) {
        const struct raft_entry *entry = &update->entries.batch[0];
        bool own_barrier = entry == &consensus->raft.barrier;
        note_entry(consensus, update->entries.index, entry->term);
        raft_free(entry->batch);
        if (own_barrier || consensus->received)
            host->store(host, own_barrier ? NULL : consensus->received);
    }
    for (unsigned i = 0; (update->flags & RAFT_UPDATE_MESSAGES) && i < update->messages.n; i++) {
        struct consensus_message message = message_of(consensus, &update->messages.batch[i]);
        host->send(host, update->messages.batch[i].server_id, &message);
    }
}

static struct raft_update step_once(struct consensus *consensus, struct raft_event event, uint64_t now)
{
    struct raft_update update;
    uint64_t term = consensus_term(consensus);
    event.time = clock_of(consensus, now);
    require(raft_step(&consensus->raft, &event, &update), "step");
    if (term != consensus_term(consensus) || consensus_role(consensus) != CONSENSUS_FOLLOWER)
        consensus->leader = 0;
    apply_update(consensus, &update);
    return update;
}

/* Until C-Raft is told that a change has committed, it takes no other, and would fall back to the one before. */
static void confirm_change(struct consensus *consensus, uint64_t committed, uint64_t now)
{
    uint64_t index = consensus->raft.configuration_uncommitted_index;
    if (index == 0 || index > committed)
        return;
    struct members members = consensus_members(consensus);
    struct raft_event event = {.type = RAFT_CONFIGURATION};
    event.configuration.index = index;
    event.configuration.conf = configuration_of(&members);
    step_once(consensus, event, now);
}

static void step(struct consensus *consensus, struct raft_event event, uint64_t now)
{
    step_once(consensus, event, now);
    confirm_change(consensus, consensus_commit_index(consensus), now);
}

/* ---- Starting and stopping ---- */

static struct members latest_members(const struct consensus_start *start)
{
    struct members members = start->base.members;
    RING_EACH (entry, start->entries, const struct entry) {
        struct scanner in = scanner_of(entry->payload);
        if (entry->kind == ENTRY_MEMBERS)
            members = members_scan(&in);
    }
    return members;
}

static void choose_term(struct consensus *consensus, const struct consensus_start *start, struct raft_event *event)
{
    /* Entries can outlive a crash that their term's record did not. */
    uint64_t term = MAX(start->term, consensus_term_of(consensus, consensus->last_index));
    uint64_t candidate = term == start->term ? start->candidate : 0;
    /* Rule 1: a sole voter would lead again in its old term, in which a crash can give one index two entries. */
    struct members members = latest_members(start);
    if (RULE(1) && members_voter_count(&members) == 1 && members_have_voter(&members, start->self)) {
        candidate = start->self;
        consensus->host->vote(consensus->host, ++term, candidate);
    }
    event->start.term = term;
    event->start.voted_for = candidate;
}

struct consensus *consensus_start(struct consensus_host *host, const struct consensus_start *start, uint64_t now)
{
    struct consensus *consensus = xmalloc(sizeof *consensus);
    *consensus = (struct consensus){.host = host, .terms = RING_OF(struct term_run)};
    struct raft *raft = &consensus->raft;
    unsigned seed;
    random_fill(&seed, sizeof seed);
    require(raft_init(raft, NULL, NULL, start->self, address_of(start->self).text), "start");
    /* The default tracer formats text that it never prints, at ten times the cost of a step. */
    raft->tracer = NULL;
    raft_seed(raft, seed);
    raft_set_pre_vote(raft, true);
    raft_set_election_timeout(raft, CONSENSUS_ELECTION_TIME);
    raft_set_heartbeat_timeout(raft, CONSENSUS_HEARTBEAT_TIME);
    raft_set_max_inflight_entries(raft, WINDOW);

    struct raft_snapshot_metadata metadata = metadata_of(&start->base);
    struct raft_entry *entries = xcalloc(start->entries->count + 1, sizeof *entries);
    start_log_at(consensus, &start->base);
    for (size_t i = 0; i < start->entries->count; i++) {
        const struct entry *entry = ring_at(start->entries, i);
        entries[i] = raft_entry_of(entry);
        note_entry(consensus, entry->index, entry->term);
    }
    struct raft_event event = {.type = RAFT_START};
    event.start.metadata = start->base.index ? &metadata : NULL;
    event.start.start_index = start->base.index + 1;
    event.start.entries = entries;
    event.start.n_entries = start->entries->count;
    choose_term(consensus, start, &event);
    step(consensus, event, now);
    for (size_t i = 0; i < start->entries->count; i++)
        raft_free(entries[i].buf.base);
    free(entries);
    return consensus;
}

void consensus_stop(struct consensus *consensus)
{
    raft_close(&consensus->raft, NULL);
    ring_free(&consensus->terms);
    free(consensus);
}

/* ---- Receiving ---- */

static void step_message(struct consensus *consensus, struct raft_message *message, uint64_t now)
{
    step(consensus, (struct raft_event){.type = RAFT_RECEIVE, .receive.message = message}, now);
}

static void note_leader(struct consensus *consensus, uint64_t from, uint64_t term, uint64_t now)
{
    if (term != consensus_term(consensus))
        return;
    consensus->leader = from;
    consensus->leader_heard = clock_of(consensus, now);
}

static void receive_append(struct consensus *consensus, struct raft_message *message, const struct entry *entry,
                           uint64_t now)
{
    struct raft_append_entries *append = &message->append_entries;
    uint64_t commit = consensus_commit_index(consensus);
    consensus->answers_old_term = append->term < consensus_term(consensus);
    /* Rule 7: a late message would lower the commit index, or write over a compacted log. */
    if (RULE(7) && !consensus->answers_old_term && append->prev_log_index < commit) {
        append->prev_log_index = commit;
        append->prev_log_term = consensus_term_of(consensus, commit);
        entry = NULL;
    }
    /* Rule 4: C-Raft files a change under the first index of its message, so each has one entry. And a leader makes a
     * change only when the one before has committed, which the library must be told before it takes this one. */
    if (RULE(4) && entry && entry->kind == ENTRY_MEMBERS && !consensus->answers_old_term &&
        consensus_term_of(consensus, append->prev_log_index) == append->prev_log_term)
        confirm_change(consensus, append->prev_log_index, now);

    struct raft_entry carried = entry ? raft_entry_of(entry) : (struct raft_entry){0};
    /* The library expects an allocation from its own heap to stand for the payloads. */
    carried.batch = entry ? raft_malloc(1) : NULL;
    append->entries = &carried;
    append->n_entries = entry != NULL;
    consensus->received = entry;
    step_message(consensus, message, now);
    consensus->received = NULL;
    consensus->answers_old_term = false;
    append->entries = NULL;
    raft_free(carried.buf.base);
    note_leader(consensus, message->server_id, append->term, now);
}

/* Rule 13: a stale rejection would push the next index under the match index. */
static void receive_append_result(struct consensus *consensus, struct raft_message *message, uint64_t now)
{
    struct raft_append_entries_result *result = &message->append_entries_result;
    uint64_t match = consensus_match_index(consensus, message->server_id);
    if (result->rejected && result->term == consensus_term(consensus)) {
        if (result->rejected <= match)
            return;
        result->last_log_index = MAX(result->last_log_index, match);
    }
    step_message(consensus, message, now);
}

/* Rule 3: a member that has not heard of its promotion refuses to vote, so growing a group can stall for ever. */
static void receive_vote(struct consensus *consensus, struct raft_message *message, uint64_t now)
{
    struct raft *raft = &consensus->raft;
    struct members members = consensus_members(consensus);
    size_t slot = members_find(&members, raft->id);
    bool leaderless =
        !consensus->leader || clock_of(consensus, now) - consensus->leader_heard >= CONSENSUS_ELECTION_TIME;
    if (!RULE(3) || slot == members.count || members_votes(&members, slot) || !leaderless) {
        step_message(consensus, message, now);
        return;
    }
    raft->configuration.servers[slot].role = RAFT_VOTER;
    message->request_vote.disrupt_leader = true;
    step_once(consensus, (struct raft_event){.type = RAFT_RECEIVE, .receive.message = message}, now);
    raft->configuration.servers[slot].role = RAFT_STANDBY;
}

void consensus_receive(struct consensus *consensus, uint64_t from, const struct consensus_message *message,
                       const struct entry *entry, uint64_t now)
{
    struct raft_message theirs = raft_message_of(from, message);
    if (message->kind == CONSENSUS_APPEND)
        receive_append(consensus, &theirs, entry, now);
    else if (message->kind == CONSENSUS_APPEND_RESULT)
        receive_append_result(consensus, &theirs, now);
    else if (message->kind == CONSENSUS_VOTE)
        receive_vote(consensus, &theirs, now);
    /* Rule 10: C-Raft reads candidate state when a vote result arrives, whatever its role. */
    else if (message->kind != CONSENSUS_VOTE_RESULT || consensus_role(consensus) == CONSENSUS_CANDIDATE)
        step_message(consensus, &theirs, now);
}

bool consensus_install(struct consensus *consensus, uint64_t from, uint64_t term, const struct consensus_base *base,
                       uint64_t now)
{
    struct raft_message message = {.type = RAFT_INSTALL_SNAPSHOT, .server_id = from, .server_address = "member"};
    message.install_snapshot = (struct raft_install_snapshot){
        .term = term,
        .last_index = base->index,
        .last_term = base->term,
        .conf = configuration_of(&base->members),
        .conf_index = base->members_index,
    };
    consensus->answers_old_term = term < consensus_term(consensus);
    struct raft_update update =
        step_once(consensus, (struct raft_event){.type = RAFT_RECEIVE, .receive.message = &message}, now);
    consensus->answers_old_term = false;
    note_leader(consensus, from, term, now);
    if (!(update.flags & RAFT_UPDATE_SNAPSHOT))
        return false;
    /* The install completes with no step in between, because a message that arrives during one leaks memory. */
    struct raft_event event = {.type = RAFT_PERSISTED_SNAPSHOT};
    event.persisted_snapshot.metadata = update.snapshot.metadata;
    event.persisted_snapshot.last = true;
    start_log_at(consensus, base);
    step(consensus, event, now);
    return true;
}

/* ---- The log ---- */

void consensus_submit(struct consensus *consensus, const struct entry *entry, uint64_t now)
{
    struct raft_entry carried = raft_entry_of(entry);
    carried.batch = raft_malloc(1);
    assert(entry->index == consensus->last_index + 1 && entry->term == consensus_term(consensus));
    /* Rule 12: idle followers drop to probing, and would then get the entry only with the next heartbeat. */
    if (consensus->ticked)
        raft_set_heartbeat_timeout(&consensus->raft, 0);
    consensus->ticked = false;
    step(consensus, (struct raft_event){.type = RAFT_SUBMIT, .submit = {&carried, 1}}, now);
    raft_set_heartbeat_timeout(&consensus->raft, CONSENSUS_HEARTBEAT_TIME);
    raft_free(carried.buf.base);
}

void consensus_persisted(struct consensus *consensus, uint64_t index, uint64_t now)
{
    if (index > consensus->raft.last_stored)
        step(consensus, (struct raft_event){.type = RAFT_PERSISTED_ENTRIES, .persisted_entries.index = index}, now);
}

void consensus_applied(struct consensus *consensus, const struct consensus_base *base, uint64_t now)
{
    if (base->index < consensus->trail_start + 2 * (uint64_t)TRAIL_LENGTH)
        return;
    consensus->trail_start = base->index - TRAIL_LENGTH;
    step(consensus, (struct raft_event){.type = RAFT_SNAPSHOT, .snapshot = {metadata_of(base), TRAIL_LENGTH}}, now);
    struct ring *terms = &consensus->terms;
    while (terms->count > 1 && RING_AT(terms, struct term_run, 1).first_index <= consensus->trail_start)
        ring_pop(terms);
}

uint64_t consensus_term_of(const struct consensus *consensus, uint64_t index)
{
    size_t after = ring_search(&consensus->terms, offsetof(struct term_run, first_index), index + 1);
    bool known = after > 0 && index <= consensus->last_index;
    return known ? RING_AT(&consensus->terms, struct term_run, after - 1).term : 0;
}

/* ---- Time ---- */

uint64_t consensus_idle_time(const struct consensus *consensus, uint64_t now)
{
    uint64_t due = raft_timeout(&consensus->raft), time = clock_of(consensus, now);
    return due > time ? due - time : 0;
}

void consensus_tick(struct consensus *consensus, uint64_t now)
{
    /* Rule 9: a candidate that has passed one pre-vote raises its term at every timeout without another, and so deposes
     * the leader that it lost to. */
    if (RULE(9) && consensus_role(consensus) == CONSENSUS_CANDIDATE && consensus_idle_time(consensus, now) == 0) {
        consensus->raft.candidate_state.in_pre_vote = true;
        consensus->raft.candidate_state.disrupt_leader = false;
    }
    consensus->ticked = true;
    step(consensus, (struct raft_event){.type = RAFT_TIMEOUT}, now);
}

void consensus_set_quiesced(struct consensus *consensus, bool quiesced, uint64_t now)
{
    consensus->clock_shift = clock_of(consensus, now) - now;
    consensus->quiesced_since = now;
    consensus->quiesced = quiesced;
}

void consensus_forget_leader(struct consensus *consensus)
{
    consensus->leader = 0;
    if (consensus_role(consensus) == CONSENSUS_FOLLOWER)
        consensus->raft.follower_state.current_leader.id = 0;
}

void consensus_campaign(struct consensus *consensus, uint64_t now)
{
    assert(consensus_role(consensus) != CONSENSUS_LEADER);
    consensus->clock_shift += consensus_idle_time(consensus, now);
    consensus_tick(consensus, now);
}

void consensus_transfer(struct consensus *consensus, uint64_t member, uint64_t now)
{
    assert(consensus_match_index(consensus, member) == consensus->last_index);
    step(consensus, (struct raft_event){.type = RAFT_TRANSFER, .transfer.server_id = member}, now);
}

/* ---- Queries ---- */

enum consensus_role consensus_role(const struct consensus *consensus)
{
    if (consensus->raft.state == RAFT_LEADER)
        return CONSENSUS_LEADER;
    return consensus->raft.state == RAFT_CANDIDATE ? CONSENSUS_CANDIDATE : CONSENSUS_FOLLOWER;
}

uint64_t consensus_leader(const struct consensus *consensus)
{
    return consensus_role(consensus) == CONSENSUS_LEADER ? consensus->raft.id : consensus->leader;
}

uint64_t consensus_term(const struct consensus *consensus)
{
    return raft_current_term(&consensus->raft);
}

uint64_t consensus_commit_index(const struct consensus *consensus)
{
    return raft_commit_index(&consensus->raft);
}

struct members consensus_members(const struct consensus *consensus)
{
    const struct raft_configuration *configuration = &consensus->raft.configuration;
    struct members members = {0};
    for (unsigned i = 0; i < configuration->n; i++)
        members_put(&members, configuration->servers[i].id, configuration->servers[i].role == RAFT_VOTER);
    return members;
}

uint64_t consensus_match_index(const struct consensus *consensus, uint64_t member)
{
    raft_index index;
    return raft_match_index(&consensus->raft, member, &index) == 0 ? index : 0;
}

bool consensus_is_transferring(const struct consensus *consensus)
{
    return raft_transferee(&consensus->raft) != 0;
}

/* Rule 5: a change that was sent, and then lost in the leader's crash, can leave nobody electable. */
bool consensus_may_send(const struct consensus *consensus, const struct entry *entry)
{
    return !RULE(5) || entry->kind != ENTRY_MEMBERS || entry->index <= consensus->raft.last_stored;
}

/* Rule 11: the library does not check for an entry of this term. */
bool consensus_can_change(const struct consensus *consensus)
{
    return consensus->raft.configuration_uncommitted_index == 0 &&
           consensus_term_of(consensus, consensus_commit_index(consensus)) == consensus_term(consensus);
}

/* Rule 2: a leader that leaves a group of two yields two leaders in one term. */
bool consensus_may_remove(const struct consensus *consensus, uint64_t member)
{
    return !RULE(2) || member != consensus->raft.id;
}
