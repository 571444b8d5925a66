/* delay_scheduler.h: the part of a delay queue that only its leader has. It knows when each message is due, in 16 bytes, and
 * sends it on then. It learns of those that were there before it by reading the log.
 * Ownership: `queue` is borrowed. Threading: loop thread only. */
#pragma once

#include "queues/appender.h"
#include "queues/message_source.h"

struct releaser;

/* The message is safe in all its queues, or has none. `size` is about what it takes in the log. */
typedef void releaser_done(struct queue *queue, uint64_t offset, uint64_t size);

struct releaser *releaser_open(struct queue *queue, releaser_done *done);
/* A message has committed. Its deadline is when it is due. */
void releaser_add(struct releaser *releaser, const struct record *record);
/* Sends no more, and still takes the answers. */
void releaser_stop(struct releaser *releaser);
void releaser_close(struct releaser *releaser);
