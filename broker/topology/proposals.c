#include "broker/topology/proposals.h"

#include "broker/model/state.h"
#include "queues/damaged_queue.h"

void declared_queue_rebuild(struct broker *broker, const struct declared_queue *queue)
{
    struct command command = {COMMAND_MOVE_MEMBER, FLAG_REMOVE | FLAG_ADD,
                              .move = {queue->identity.id, queue->identity.member}};
    topology_submit(broker, command, NULL);
}

/* If another node serves the queue, a majority is intact. A log that may itself be intact is kept. */
void declared_queue_rebuild_if_damaged(struct broker *broker, const struct declared_queue *queue)
{
    bool another_serves = queue->leader && queue->leader != nodes_own_id(broker);
    if (queue->local && queue->copy_damaged && another_serves && !damaged_queue_may_be_intact(queue->local))
        declared_queue_rebuild(broker, queue);
}

void declared_queue_discard(struct broker *broker, struct declared_queue *queue)
{
    if (queue->delete_pending)
        return;
    queue->delete_pending = true;
    broker->generation++;
    topology_submit(broker, (struct command){COMMAND_DELETE_QUEUE, .deletion.queue_id = queue->identity.id}, NULL);
}

void nodes_advertise(struct broker *broker, struct stream_endpoint plain, struct stream_endpoint tls)
{
    struct buffer advertised = {0};
    buffer_add_u16(&advertised, plain.port);
    buffer_add_short(&advertised, plain.host);
    buffer_add_u16(&advertised, tls.port);
    buffer_add_short(&advertised, tls.host);
    const struct cluster_node *node = node_by_id(broker, nodes_own_id(broker));
    struct command command = {COMMAND_PUT_ENDPOINTS, .advertised = {nodes_own_id(broker), buffer_bytes(&advertised)}};
    if (!node || !bytes_equal(node->advertised, command.advertised.endpoints))
        topology_submit(broker, command, NULL);
    buffer_free(&advertised);
}

void nodes_changed(struct broker *broker)
{
    struct mesh *mesh = &broker->cluster.mesh;
    const struct cluster_node *first = LIST_FIRST(&broker->nodes, struct cluster_node, in_broker);
    if (broker->recovering || !first)
        return;
    mesh->self.node.cluster = first->id;
    struct members wanted = {0};
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker) {
        if (node_is_forgotten(node))
            continue;
        members_put(&wanted, node->id, true);
        if (node->id == mesh->self.node.id || !node_address_has_host(node->address))
            continue;
        struct mesh_contact *contact = mesh_add_contact(mesh, (const char *)node->address.data, false);
        /* A refused dial then shows that this node has ended, even if it has not answered since our start. */
        if (contact && !contact->node)
            contact->node = node->id;
    }
    replica_set_desired_members(&broker->topology->replica, &wanted);
}
