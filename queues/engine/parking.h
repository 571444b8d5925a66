/* parking.h: the dead messages that a classic or quorum queue keeps aside, because nothing else would keep them.
 *
 * A message is parked by appending a copy with its x-death header to the queue's own log. Applying that one record also
 * settles the original, so a crash leaves exactly one of the two. Copies get entries of their own, so that they keep no
 * other messages on disk. They are in no priority level, and the backlog passes over them. This module runs on the
 * leader, and serves redrives. The queue state has the logged part.
 *
 * Ownership: `queue` and `backlog` are borrowed. Threading: loop thread only. */
#pragma once

#include "queues/engine/backlog.h"

/* With this argument, an internal consumer gets the parked messages in place of the ready ones. */
#define PARKED_KEY BYTES("x-parked")

#define PARKED_SIZE_MAX (256 * MIB)

struct parking;

struct parking *parking_open(struct queue *queue, struct backlog *backlog);
/* Drops the consumers of parked messages. Accepts NULL. */
void parking_close(struct parking *parking);

/* False for a stream's shared group, whose stream has the message anyway, and before all nodes can read parked ones. */
bool parking_is_enabled(const struct queue *queue, const struct backlog *backlog);
/* Parks a dead item, which must have its message. The caller still passes it to backlog_settle(). `why` tells why it
 * was not dead-lettered. */
void parking_add(struct parking *parking, struct queue_item *item, const char *why);
/* Call it after each run of parking_add(), before anything else is appended. */
void parking_end_run(struct parking *parking);
/* Drops the oldest messages, until the rest are within the queue's settings. */
void parking_trim(struct parking *parking);
void parking_purge(struct parking *parking);
/* Returns false if no message is parked at that offset, or if it is being moved. */
bool parking_remove(struct parking *parking, uint64_t offset);
void parking_remove_range(struct parking *parking, struct range offsets);
/* Counts the parked messages that have committed, and that no later record removes. */
uint64_t parking_count(const struct parking *parking);

void parking_attach(struct parking *parking, struct consumer *consumer);
