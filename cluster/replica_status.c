/* A Raft replica's role and progress, as operators see them. */
#include "cluster/raft/raft_group.h"

static const char *role_of(const struct replica *replica)
{
    const struct consensus *consensus = replica->group->consensus;
    if (replica->serving || group_leads(replica->group))
        return "leader";
    return consensus && consensus_role(consensus) == CONSENSUS_CANDIDATE ? "candidate" : "follower";
}

struct replica_status replica_status(const struct replica *replica)
{
    const struct raft_group *group = replica->group;
    uint64_t last = log_last_index(replica->log);
    bool has_followers = group_leads(group) && !group_is_alone(group);
    return (struct replica_status){
        .role = role_of(replica),
        .is_voter = members_have_voter(&group->members, group->self),
        .term = group->consensus ? consensus_term(group->consensus) : MAX(log_vote(replica->log).term, 1),
        .last_index = last,
        .last_term = replica->proposed.term,
        .written_index = log_durable_index(replica->log),
        .commit_index = group->consensus ? group_commit_index(group) : replica->applied.index,
        .applied_index = replica->applied.index,
        .snapshot_index = log_snapshot_index(replica->log),
        .lag = has_followers ? last - MIN(replica_index_on_all(replica), last) : 0,
        .commit_latency = replica->serving ? group->commit_latency : 0,
    };
}
