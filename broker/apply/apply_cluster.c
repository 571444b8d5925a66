/* What the commands on nodes and on queues' members do. */
#include <inttypes.h>

#include "broker/apply/apply.h"
#include "broker/apply/exclusive.h"
#include "broker/model/epoch_claim.h"
#include "broker/model/state.h"
#include "broker/topology/proposals.h"
#include "core/base/logger.h"

/* A replayed command has been reported before. */
#define REPORT(broker, level, ...)                                                                                     \
    do {                                                                                                               \
        if (!(broker)->recovering)                                                                                     \
            logger_write(level, __VA_ARGS__);                                                                          \
    } while (0)

/* Destroying a queue can also delete an auto-delete exchange and its delayed store. So a loop that destroys queues goes
 * over a list of ids, and not over the table. */
static struct ring list_queues(const struct broker *broker)
{
    struct ring ids = RING_OF(uint64_t);
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        if (!queue->for_replies)
            RING_PUSH(&ids, uint64_t) = queue->identity.id;
    return ids;
}

/* Frees the list at its end. */
static struct declared_queue *next_queue(const struct broker *broker, struct ring *ids)
{
    struct declared_queue *queue = NULL;
    for (; !queue && ids->count; ring_pop(ids))
        queue = declared_queue_by_id(broker, RING_AT(ids, uint64_t, 0));
    if (!queue)
        ring_free(ids);
    return queue;
}

bool apply_boot(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct cluster_node *node = node_put(broker, command->sender.node, command->node.name, command->node.address,
                                         broker->topology->replica.applied.index);
    node->newest_version = command->node.newest_version;
    struct ring ids = list_queues(broker);
    for (struct declared_queue *queue; (queue = next_queue(broker, &ids));) {
        if (queue->identity.spec.durable || queue->home != command->sender.node)
            continue;
        REPORT(broker, LOGGER_INFO, "%s is deleted: it is not durable, and node %.*s has restarted",
               queue->identity.label, BYTES_ARGS(command->node.name));
        declared_queue_destroy(broker, queue, true);
    }
    nodes_changed(broker);
    return true;
}

static uint64_t first_node(struct broker *broker)
{
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        if (!node_is_forgotten(node))
            return node->id;
    return 0;
}

/* `successor` is the node that takes the old one's place, with an empty disk; or zero. */
static void release_queue(struct broker *broker, struct declared_queue *queue, const struct cluster_node *old,
                          uint64_t successor)
{
    struct placement placement = placement_of(queue);
    size_t place = members_find_node(&placement.members, old->id);
    if (place == placement.members.count)
        return;
    bool was_wanted = members_votes(&placement.members, place);
    members_remove(&placement.members, place);
    if (placement.members.count > 0) {
        /* If only leaving members are left, they have the only copies. */
        if (placement.members.voters == 0)
            placement.members.voters = (uint16_t)((1U << placement.members.count) - 1);
        if (successor && was_wanted)
            placement_add(&placement, successor);
        placement.generation++;
        placement.settled = false;
        placement_set(broker, queue, &placement);
        return;
    }
    epoch_claims_drop(broker, queue->identity.id);
    /* An exchange cannot do without its delayed store, nor connected MQTT clients without theirs. */
    if (!successor && declared_queue_is_hidden(queue))
        successor = first_node(broker);
    if (queue->identity.spec.durable)
        REPORT(broker, LOGGER_ERROR, "the messages of %s are lost with the disk of node %s; the queue %s",
               queue->identity.label, (const char *)old->name.data,
               successor ? "starts again empty, unless they were salvaged" : "is deleted");
    if (!successor || !queue->identity.spec.durable) {
        declared_queue_destroy(broker, queue, true);
        return;
    }
    placement = placement_on(successor);
    placement_set(broker, queue, &placement);
}

static void forget(struct broker *broker, struct cluster_node *node, uint64_t successor)
{
    node->marks |= NODE_FORGOTTEN;
    struct ring ids = list_queues(broker);
    for (struct declared_queue *queue; (queue = next_queue(broker, &ids));)
        release_queue(broker, queue, node, successor);
    mesh_drop(&broker->cluster.mesh, node->id, "it is no longer in the cluster");
}

static void restore_node(struct broker *broker, const struct command *command)
{
    struct scanner progress = scanner_of(command->node.progress);
    struct cluster_node *node = node_put(broker, command->node.id, command->node.name, command->node.address,
                                         broker->topology->replica.applied.index);
    node->marks = command->flags;
    node->newest_version = command->node.newest_version;
    node->boot = scan_u64(&progress);
    node->sequence = scan_u64(&progress);
}

bool apply_put_endpoints(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct cluster_node *node = node_by_id(broker, command->advertised.node);
    if (node) {
        bytes_free(node->advertised);
        node->advertised = bytes_copy(command->advertised.endpoints);
    }
    return true;
}

bool apply_raise_version(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    if (command->feature_version > FEATURE_VERSION_NEWEST)
        return error_set(err, ERROR_UNSUPPORTED, "this node is too old for feature version %" PRIu64,
                         command->feature_version);
    if (!cluster_supports(&broker->cluster, (enum feature_version)command->feature_version))
        REPORT(broker, LOGGER_INFO, "the cluster's feature version is now %" PRIu64, command->feature_version);
    cluster_raise_version(&broker->cluster, (enum feature_version)command->feature_version);
    return true;
}

