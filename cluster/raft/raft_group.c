#include "cluster/raft/raft_group.h"

/* Milliseconds. When a leader's node is known to be gone, the others campaign in turn, and then again after pauses that
 * double, until the ordinary timeout takes over. */
enum { CAMPAIGN_DELAY = 2, CAMPAIGN_STAGGER = 25, CAMPAIGN_PAUSE = 60, CAMPAIGNS_MAX = 6 };

enum { FLAG_PRE_VOTE = 1, FLAG_DISRUPT_LEADER = 2, FLAG_GRANTED = 4, FLAG_QUIESCE = 8, FLAG_UNREADABLE = 16 };
enum { DEFERRED_MAX = 256 };

struct deferred_message {
    uint64_t member;
    struct consensus_message message;
};

static struct raft_group *group_of(struct consensus_host *host)
{
    return CONTAINER_OF(host, struct raft_group, host);
}

void group_schedule_update(struct raft_group *group)
{
    loop_defer(group->replica->loop, &group->update);
}

bool group_has_quorum(const struct raft_group *group, const struct members *members)
{
    size_t up = 0;
    for (size_t i = 0; i < members->count; i++)
        up += members_votes(members, i) && group_reaches(group, members->ids[i]);
    return 2 * up > members_voter_count(members);
}

/* ---- Sending ---- */

struct buffer *group_begin_frame(struct raft_group *group, uint64_t member, uint8_t kind)
{
    /* A former member on this same node no longer exists. */
    if (member_node(member) == member_node(group->self))
        return NULL;
    struct buffer *out = mesh_begin(&group->cluster->mesh, member_node(member), MESH_GROUPS);
    if (out)
        put_u8(put_u64(put_u64(put_u64(buffer_extend(out, 3 * 8 + 1), group->log_id), group->self), member), kind);
    return out;
}

void group_send(struct raft_group *group, uint64_t member, const struct consensus_message *message,
                const struct entry *entry, bool quiesce)
{
    struct buffer *out = group_begin_frame(group, member, (uint8_t)message->kind);
    if (!out)
        return;
    const uint64_t numbers[] = {message->term, message->index, message->log_term, message->commit, message->rejected};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        buffer_add_varint(out, numbers[i]);
    buffer_add_u8(out, (uint8_t)((message->pre_vote ? FLAG_PRE_VOTE : 0) |
                                 (message->disrupt_leader ? FLAG_DISRUPT_LEADER : 0) |
                                 (message->granted ? FLAG_GRANTED : 0) | (quiesce ? FLAG_QUIESCE : 0) |
                                 (replica_is_unreadable(group->replica) ? FLAG_UNREADABLE : 0)));
    if (entry)
        buffer_add(out, entry_bytes(entry));
    mesh_end(&group->cluster->mesh);
}

static void send_deferred(struct raft_group *group)
{
    if (!log_hard_state_is_durable(group->replica->log))
        return;
    for (struct deferred_message *deferred; (deferred = ring_first(&group->deferred)); ring_pop(&group->deferred))
        group_send(group, deferred->member, &deferred->message, NULL, false);
}

/* ---- As the host of consensus ---- */

static void on_vote(struct consensus_host *host, uint64_t term, uint64_t candidate)
{
    log_set_vote(group_of(host)->replica->log, (struct log_vote){term, candidate});
}

static void on_store(struct consensus_host *host, const struct entry *entry)
{
    struct replica *replica = group_of(host)->replica;
    struct buffer draft = {0};
    if (entry) {
        replica_store(replica, entry);
        return;
    }
    entry_begin(&draft, 0);
    replica_append(replica, (struct entry){.kind = ENTRY_BARRIER, .term = log_vote(replica->log).term}, &draft);
}

/* Messages leave only after the step, so that one about a snapshot waits for that too. */
static void on_send(struct consensus_host *host, uint64_t member, const struct consensus_message *message)
{
    struct raft_group *group = group_of(host);
    if (message->kind == CONSENSUS_APPEND || message->kind == CONSENSUS_NEEDS_SNAPSHOT) {
        replication_request(group, member, message);
        return;
    }
    if (group->deferred.count == DEFERRED_MAX)
        ring_pop(&group->deferred);
    RING_PUSH(&group->deferred, struct deferred_message) = (struct deferred_message){member, *message};
}

