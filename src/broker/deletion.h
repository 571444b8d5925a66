/* deletion.h: deleting a queue on conditions, which for one on another node takes a look at its counts first. */
#pragma once

#include "broker/operations.h"

/* As the operations of operations.h. It completes with the number of messages that were ready. */
bool deletion_start(struct broker *broker, struct declared_queue *queue, struct delete_conditions conditions,
                    struct request *request);
void deletions_free(struct broker *broker);
