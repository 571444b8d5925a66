/* worker_stats.h: what a worker has done so far. A zeroed one is empty.
 * Threading: one thread adds to the counters, and any may read them meanwhile. */
#pragma once

#include <stdatomic.h>
#include <time.h>

#include "core/base/common.h"

#define SECOND_NS UINT64_C(1000000000)

/* Each power of two is cut into 32 buckets, so a percentile is at most about 3% too high. */
enum { LATENCY_STEP_BITS = 5, LATENCY_BUCKETS = (64 - LATENCY_STEP_BITS + 1) << LATENCY_STEP_BITS };

struct latencies {
    _Atomic uint64_t counts[LATENCY_BUCKETS];
};

struct worker_stats {
    _Atomic uint64_t published, confirmed, consumed;
    struct latencies confirm, delivery;
};

/* Nanoseconds that never go back. Only a run's own messages are timed, so no other clock need agree. */
uint64_t clock_ns(void);

static inline struct timespec timespec_of(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / SECOND_NS), .tv_nsec = (long)(ns % SECOND_NS)};
}

void latencies_add(struct latencies *latencies, uint64_t ns, uint64_t count);
/* In microseconds, or 0 if there are none. `fraction` is from 0 to 1. */
double latencies_percentile(const struct latencies *latencies, double fraction);

/* Adds `other`, or with a `sign` of -1 takes it away. */
void worker_stats_merge(struct worker_stats *stats, const struct worker_stats *other, int sign);
