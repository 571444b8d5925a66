/* ledger.h: what this run's producers have sent, and how much of it has arrived where.
 * An audience must get each message that reaches it once: it is the consumers of a queue, or one reader of a stream.
 * Threading: any thread, but only a producer's own may wait for it. */
#pragma once

#include "core/base/ranges.h"
#include "options.h"

struct ledger;

/* `options` must outlive it. */
struct ledger *ledger_create(const struct options *options);
void ledger_destroy(struct ledger *ledger);

/* Whether the consumer has others in its audience. */
bool ledger_is_shared(const struct ledger *ledger, size_t consumer);
/* Takes up to `count` from what --cmessages leaves for the consumer's audience, and returns how many that was. */
size_t ledger_claim(struct ledger *ledger, size_t consumer, size_t count);
bool ledger_is_satisfied(const struct ledger *ledger, size_t consumer);
/* Fails if another consumer of the audience has had one of those messages. */
bool ledger_arrive(struct ledger *ledger, size_t consumer, size_t producer, struct range messages, struct error *err);
/* How many messages the consumer's audience still lacks, of the producers that have ended. */
uint64_t ledger_missing(const struct ledger *ledger, size_t consumer);

void ledger_end_producer(struct ledger *ledger, size_t producer, uint64_t sent);
/* How many of the producer's messages its slowest audience has, or UINT64_MAX if none wants more. */
uint64_t ledger_arrived(const struct ledger *ledger, size_t producer);
/* Sleeps until the audience that is now the slowest has `count`, or for at most `wait_ns`. */
void ledger_await(struct ledger *ledger, size_t producer, uint64_t count, uint64_t wait_ns);
