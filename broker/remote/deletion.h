/* deletion.h: deleting a queue: it is fenced where it is served (see fence.h), and then removed from the topology.
 * Failure: a queue that cannot be fenced is still deleted, if there are no conditions and it cannot be serving
 * elsewhere. That is the way to be rid of one that has lost its node or its majority. */
#pragma once

#include "broker/remote/fence.h"

/* Behaves as the functions of operations.h. Completes with the number of messages that were ready. */
bool deletion_start(struct broker *broker, struct declared_queue *queue, struct delete_conditions conditions,
                    struct request *request);
/* A vhost's queues are deleted without fences, so none of them may be serving out of this node's reach. */
bool deletion_check_vhost(struct broker *broker, const struct vhost *vhost, struct error *err);
/* For a queue that is served here, and has expired or lost its last consumer. */
void deletion_start_unused(struct broker *broker, struct declared_queue *queue);
void deletions_free(struct broker *broker);
