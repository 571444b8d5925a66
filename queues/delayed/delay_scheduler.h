/* delay_scheduler.h: the part of a delay queue that only its leader has. It knows when each message is due, in 16
 * bytes, and sends it on then. It learns of those that were there before it by reading the log. Ownership: `queue` is
 * borrowed. Threading: loop thread only. */
#pragma once

#include "queues/appender.h"
#include "queues/message_source.h"

struct delay_scheduler;

/* The message is safe in all its queues, or has none. `size` is about what it takes in the log. */
typedef void delay_scheduler_done(struct queue *queue, uint64_t offset, uint64_t size);

struct delay_scheduler *delay_scheduler_open(struct queue *queue, delay_scheduler_done *done);
/* A message has committed. Its deadline is when it is due. */
void delay_scheduler_add(struct delay_scheduler *scheduler, const struct record *record);
/* Sends no more, and still takes the answers. */
void delay_scheduler_stop(struct delay_scheduler *scheduler);
void delay_scheduler_close(struct delay_scheduler *scheduler);
