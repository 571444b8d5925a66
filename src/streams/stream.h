/* stream.h: a replicated log that any number of readers follow, and from which only retention removes anything. */
#pragma once

#include "queues/queue.h"

/* Never fails: a stream whose log cannot be read is opened as a damaged queue. */
struct queue *stream_open(struct queue_host *host, struct queue_identity *identity);
