/* When a member last heard from its leader. An idle group sends nothing, so the links between the nodes tell that. */
#include "cluster/raft/raft_group.h"

static uint64_t heard_at(const struct raft_group *group, uint64_t member)
{
    struct mesh *mesh = &group->cluster->mesh;
    const struct peer *peer = mesh_find(mesh, member_node(member));
    if (!peer)
        return 0;
    return peer == &mesh->self ? group_now(group) : peer->heard_at;
}

/* The latest time since which a majority of the voters has been heard. */
static uint64_t majority_heard_at(const struct raft_group *group)
{
    const struct members *members = &group->members;
    uint64_t times[MEMBERS_MAX], latest = 0;
    size_t voters = 0;
    for (size_t i = 0; i < members->count; i++)
        if (members_votes(members, i))
            times[voters++] = heard_at(group, members->ids[i]);
    for (size_t i = 0; i < voters; i++) {
        size_t since = 0;
        for (size_t j = 0; j < voters; j++)
            since += times[j] >= times[i];
        if (2 * since > voters)
            latest = MAX(latest, times[i]);
    }
    return latest;
}

struct leader_contact replica_leader_contact(const struct replica *replica)
{
    const struct raft_group *group = replica->group;
    uint64_t leader = replica_leader(replica);
    if (!leader || (leader == member_node(group->self) && !replica->serving))
        return (struct leader_contact){0};
    return (struct leader_contact){MIN(heard_at(group, leader), majority_heard_at(group)),
                                   MAX(group->leader_commit, group_commit_index(group))};
}
