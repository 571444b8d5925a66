/* absent_consumers.h: keeps a queue from being deleted as unused while its consumers are on a node that is out of
 * reach. The link to that node has ended, but its clients may not have. So the queue counts as used until that node is
 * gone (see nodes.h), or has been back for long enough to attach the consumers that it still has.
 * Threading: loop thread only, on the node that serves the queue. */
#pragma once

#include "broker/model/declared_queue.h"

/* The queue is about to lose its consumers on that node, with their link. */
void absent_consumers_add(struct broker *broker, const struct declared_queue *queue, uint64_t node);
/* This node has taken the queue over from another leader, and cannot know which nodes had consumers. */
void absent_consumers_inherit(struct broker *broker, const struct declared_queue *queue);
/* That node has attached a consumer again. */
void absent_consumers_remove(struct broker *broker, const struct declared_queue *queue, uint64_t node);
bool absent_consumers_exist(const struct broker *broker, const struct declared_queue *queue);
/* For an unused queue. Returns true if it must stay, and then takes care of its later deletion. */
bool absent_consumers_keep(struct broker *broker, const struct declared_queue *queue);
/* Call it a few times a second, after nodes_update_liveness(). */
void absent_consumers_expire(struct broker *broker);
void absent_consumers_free(struct broker *broker);
