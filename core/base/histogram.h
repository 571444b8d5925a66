/* histogram.h: durations, counted in fixed buckets. A zeroed histogram is empty and ready.
 * Threading: any thread may add while another reads. The reader may see a duration in one field before the other. */
#pragma once

#include <stdatomic.h>

#include "core/base/common.h"

enum { HISTOGRAM_BOUND_COUNT = 14 };

/* In microseconds, ascending. */
extern const uint64_t histogram_bounds[HISTOGRAM_BOUND_COUNT];

struct histogram {
    _Atomic uint64_t counts[HISTOGRAM_BOUND_COUNT + 1]; /* The last bucket counts what exceeds every bound. */
    _Atomic uint64_t total;                             /* Microseconds. */
};

/* A monotonic clock, in microseconds. */
uint64_t histogram_clock(void);
/* `start` is from histogram_clock(). */
void histogram_add_since(struct histogram *histogram, uint64_t start);
/* How many durations it has. Accepts NULL. */
uint64_t histogram_count(const struct histogram *histogram);
