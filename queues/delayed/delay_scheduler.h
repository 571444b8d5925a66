/* delay_scheduler.h: the part of a delay queue that only its leader has. It keeps each message's due time, in 16 bytes,
 * and routes the message then. It finds the messages of earlier leaders by reading the log.
 * Ownership: `queue` is borrowed. Threading: loop thread only. */
#pragma once

#include "queues/appender.h"
#include "queues/message_source.h"

struct delay_scheduler;

/* The message is safe in all its queues, or has none. `size` is about what it takes in the log. */
typedef void delay_scheduler_done(struct queue *queue, uint64_t offset, uint64_t size);

struct delay_scheduler *delay_scheduler_open(struct queue *queue, delay_scheduler_done *done);
/* Schedules a message that has committed. Its deadline is its due time. */
void delay_scheduler_add(struct delay_scheduler *scheduler, const struct record *record);
/* Stops sending, but still takes the outcomes of what was sent. */
void delay_scheduler_stop(struct delay_scheduler *scheduler);
void delay_scheduler_close(struct delay_scheduler *scheduler);