/* ---- Elections ---- */

static void set_quiesced(struct raft_group *group, bool quiesced)
{
    if (quiesced != group->quiesced)
        consensus_set_quiesced(group->consensus, quiesced, group_now(group));
    group->quiesced = quiesced;
}

void group_wake(struct raft_group *group)
{
    set_quiesced(group, false);
    group_schedule_update(group);
}

/* This member's position in the order in which the live voters campaign. In a new group the first member goes first,
 * and so becomes the first leader. Later the order differs between groups, which spreads the leaders. */
static uint64_t campaign_rank(const struct raft_group *group)
{
    struct members members = consensus_members(group->consensus);
    uint64_t rank = 0, up = 0;
    for (size_t i = 0; i < members.count; i++) {
        if (members.ids[i] == group->self)
            rank = up;
        up += members_votes(&members, i) && group_reaches(group, members.ids[i]);
    }
    return consensus_term(group->consensus) <= 1 ? 8 * rank : (rank + group->log_id) % MAX(up, 1);
}

static void plan_campaign(struct raft_group *group)
{
    group->campaigns = 0;
    group->campaign_at = group_now(group) + CAMPAIGN_DELAY + CAMPAIGN_STAGGER * campaign_rank(group);
    group_wake(group);
}

static void postpone_campaign(struct raft_group *group)
{
    uint8_t jitter;
    random_fill(&jitter, sizeof jitter);
    uint64_t pause = (uint64_t)CAMPAIGN_PAUSE << group->campaigns;
    group->campaign_at = group->campaigns < CAMPAIGNS_MAX ? group_now(group) + pause + pause * jitter / 256 : 0;
}

/* The others may have elected a new leader, so this one stops serving until it has committed a new entry. */
static void reconfirm_leadership(struct raft_group *group)
{
    struct replica *replica = group->replica;
    group_propose_own(group, NULL);
    replica->serving = false;
    replica->ops->changed_role(replica);
}

static bool may_serve(const struct raft_group *group)
{
    const struct replica *replica = group->replica;
    if (!group_leads(group) || group->successor || consensus_is_transferring(group->consensus))
        return false;
    return replica->serving || replica->applied.index == replica->proposed.index;
}

/* Runs at once and not later in the turn, because a state machine that has lost leadership must not propose. */
static void note_role(struct raft_group *group)
{
    struct replica *replica = group->replica;
    uint64_t leader = consensus_leader(group->consensus), term = consensus_term(group->consensus);
    bool serving = may_serve(group);
    if (leader)
        group->campaign_at = 0;
    else if (group->campaign_at && term != group->term)
        postpone_campaign(group);
    if (serving == replica->serving && leader == group->leader && term == group->term)
        return;
    if (leader != group->leader || term != group->term)
        group->reported_converged = false;
    /* What a former leader had begun to send will never be finished. */
    if (group->snapshot_receive && leader && leader != group->snapshot_receive->leader)
        snapshot_receive_end(group);
    group->leader = leader;
    group->term = term;
    replica->serving = serving;
    replica->ops->changed_role(replica);
}

void group_note_node(struct raft_group *group, uint64_t node, bool up)
{
    if (!group->consensus)
        return;
    if (!up && group->snapshot_receive && member_node(group->snapshot_receive->leader) == node)
        snapshot_receive_end(group);
    LIST_EACH (replication, &group->replications, struct replication, in_group)
        if (member_node(replication->member) == node)
            replication_destroy(replication);
    if (!up && member_node(consensus_leader(group->consensus)) == node)
        consensus_forget_leader(group->consensus);
    struct members members = consensus_members(group->consensus);
    if (!consensus_leader(group->consensus)) {
        plan_campaign(group);
    } else if (group_leads(group) && members_find_node(&members, node) < members.count) {
        group->proposed_lately = true;
        group_wake(group);
        if (group->replica->serving && !group_has_quorum(group, &members))
            reconfirm_leadership(group);
    }
}

/* ---- Time ---- */

static bool followers_have_all(const struct raft_group *group, const struct members *members)
{
    uint64_t last = group->replica->proposed.index;
    for (size_t i = 0; i < members->count; i++)
        if (members->ids[i] != group->self && group_reaches(group, members->ids[i]) &&
            consensus_match_index(group->consensus, members->ids[i]) < last)
            return false;
    return group->replica->applied.index == last;
}

