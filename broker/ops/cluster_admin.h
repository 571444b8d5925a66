/* cluster_admin.h: what an operator can do to a cluster. The calls that take a request behave as those of admin.h. */
#pragma once

#include "broker/model/declared_queue.h"

/* The node must be down. Queues of which it has the only copy are deleted. */
bool cluster_forget_node(struct broker *broker, struct bytes name, struct request *request);
/* A drained node sends its clients away, takes no new ones, and hands over the queues that it leads. */
bool cluster_drain_node(struct broker *broker, struct bytes name, bool drained, struct request *request);
/* Completes when the change is agreed. It has been made once the queue's placement is settled. `request` may be NULL if
 * the node exists. */
bool cluster_move_member(struct broker *broker, const struct declared_queue *queue, struct bytes node, bool add,
                         struct request *request);

/* For a queue whose majority is lost for good: its member on the node becomes the only one. With no name, that is the
 * only member which is running.
 * With `has_damaged_copies` the caller says that the majority is lost although its nodes are up. */
bool cluster_force_shrink(struct broker *broker, const struct declared_queue *queue, struct bytes node,
                          bool has_damaged_copies, struct request *request);
/* Whether the queue would have no majority without this node. */
bool cluster_is_critical_for(struct broker *broker, const struct declared_queue *queue);
/* Whether the queue's node, or half of its members, are down. A queue that is only between leaders lacks none. */
bool cluster_lacks_nodes_for(struct broker *broker, const struct declared_queue *queue);
/* Asks the queue's leader to hand over, if another member's node leads at least two fewer. Returns whether it asked. */
bool cluster_rebalance_queue(struct broker *broker, struct declared_queue *queue);
/* A queue or an MQTT store that a join would lose, or NULL. */
const struct declared_queue *cluster_find_own_data(const struct broker *broker);
/* Whether this node may give up all that it has, to join another cluster. */
bool cluster_check_join(const struct broker *broker, struct error *err);
