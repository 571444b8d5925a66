/* worker.h: a producer or a consumer, each with a thread and a session of its own.
 * Failure: a worker that fails fills its error, and the whole run ends. */
#pragma once

#include <pthread.h>

#include "delivery_tracker.h"
#include "driver.h"
#include "worker_stats.h"

/* How long a worker waits before it looks at the run again, and how long it waits for what the broker owes it. */
#define POLL_INTERVAL_NS (SECOND_NS / 50)
enum { TIMEOUT_SECONDS = 60 };
/* The low bits of a producer's id, which are its index. */
enum { INDEX_BITS = 10, INDEX_MASK = (1 << INDEX_BITS) - 1 };

/* What all workers share. */
struct run {
    const struct options *options;
    struct delivery_tracker *tracker;
    uint32_t id; /* The high bits of each producer's id, by which consumers know the messages of this run. */
    uint64_t start_ns;
    atomic_bool stopping; /* Producers send no more, and all wait for what was sent. */
    atomic_bool failed;
    _Atomic uint64_t producers_left, workers_left;
};

struct worker {
    struct run *run;
    uint32_t index; /* Among the producers, or among the consumers. */
    bool is_producer;
    struct session *session;
    pthread_t thread;
    struct worker_stats stats;
    uint64_t end_ns; /* When a producer ended, or a consumer had its last message. */
    bool failed;
    struct error error;
};

/* Publishes until a limit is reached, then waits for every confirm. */
bool producer_run(struct worker *worker, struct error *err);
/* Reads and checks messages until it has its count, or all that the run's producers sent to it. */
bool consumer_run(struct worker *worker, struct error *err);