/* The mesh watches the nodes, so a group with nothing to do needs no heartbeats. */
static void quiesce_if_idle(struct raft_group *group)
{
    struct members members = consensus_members(group->consensus);
    bool idle = !group->proposed_lately && group->replica->serving && group_has_quorum(group, &members) &&
                followers_have_all(group, &members) && membership_reconcile(group);
    group->proposed_lately = false;
    if (!idle)
        return;
    const struct replica_position *end = &group->replica->applied;
    struct consensus_message message = {CONSENSUS_APPEND, group->term, end->index, end->term, .commit = end->index};
    LIST_EACH (replication, &group->replications, struct replication, in_group)
        replication_destroy(replication);
    for (size_t i = 0; i < members.count; i++)
        group_send(group, members.ids[i], &message, NULL, true);
    set_quiesced(group, true);
}

static void on_timer(struct timer *timer)
{
    struct raft_group *group = CONTAINER_OF(timer, struct raft_group, timer);
    uint64_t now = group_now(group);
    if (group->campaign_at && group->campaign_at <= now && !consensus_leader(group->consensus)) {
        consensus_campaign(group->consensus, now);
        postpone_campaign(group);
        group->campaigns++;
    } else if (consensus_idle_time(group->consensus, now) == 0) {
        consensus_tick(group->consensus, now);
        if (group_leads(group))
            quiesce_if_idle(group);
    }
    note_role(group);
    group_schedule_update(group);
}

/* Without a majority or a vote of its own, a member need not campaign until a node comes up or sends a message. */
static bool needs_timer(const struct raft_group *group)
{
    if (group->quiesced)
        return false;
    if (group_leads(group))
        return !group_is_alone(group) || group->desired.count > 1;
    struct members members = consensus_members(group->consensus);
    return members_have_voter(&members, group->self) &&
           (consensus_leader(group->consensus) || group_has_quorum(group, &members));
}

static void set_timer(struct raft_group *group)
{
    struct loop *loop = group->replica->loop;
    if (!needs_timer(group)) {
        timer_cancel(loop, &group->timer);
        return;
    }
    uint64_t due = loop->now + consensus_idle_time(group->consensus, loop->now);
    if (group->campaign_at)
        due = MIN(due, MAX(group->campaign_at, loop->now));
    /* A timer that fires early does no harm, and is cheaper than moving it for every message. */
    if (!timer_is_set(&group->timer) || group->timer.due > due)
        timer_set(loop, &group->timer, due - loop->now);
}

/* ---- What follows from a step ---- */

static void update(struct task *task)
{
    struct raft_group *group = CONTAINER_OF(task, struct raft_group, update);
    struct replica *replica = group->replica;
    if (!group->consensus)
        return;
    send_deferred(group);
    if (MIN(group_commit_index(group), log_durable_index(replica->log)) > replica->applied.index)
        loop_defer(replica->loop, &replica->commit);
    membership_reconcile(group);
    note_role(group);
    /* Only an entry of this term truncates what a former leader never committed. Until then that member cannot
     * quiesce. */
    if (replica->serving && group->term > FIRST_LED_TERM && replica->proposed.term != group->term &&
        !group_is_alone(group))
        group_propose_own(group, NULL);
    replications_update(group);
    set_timer(group);
}

void group_written(struct raft_group *group)
{
    struct log *log = group->replica->log;
    if (group->is_forced && log_durable_index(log) == log_last_index(log)) {
        group->is_forced = false;
        group_start(group);
    }
    if (!group->consensus)
        return;
    consensus_persisted(group->consensus, log_durable_index(group->replica->log), group_now(group));
    if (group->snapshot_receive)
        loop_defer(group->replica->loop, &group->snapshot_receive->progress);
}

struct consensus_base group_base(const struct raft_group *group)
{
    const struct replica_position *applied = &group->replica->applied;
    return (struct consensus_base){applied->index, applied->term, group->members, group->members_index};
}