bool apply_put_node(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    if (command->sender.node == 0) {
        restore_node(broker, command);
    } else if (!node_by_id(broker, command->node.id)) {
        struct cluster_node *old = node_by_name(broker, command->node.name);
        if (!old && nodes_count(broker) == NODES_MAX)
            return error_set(err, ERROR_INVALID, "a cluster has at most %d nodes", NODES_MAX);
        if (!list_empty(&broker->nodes))
            REPORT(broker, LOGGER_INFO, "node %.*s %s", BYTES_ARGS(command->node.name),
                   old ? "has come back with an empty disk, and is rebuilt" : "joins the cluster");
        node_put(broker, command->node.id, command->node.name, command->node.address,
                 broker->topology->replica.applied.index);
        if (old)
            forget(broker, old, command->node.id);
    }
    nodes_changed(broker);
    return true;
}

static void declare_down(struct broker *broker, struct cluster_node *node)
{
    node->marks |= NODE_DOWN;
    struct ring ids = list_queues(broker);
    for (struct declared_queue *queue; (queue = next_queue(broker, &ids));)
        if (queue->owner && queue->home == node->id)
            exclusive_revoke(queue, "its owner's node has stopped, or has been silent for cluster.node_timeout");
}

bool apply_mark_node(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct cluster_node *node = node_by_id(broker, command->mark.node);
    if (!node || node_is_forgotten(node))
        return error_set(err, ERROR_NOT_FOUND, "that node is not in the cluster");
    if (command->flags & NODE_FORGOTTEN) {
        REPORT(broker, LOGGER_INFO, "node %s leaves the cluster", (const char *)node->name.data);
        forget(broker, node, 0);
        nodes_changed(broker);
    } else if (!(command->flags & NODE_DOWN)) {
        node->marks = (node->marks & ~(unsigned)NODE_DRAINED) | (command->flags & NODE_DRAINED);
    } else if (node->boot == command->mark.boot) {
        declare_down(broker, node);
    }
    return true;
}

static bool check_move(const struct broker *broker, const struct declared_queue *queue, const struct command *command,
                       struct error *err)
{
    const struct cluster_node *node = node_by_id(broker, member_node(command->move.member));
    if (!queue || !node || node_is_forgotten(node))
        return error_set(err, ERROR_NOT_FOUND, "that %s no longer exists", queue ? "node" : "queue");
    const char *label = queue->identity.label;
    if (!traits_of(&queue->identity).is_replicated)
        return error_set(err, ERROR_INVALID, "%s is a classic queue, which is not replicated", label);
    struct placement placement = placement_of(queue);
    bool removes = command->flags & FLAG_REMOVE, is_member = placement_wants(&placement, node->id);
    if (command->flags & FLAG_FORCE)
        return members_have(&placement.members, command->move.member) ||
               error_set(err, ERROR_INVALID, "the members of %s have changed meanwhile", label);
    if (placement_is_forced(&placement))
        return error_set(err, ERROR_INVALID, "%s is still being shrunk by force", label);
    if (removes && is_member && members_voter_count(&placement.members) == 1)
        return error_set(err, ERROR_INVALID, "node %s has the last member of %s", (const char *)node->name.data, label);
    /* Its copy may still count in the group, and a new member would start without it. */
    if (!removes && !is_member && members_find_node(&placement.members, node->id) < placement.members.count)
        return error_set(err, ERROR_INVALID, "node %s is still leaving %s", (const char *)node->name.data, label);
    return true;
}

/* Rebuilding a member deletes its log, so it waits while another is being built. Otherwise a fault that all members
 * share would delete every copy. */
static bool may_rebuild(const struct placement *placement, uint64_t member)
{
    const struct members *members = &placement->members;
    bool building = !placement->settled && members_voter_count(members) == members->count;
    return members_have(members, member) && (!building || members->ids[members->count - 1] == member);
}

bool apply_move_member(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct declared_queue *queue = declared_queue_by_id(broker, command->move.queue_id);
    if (!check_move(broker, queue, command, err))
        return false;
    struct placement placement = placement_of(queue);
    uint64_t node = member_node(command->move.member);
    if (command->flags & FLAG_FORCE) {
        REPORT(broker, LOGGER_WARNING, "%s goes on with only its copy on node %s, and loses what that copy lacks",
               queue->identity.label, node_name(broker, node));
        epoch_claims_drop(broker, queue->identity.id);
        placement_force(&placement, node);
        placement_set(broker, queue, &placement);
        return true;
    }
    bool adds = command->flags & FLAG_ADD, removes = command->flags & FLAG_REMOVE;
    if (placement_wants(&placement, node) != removes ||
        (adds && removes && !may_rebuild(&placement, command->move.member)))
        return true;
    if (adds)
        placement_add(&placement, node);
    else
        placement_remove(&placement, node);
    placement_set(broker, queue, &placement);
    return true;
}

bool apply_members_settled(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct declared_queue *queue = declared_queue_by_id(broker, command->settled.queue_id);
    if (!queue || !queue->placement || queue->placement->generation != command->settled.generation)
        return true;
    struct placement placement = *queue->placement;
    for (size_t i = placement.members.count; i > 0; i--)
        if (!members_votes(&placement.members, i - 1))
            members_remove(&placement.members, i - 1);
    placement.settled = true;
    placement_set(broker, queue, &placement);
    return true;
}
