/* redeclaration.h: declaring a queue that exists and is served through a proxy. The node that serves it may be about to
 * delete it, because it has expired or lost its last consumer. Answering that it exists would lose what the client
 * publishes next. So this waits for the deletion, and declares the queue anew. */
#pragma once

#include "broker/ops/operations.h"

/* As queue_catch_up(). It copies `spec`. */
void redeclaration_start(struct client *client, struct declared_queue *queue, const struct queue_spec *spec,
                         struct request *request);
void redeclarations_free(struct broker *broker);
