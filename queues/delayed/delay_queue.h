/* delay_queue.h: the messages that an x-delayed-message exchange holds, in a replicated log behind the interface of all
 * queues. It takes only publishes, counted as `waiting`. Its logged state is the set of released offsets.
 * Threading: loop thread only. */
#pragma once

#include "queues/queue.h"

struct queue *delay_queue_open(struct queue_host *host, struct queue_identity *identity);
