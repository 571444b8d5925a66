/* dead_letter_targets.h: the queues that the dead letters of a queue can reach under the current bindings. */
#pragma once

#include "broker/model/declared_queue.h"

/* Adds their ids to `ids`, each once. Adds none if the queue has no dead-letter exchange, or if that is missing. */
void dead_letter_targets(const struct declared_queue *queue, struct ring *ids);
