#include "broker/ops/standalone.h"

#include <inttypes.h>

#include "broker/model/declared_queue.h"
#include "broker/model/nodes.h"
#include "broker/model/placement.h"
#include "broker/model/state.h"
#include "broker/topology/topology.h"
#include "store/check/check.h"

/* Returns false if the queue is to be deleted. An exchange cannot do without its delayed store, so that starts empty.
 */
static bool adopt(struct broker *broker, struct declared_queue *queue, uint64_t self, struct buffer *report)
{
    const char *label = queue->identity.label;
    struct placement placement = placement_of(queue);
    struct replica *replica = queue->local ? queue->local->replica : NULL;
    if (!queue->identity.spec.durable || queue->owner)
        return false;
    if (!replica)
        buffer_format(report, "%s: this node has no usable copy, so %s\n", label,
                      queue->delays_for                 ? "its delayed messages are lost"
                      : declared_queue_is_hidden(queue) ? "the retained messages and the wills of MQTT are lost"
                                                        : "it is deleted, with its bindings and messages");
    else if (placement.members.count > 1 && queue == queue->vhost->mqtt_store)
        buffer_format(report, "%s: keeps the retained messages and the sessions of MQTT. It may lack the newest\n",
                      label);
    else if (placement.members.count > 1)
        buffer_format(report,
                      "%s: keeps %" PRIu64
                      " message(s). It may lack the newest, and may deliver acknowledged ones again\n",
                      label, queue_count(queue->local).ready);
    if (replica)
        salvage_decide(replica->log,
                       !replica->group || replica_reassign(replica, self) ? SALVAGE_KEEP : SALVAGE_QUARANTINE);
    placement = placement_on(self);
    placement_set(broker, queue, &placement);
    return replica || queue->delays_for;
}

bool standalone_prepare(struct broker *broker, struct buffer *report, struct error *err)
{
    const struct cluster_node *old = node_by_id(broker, nodes_own_id(broker));
    if (!old)
        return error_set(err, ERROR_INVALID, "it has no topology that knows this node; use another node's directory");
    struct store *store = broker->host.store;
    struct ring logs = check_logs(store), unwanted = RING_OF(uint64_t);
    RING_EACH (log, &logs, struct log *)
        salvage_decide(*log, log_id(*log) == TOPOLOGY_LOG_ID ? SALVAGE_KEEP : SALVAGE_QUARANTINE);
    ring_free(&logs);
    check_renew_identity(store);
    uint64_t self = cluster_node_id(store);
    /* As during a replay, a change of placement then opens and closes no log. */
    broker->recovering = true;
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        if (!adopt(broker, queue, self, report))
            RING_PUSH(&unwanted, uint64_t) = queue->identity.id;
    RING_EACH (id, &unwanted, uint64_t)
        if (declared_queue_by_id(broker, *id))
            declared_queue_destroy(broker, declared_queue_by_id(broker, *id), false);
    ring_free(&unwanted);
    struct bytes name = bytes_copy(old->name);
    if (nodes_count(broker) > 1)
        buffer_format(report, "the topology: changes that had not reached this node are missing\n");
    nodes_free(broker);
    node_put(broker, self, name, BYTES(""), 0);
    bytes_free(name);
    return replica_reassign(&broker->topology->replica, self) ||
           error_set(err, ERROR_INTERNAL, "its topology cannot be read to the end");
}
