/* engine.h: classic and quorum queues, which are one engine on two kinds of log. */
#pragma once

#include "queues/engine/backlog.h"

/* Never fails: a queue whose log cannot be read is opened as a damaged one. */
struct queue *engine_open(struct queue_host *host, struct queue_identity *identity);

/* Opens a quorum queue over a stream's messages, for a shared group. The stream keeps its queue state. The queue serves
 * until it is closed, and takes consumers but no publishes. All arguments are borrowed. */
struct queue *engine_open_borrowing(struct queue_host *host, struct queue_identity *identity, struct appender *appender,
                                    struct queue_state *queue_state, struct borrowed_log *log);
/* Tells the queue that the stream's committed messages now end at `end`. */
void engine_note_commit(struct queue *queue, uint64_t end);
/* All messages before this offset have been read from the stream, or skipped. */
uint64_t engine_read_end(struct queue *queue);
/* Passes the settlements so far to the appender, before it is suspended. */
void engine_log_settled(struct queue *queue);

/* For a queue from engine_open() that is serving. The head's timestamp is missing while it is being read from disk. */
struct queue_details engine_details(struct queue *queue, bool with_head);
/* Whether a consumer whose priority is not negative could take a message, and the queue has none for it. */
bool engine_has_demand(struct queue *queue);
