#include "core/base/histogram.h"

#include <time.h>

const uint64_t histogram_bounds[] = {100,   250,   500,    1000,   2500,   5000,    10000,
                                     25000, 50000, 100000, 250000, 500000, 1000000, 5000000};

uint64_t histogram_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

void histogram_add_since(struct histogram *histogram, uint64_t start)
{
    uint64_t duration = histogram_clock() - start;
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BOUND_COUNT && duration > histogram_bounds[bucket])
        bucket++;
    atomic_fetch_add_explicit(&histogram->counts[bucket], 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&histogram->total, duration, memory_order_relaxed);
}

uint64_t histogram_count(const struct histogram *histogram)
{
    uint64_t count = 0;
    for (size_t i = 0; histogram && i <= HISTOGRAM_BOUND_COUNT; i++)
        count += histogram->counts[i];
    return count;
}
