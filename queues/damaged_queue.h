/* damaged_queue.h: stands in for a queue whose log cannot be opened. It refuses all but deletion, and leaves the log's
 * files as they are. */
#pragma once

#include "queues/queue.h"

struct queue *damaged_queue_open(struct queue_host *host, struct queue_identity *identity, struct log *log,
                                 const struct error *fault);
/* Whether the log may be intact: the fault was a lack of permission or descriptors, or a newer format. */
bool damaged_queue_may_be_intact(struct queue *queue);
struct log *damaged_queue_log(struct queue *queue);
