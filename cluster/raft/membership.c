/* How a leader brings its group to the desired members, and transfers leadership. A new member first only receives the
 * log, and votes once it has caught up. Old members are removed last, so the group never has too few replicas. */
#include "cluster/raft/raft_group.h"

enum {
    CAUGHT_UP_LAG = 64, /* Entries. */
    TRANSFER_TIMEOUT = 1000,
};

static bool has_stored(const struct raft_group *group, uint64_t member, uint64_t index)
{
    return group_reaches(group, member) &&
           consensus_match_index(group->consensus, member) >= MAX(index, group->members_index);
}

static bool has_caught_up(const struct raft_group *group, uint64_t member)
{
    uint64_t last = group->replica->proposed.index;
    return has_stored(group, member, last - MIN(last, CAUGHT_UP_LAG));
}

/* ---- Transferring leadership ---- */

void membership_note_readable(struct raft_group *group, uint64_t member, bool readable)
{
    if (!group->unreadable && readable)
        return;
    if (!group->unreadable)
        group->unreadable = xcalloc(1, sizeof *group->unreadable);
    struct members *unreadable = group->unreadable;
    if (members_have(unreadable, member))
        members_remove(unreadable, members_find(unreadable, member));
    else if (!readable && unreadable->count == MEMBERS_MAX)
        members_remove(unreadable, 0);
    if (!readable)
        members_put(unreadable, member, false);
}

static bool has_hung_disk(const struct raft_group *group)
{
    return store_is_hung(group->cluster->store);
}

/* While the leader's disk hangs, a member that lacks entries may have the same trouble. Under load every member lacks
 * the newest, so it need only have those that were there at the previous attempt. */
static bool can_take_over(const struct raft_group *group, uint64_t member)
{
    if (group->unreadable && members_have(group->unreadable, member))
        return false;
    if (!has_hung_disk(group))
        return has_caught_up(group, member);
    return has_stored(group, member, group->hung_index ? group->hung_index : group->replica->proposed.index);
}

static uint64_t choose_successor(const struct raft_group *group, uint64_t node)
{
    struct members members = consensus_members(group->consensus);
    for (size_t turn = 0; turn < members.count; turn++) {
        size_t slot = (turn + group->log_id) % members.count;
        uint64_t member = members.ids[slot];
        if (member != group->self && members_votes(&members, slot) && can_take_over(group, member) &&
            (node ? member_node(member) == node
                  : group->desired.count == 0 || members_have_voter(&group->desired, member)))
            return member;
    }
    return 0;
}

void replica_transfer_leadership(struct replica *replica, uint64_t node)
{
    struct raft_group *group = replica->group;
    /* A leader whose disk hangs applies nothing, and so may never come to serve. */
    if (!group_leads(group) || !(replica->serving || has_hung_disk(group)) || group->successor ||
        consensus_is_transferring(group->consensus))
        return;
    group->successor = choose_successor(group, node);
    if (has_hung_disk(group))
        group->hung_index = replica->proposed.index;
    group->transfer_deadline = group_now(group) + TRANSFER_TIMEOUT;
    if (group->successor)
        group_wake(group);
}

/* The machine has stopped serving by now. The library would transfer too early if entries were still in flight. */
static void continue_transfer(struct raft_group *group)
{
    const struct replica *replica = group->replica;
    struct members members = consensus_members(group->consensus);
    bool able = members_have_voter(&members, group->successor);
    bool ready = able && !replica->serving &&
                 (replica->applied.index == replica->proposed.index || has_hung_disk(group)) &&
                 consensus_match_index(group->consensus, group->successor) == replica->proposed.index;
    if (ready) {
        consensus_transfer(group->consensus, group->successor, group_now(group));
        group_schedule_update(group);
    } else if (replica->serving) {
        group_schedule_update(group);
    }
    if (ready || !able || group_now(group) >= group->transfer_deadline)
        group->successor = 0;
}

/* ---- Changing the members ---- */

uint64_t replica_index_on_all(const struct replica *replica)
{
    const struct raft_group *group = replica->group;
    struct members members = group->consensus ? consensus_members(group->consensus) : (struct members){0};
    uint64_t index = UINT64_MAX;
    for (size_t i = 0; i < members.count; i++)
        if (members.ids[i] != group->self)
            index = MIN(index, consensus_match_index(group->consensus, members.ids[i]));
    return index;
}

bool replica_has_quorum_without_self(const struct replica *replica)
{
    const struct raft_group *group = replica->group;
    const struct members *members = &group->members;
    size_t up = 0;
    for (size_t i = 0; i < members->count; i++)
        up += members->ids[i] != group->self && members_votes(members, i) && group_reaches(group, members->ids[i]);
    return 2 * up > members_voter_count(members);
}

void replica_set_desired_members(struct replica *replica, const struct members *members)
{
    struct raft_group *group = replica->group;
    group->desired = *members;
    group->reported_converged = false;
    bool is_only_self = members->count == 1 && members->ids[0] == group->self;
    if (!group->consensus && !is_only_self)
        group_start(group);
    if (group_leads(group))
        group_wake(group);
}

/* Returns whether all desired members have a vote. `next` gets the change to make now, if there is one. */
static bool plan_growth(const struct raft_group *group, const struct members *members, struct members *next)
{
    bool complete = true;
    for (size_t i = 0; i < group->desired.count && next->count == 0; i++) {
        uint64_t member = group->desired.ids[i];
        size_t slot = members_find(members, member);
        if (!members_votes(&group->desired, i) || members_votes(members, slot))
            continue;
        complete = false;
        if (slot < members->count ? has_caught_up(group, member) : members->count < MEMBERS_MAX) {
            *next = *members;
            members_put(next, member, slot < members->count);
        }
    }
    return complete;
}

/* Returns whether no member is left to remove. A member that is down or has no vote need not wait for the growth. */
static bool plan_removal(struct raft_group *group, const struct members *members, bool grown, struct members *next)
{
    bool complete = true;
    for (size_t i = 0; i < members->count && next->count == 0; i++) {
        uint64_t member = members->ids[i];
        if (members_have_voter(&group->desired, member))
            continue;
        complete = false;
        struct members rest = *members;
        members_remove(&rest, i);
        bool useful = members_votes(members, i) && group_reaches(group, member);
        if ((useful && !grown) || !group_has_quorum(group, &rest))
            continue;
        if (consensus_may_remove(group->consensus, member))
            *next = rest;
        else
            replica_transfer_leadership(group->replica, 0);
    }
    return complete;
}

bool membership_reconcile(struct raft_group *group)
{
    if (group->hung_index && !has_hung_disk(group))
        group->hung_index = 0;
    const struct replica *replica = group->replica;
    if (!group_leads(group))
        group->successor = 0;
    if (group->successor)
        continue_transfer(group);
    if (!group_leads(group) || !replica->serving || group->successor || consensus_is_transferring(group->consensus))
        return false;
    if (group->reported_converged || group->desired.count == 0)
        return true;

    struct members members = consensus_members(group->consensus), next = {0};
    if (members.count != group->members.count || members.voters != group->members.voters)
        return false;
    bool grown = plan_growth(group, &members, &next);
    bool shrunk = next.count == 0 && plan_removal(group, &members, grown, &next);
    if (grown && shrunk) {
        group->reported_converged = true;
        group->cluster->members_converged(group->cluster, group->log_id);
    } else if (next.count && !group->successor && consensus_can_change(group->consensus)) {
        group_propose_own(group, &next);
    } else if (next.count && !group->successor && replica->proposed.term != group->term) {
        group_propose_own(group, NULL);
    }
    return next.count == 0 && !group->successor;
}
