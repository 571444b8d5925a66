/* delivery_tracker.h: what this run's producers have sent, and how much of it has arrived where.
 * A consumer group must get each message that reaches it once: it is the consumers of a queue, or one reader of a
 * stream. Threading: any thread, but only a producer's own may wait for it. */
#pragma once

#include "core/base/ranges.h"
#include "options.h"

struct delivery_tracker;

/* `options` must outlive it. */
struct delivery_tracker *tracker_create(const struct options *options);
void tracker_destroy(struct delivery_tracker *tracker);

/* Whether the consumer has others in its group. */
bool tracker_is_shared(const struct delivery_tracker *tracker, size_t consumer);
/* Takes up to `count` from what --cmessages leaves for the consumer's group, and returns how many that was. */
size_t tracker_claim(struct delivery_tracker *tracker, size_t consumer, size_t count);
bool tracker_is_satisfied(const struct delivery_tracker *tracker, size_t consumer);
/* Fails if another consumer of the group has had one of those messages. */
bool tracker_arrive(struct delivery_tracker *tracker, size_t consumer, size_t producer, struct range messages,
                    struct error *err);
/* How many messages the consumer's group still lacks, of the producers that have ended. */
uint64_t tracker_missing(const struct delivery_tracker *tracker, size_t consumer);

void tracker_end_producer(struct delivery_tracker *tracker, size_t producer, uint64_t sent);
/* How many of the producer's messages its slowest group has, or UINT64_MAX if none wants more. */
uint64_t tracker_arrived(const struct delivery_tracker *tracker, size_t producer);
/* Sleeps until the group that is now the slowest has `count`, or for at most `wait_ns`. */
void tracker_await(struct delivery_tracker *tracker, size_t producer, uint64_t count, uint64_t wait_ns);
