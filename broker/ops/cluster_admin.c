#include "broker/ops/cluster_admin.h"

#include "broker/model/name.h"
#include "broker/model/state.h"
#include "broker/ops/admin.h"
#include "broker/remote/remote.h"
#include "broker/topology/topology.h"
#include "queues/mqtt/mqtt_store.h"

static const struct cluster_node *find_node(const struct broker *broker, struct bytes name, struct request *request)
{
    const struct cluster_node *node = node_by_name(broker, name);
    if (!node && request)
        name_not_found("node", name, &request->err);
    return node;
}

static bool mark_node(struct broker *broker, const struct cluster_node *node, unsigned marks, struct request *request)
{
    return topology_submit(broker, (struct command){COMMAND_MARK_NODE, marks, .mark.node = node->id}, request);
}

bool cluster_forget_node(struct broker *broker, struct bytes name, struct request *request)
{
    const struct cluster_node *node = find_node(broker, name, request);
    if (node && mesh_is_up(&broker->cluster.mesh, node->id))
        return error_set(&request->err, ERROR_INVALID, "node '%.*s' is running; stop it first", BYTES_ARGS(name));
    return node && mark_node(broker, node, NODE_FORGOTTEN, request);
}

bool cluster_drain_node(struct broker *broker, struct bytes name, bool drained, struct request *request)
{
    const struct cluster_node *node = find_node(broker, name, request);
    return node && mark_node(broker, node, drained ? NODE_DRAINED : 0, request);
}

bool cluster_move_member(struct broker *broker, const struct declared_queue *queue, struct bytes node, bool add,
                         struct request *request)
{
    const struct cluster_node *found = find_node(broker, node, request);
    if (!found)
        return false;
    struct command command = {COMMAND_MOVE_MEMBER, add ? FLAG_ADD : FLAG_REMOVE,
                              .move = {queue->identity.id, found->id}};
    return topology_submit(broker, command, request);
}

/* Of a replicated queue's members that are not leaving, counts those on nodes that are up. */
static size_t count_online(struct broker *broker, const struct declared_queue *queue)
{
    struct members members = placement_of(queue).members;
    size_t count = 0;
    for (size_t i = 0; i < members.count; i++)
        count += members_votes(&members, i) && mesh_is_up(&broker->cluster.mesh, member_node(members.ids[i]));
    return count;
}

bool cluster_lacks_nodes_for(struct broker *broker, const struct declared_queue *queue)
{
    if (!traits_of(&queue->identity).is_replicated)
        return !declared_queue_is_served_here(queue) && !mesh_is_up(&broker->cluster.mesh, queue->home);
    struct members members = placement_of(queue).members;
    return 2 * count_online(broker, queue) <= members_voter_count(&members);
}

/* A member that may still run out of sight could go on confirming messages with the others. */
static bool check_majority_is_lost(struct broker *broker, const struct declared_queue *queue, bool has_damaged_copies,
                                   struct error *err)
{
    const char *label = queue->identity.label;
    struct members members = placement_of(queue).members;
    if (!traits_of(&queue->identity).is_replicated)
        return error_set(err, ERROR_INVALID, "%s is a classic queue, which is not replicated", label);
    if (queue->leader && mesh_is_up(&broker->cluster.mesh, queue->leader))
        return error_set(err, ERROR_INVALID, "%s has a leader, so delete_member can shrink it safely", label);
    if (!has_damaged_copies && placement_of(queue).settled && !cluster_lacks_nodes_for(broker, queue))
        return error_set(err, ERROR_INVALID,
                         "a majority of the members of %s is up; wait for its election or, if their copies are "
                         "damaged, name the node to keep",
                         label);
    for (size_t i = 0; i < members.count; i++)
        if (node_is_silent(broker, member_node(members.ids[i])))
            return error_set(err, ERROR_UNAVAILABLE,
                             "node %s may still be running; try again after cluster.node_timeout",
                             node_name(broker, member_node(members.ids[i])));
    return settings_check_version(BYTES("force_shrink"), FEATURE_VERSION_2, broker->cluster.mesh.feature_version, err);
}

