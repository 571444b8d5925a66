/* engine.h: classic and quorum queues, which are one engine on two kinds of log. */
#pragma once

#include "queues/queue.h"

/* Never fails: a queue whose log cannot be read is opened as a damaged one. */
struct queue *engine_open(struct queue_host *host, struct queue_identity *identity);
