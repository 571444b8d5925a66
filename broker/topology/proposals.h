/* proposals.h: the changes that this node submits of its own accord, and for which nobody waits. */
#pragma once

#include "broker/model/declared_queue.h"
#include "broker/model/nodes.h"
#include "broker/topology/topology.h"

/* Asks for this node's member to be replaced by a new one, which is rebuilt from the others. */
void declared_queue_rebuild(struct broker *broker, const struct declared_queue *queue);
/* As declared_queue_rebuild(), for a member whose log could not be opened, once that is safe. */
void declared_queue_rebuild_if_damaged(struct broker *broker, const struct declared_queue *queue);
/* Submits a deletion that nobody waits for, and that nothing cancels. */
void declared_queue_discard(struct broker *broker, struct declared_queue *queue);
/* Submits this node's stream endpoints, unless the topology has them already. */
void nodes_advertise(struct broker *broker, struct stream_endpoint plain, struct stream_endpoint tls);
/* Passes a change of the nodes on to the mesh and to the topology's own group. */
void nodes_changed(struct broker *broker);