bool cluster_force_shrink(struct broker *broker, const struct declared_queue *queue, struct bytes node,
                          bool has_damaged_copies, struct request *request)
{
    if (!check_majority_is_lost(broker, queue, has_damaged_copies, &request->err))
        return false;
    struct members members = placement_of(queue).members;
    struct command command = {COMMAND_MOVE_MEMBER, FLAG_FORCE, .move.queue_id = queue->identity.id};
    size_t count = 0;
    for (size_t i = 0; i < members.count; i++) {
        uint64_t id = member_node(members.ids[i]);
        if (mesh_is_up(&broker->cluster.mesh, id) &&
            (!node.size || bytes_equal(node, bytes_of(node_name(broker, id))))) {
            command.move.member = members.ids[i];
            count++;
        }
    }
    if (count != 1)
        return error_set(&request->err, ERROR_INVALID,
                         count ? "several members of %s are running; name the node to keep"
                               : "%s has no running member there",
                         queue->identity.label);
    return topology_submit(broker, command, request);
}

bool cluster_is_critical_for(struct broker *broker, const struct declared_queue *queue)
{
    struct placement placement = placement_of(queue);
    size_t voters = members_voter_count(&placement.members);
    if (!traits_of(&queue->identity).is_replicated || nodes_count(broker) == 1 ||
        !placement_wants(&placement, nodes_own_id(broker)))
        return false;
    /* A member that has been added lately may have neither the data nor a vote yet. */
    return 2 * (count_online(broker, queue) - 1) <= voters + !placement.settled;
}

bool cluster_rebalance_queue(struct broker *broker, struct declared_queue *queue)
{
    /* A leader drops a request that it cannot carry out, and the queue is then still counted for the successor. */
    if (queue->leader)
        placement_expect_leader(broker, queue, queue->leader);
    struct placement placement = placement_of(queue);
    const struct cluster_node *leader = node_by_id(broker, queue->leader),
                              *successor = placement_least_loaded(broker, &placement.members);
    if (!traits_of(&queue->identity).is_replicated || !leader || !successor ||
        successor->leader_counts[true] + 2 > leader->leader_counts[true])
        return false;
    remote_hand_over(broker, queue, successor->id);
    placement_expect_leader(broker, queue, successor->id);
    return true;
}

/* An MQTT store cannot be deleted, and neither can the queues that stand for subscribers with QoS 0. */
static bool is_worth_keeping(const struct declared_queue *queue)
{
    if (queue != queue->vhost->mqtt_store)
        return !queue->for_replies;
    if (!queue->local || !queue->local->replica)
        return true;
    struct mqtt_store_counts counts = mqtt_store_count(queue->local);
    return counts.retained || counts.sessions;
}

const struct declared_queue *cluster_find_own_data(const struct broker *broker)
{
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        if (is_worth_keeping(queue))
            return queue;
    return NULL;
}

bool cluster_check_join(const struct broker *broker, struct error *err)
{
    if (!broker->options.dialer)
        return error_set(err, ERROR_INVALID, "joining a cluster needs cluster.secret_file, or an Erlang cookie");
    if (nodes_count(broker) > 1)
        return error_set(err, ERROR_INVALID, "this node is in a cluster already");
    const struct declared_queue *queue = cluster_find_own_data(broker);
    if (queue && queue == queue->vhost->mqtt_store)
        return error_set(err, ERROR_INVALID,
                         "this node has retained messages or sessions of MQTT, which it would lose; reset it, or let "
                         "the other nodes join this one");
    return !queue ||
           error_set(err, ERROR_INVALID,
                     "this node has queues, which it would lose; delete them, or let the other nodes join this one");
}