void group_applied(struct raft_group *group)
{
    if (group->timed_index && group->replica->applied.index >= group->timed_index) {
        group->commit_latency = group_now(group) - group->timed_at;
        group->timed_index = 0;
    }
    struct replica *replica = group->replica;
    if (!group->consensus)
        return;
    /* A sole member needs a hint only far enough for a restart to learn that it is the sole member. */
    uint64_t hint = log_commit_hint(replica->log);
    bool needed = group_is_alone(group) ? group->members_index > MAX(hint, 1) : replica->applied.index > hint;
    if (group->persists_commit_index && needed)
        log_note_commit(replica->log, replica->applied.index);
    struct consensus_base base = group_base(group);
    consensus_applied(group->consensus, &base, group_now(group));
    group_schedule_update(group);
}

uint64_t group_commit_index(const struct raft_group *group)
{
    return group->consensus ? consensus_commit_index(group->consensus) : 0;
}

/* ---- Receiving ---- */

static bool read_entry(struct scanner *in, const struct consensus_message *message, struct entry *entry)
{
    if (!entry_is_intact(in->rest) || entry_claimed_size(in->rest) != in->rest.size)
        return false;
    *entry = entry_parse(in->rest, NULL);
    if (entry->kind == ENTRY_MEMBERS && !members_parse_change(entry->payload, &(struct members){0}))
        return false;
    return message->kind == CONSENSUS_APPEND && entry->index == message->index + 1 && entry->term <= message->term;
}

/* An entry that cannot be stored now is dropped, and the leader sends it again. */
static bool can_store(const struct raft_group *group, const struct entry *entry)
{
    uint64_t own_term = consensus_term_of(group->consensus, entry->index);
    bool conflicts = own_term != 0 && own_term != entry->term;
    return conflicts ? log_is_idle(group->replica->log) : !store_overloaded(group->cluster->store);
}

static bool receive_message(struct raft_group *group, uint64_t from, enum consensus_kind kind, struct scanner *in)
{
    struct consensus_message message = {.kind = kind};
    uint64_t *numbers[] = {&message.term, &message.index, &message.log_term, &message.commit, &message.rejected};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        *numbers[i] = scan_varint(in);
    uint8_t flags = scan_u8(in);
    message.pre_vote = flags & FLAG_PRE_VOTE;
    message.disrupt_leader = flags & FLAG_DISRUPT_LEADER;
    message.granted = flags & FLAG_GRANTED;
    struct entry entry;
    bool has_entry = in->rest.size > 0;
    if (in->failed || (has_entry && !read_entry(in, &message, &entry)))
        return false;

    if (kind != CONSENSUS_APPEND_RESULT || message.rejected || message.term != group->term)
        set_quiesced(group, false);
    /* A leader that asks for votes has stepped down. */
    if (kind == CONSENSUS_VOTE && from == consensus_leader(group->consensus))
        consensus_forget_leader(group->consensus);
    consensus_receive(group->consensus, from, &message, has_entry && can_store(group, &entry) ? &entry : NULL,
                      group_now(group));
    membership_note_readable(group, from, !(flags & FLAG_UNREADABLE));
    if (kind == CONSENSUS_APPEND)
        group->leader_commit = MAX(group->leader_commit, message.commit);
    if ((flags & FLAG_QUIESCE) && from == consensus_leader(group->consensus) &&
        group_commit_index(group) >= message.index && group->replica->proposed.index == message.index)
        set_quiesced(group, true);
    return true;
}

bool group_receive(struct raft_group *group, uint64_t from, struct scanner *in)
{
    uint8_t kind = scan_u8(in);
    if (group->is_forced)
        return true;
    if (!group->consensus)
        group_start(group);
    if (kind >= FETCH_FRAME_ASK && kind <= FETCH_FRAME_REFUSAL)
        return entry_fetch_receive(group, from, kind, in);
    bool is_message = kind >= CONSENSUS_APPEND && kind <= CONSENSUS_TIMEOUT_NOW;
    bool ok = is_message ? receive_message(group, from, kind, in) : snapshot_transfer_receive(group, from, kind, in);
    if (!group_leads(group))
        note_role(group);
    group_schedule_update(group);
    return ok;
}

/* ---- Proposing ---- */

uint64_t group_term(struct raft_group *group)
{
    if (group->is_forced)
        return log_vote(group->replica->log).term;
    if (!group->consensus)
        group_start(group);
    return consensus_term(group->consensus);
}

