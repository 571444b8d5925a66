/* fence.h: the first step of a deletion, taken where the queue is served. It checks the deletion's conditions, and from
 * then on the queue refuses publishes, so that nothing is confirmed between that check and the deletion.
 *
 * Fences are numbered. The number goes into the queue's own log, so that a new leader or a restart finds it. The queue
 * is fenced for as long as that number is above the last that the topology has lifted. A deletion names its fence, and
 * is refused if that was lifted first. The serving node asks for the lifting if the deletion does not come in time.
 *
 * Threading: loop thread only. All of this needs FEATURE_VERSION_2. */
#pragma once

#include "broker/model/declared_queue.h"
#include "broker/topology/command.h"

struct delete_conditions {
    bool if_unused, if_empty;
};

bool fence_check_conditions(struct queue *queue, struct delete_conditions conditions, struct error *err);
/* The queue must be served here. Completes with the fence's number, once that and all earlier publishes are stored. */
void fence_raise(struct broker *broker, struct declared_queue *queue, struct delete_conditions conditions,
                 struct request *request);
/* Call it when this node has started or stopped serving the queue. */
void fence_update(struct broker *broker, struct declared_queue *queue);
apply_function apply_lift_fence;