uint64_t group_propose(struct raft_group *group, struct entry entry, struct buffer *draft)
{
    entry.term = group_term(group);
    entry = replica_append(group->replica, entry, draft);
    group->proposed_lately = true;
    group_wake(group);
    if (!group->timed_index) {
        group->timed_index = entry.index;
        group->timed_at = group_now(group);
    }
    consensus_submit(group->consensus, &entry, group_now(group));
    return entry.index;
}

void group_propose_own(struct raft_group *group, const struct members *members)
{
    struct buffer draft = {0};
    entry_begin(&draft, 0);
    if (members)
        members_encode(members, &draft);
    group_propose(group, (struct entry){.kind = members ? ENTRY_MEMBERS : ENTRY_BARRIER}, &draft);
}

/* ---- Starting and stopping ---- */

void group_start(struct raft_group *group)
{
    struct log_vote vote = log_vote(group->replica->log);
    struct consensus_start start = {group->self, vote.term, vote.candidate, group_base(group),
                                    &group->replica->unapplied};
    if (group->consensus)
        consensus_stop(group->consensus);
    group->consensus = consensus_start(&group->host, &start, group_now(group));
    group->quiesced = false;
    group->term = consensus_term(group->consensus);
    if (group->replica->serving)
        group->leader = group->self;
    plan_campaign(group);
}

/* The change is appended as by a leader of a new term. The library takes it in when it starts again, which must wait
 * until the entry is durable. Until then the member neither votes nor leads. */
void replica_force_sole(struct replica *replica, uint64_t member)
{
    struct raft_group *group = replica->group;
    struct members members = group->consensus ? consensus_members(group->consensus) : group->members;
    group->self = member;
    if (group->is_forced)
        return;
    if (members_have(&members, member)) {
        /* A sole member runs without the library, which alone reports that the change of members is complete. */
        if (!group->consensus)
            group_start(group);
        return;
    }
    snapshot_receive_end(group);
    LIST_EACH (replication, &group->replications, struct replication, in_group)
        replication_destroy(replication);
    uint64_t term = MAX(MAX(log_vote(replica->log).term, replica->proposed.term), FIRST_LED_TERM) + 1;
    log_set_vote(replica->log, (struct log_vote){term, 0});
    struct buffer draft = {0};
    entry_begin(&draft, 0);
    members = (struct members){0};
    members_put(&members, member, true);
    members_encode(&members, &draft);
    replica_append(replica, (struct entry){.kind = ENTRY_MEMBERS, .term = term}, &draft);
    if (group->consensus)
        consensus_stop(group->consensus);
    group->consensus = NULL;
    group->is_forced = true;
    group->leader = 0;
    timer_cancel(replica->loop, &group->timer);
    replica->serving = false;
    replica->ops->changed_role(replica);
}

struct raft_group *group_create(struct replica *replica, struct cluster *cluster, const struct replica_spec *spec)
{
    struct raft_group *group = xmalloc(sizeof *group);
    *group = (struct raft_group){
        .replica = replica,
        .cluster = cluster,
        .log_id = spec->log_id,
        .self = spec->self,
        .broadcasts_commits = spec->broadcasts_commits,
        .persists_commit_index = spec->persists_commit_index,
        .host = {on_vote, on_store, on_send},
        .deferred = RING_OF(struct deferred_message),
        .update.run = update,
        .timer.fire = on_timer,
    };
    list_init(&group->replications);
    hash_add(&cluster->groups, &group->by_id, hash_key_u64(&group->log_id));
    return group;
}

void group_destroy(struct raft_group *group)
{
    LIST_EACH (replication, &group->replications, struct replication, in_group)
        replication_destroy(replication);
    snapshot_receive_end(group);
    snapshot_writer_end(group);
    entry_fetch_end(group);
    if (group->consensus)
        consensus_stop(group->consensus);
    hash_remove(&group->cluster->groups, &group->by_id);
    list_remove(&group->in_damaged);
    task_cancel(&group->update);
    timer_cancel(group->replica->loop, &group->timer);
    ring_free(&group->deferred);
    free(group->unreadable);
    free(group);
}

uint64_t replica_leader(const struct replica *replica)
{
    return member_node(replica->serving ? replica->group->self : replica->group->leader);
}

const struct members *replica_members(const struct replica *replica)
{
    return &replica->group->members;
}

bool replica_may_propose(const struct replica *replica)
{
    return replica->serving || (group_leads(replica->group) && !consensus_is_transferring(replica->group->consensus));
}
