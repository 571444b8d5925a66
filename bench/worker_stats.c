#include "worker_stats.h"

enum { STEPS = 1 << LATENCY_STEP_BITS };

uint64_t clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

void latencies_add(struct latencies *latencies, uint64_t ns, uint64_t count)
{
    uint64_t shift = ns < STEPS ? 0 : (uint64_t)(63 - LATENCY_STEP_BITS - __builtin_clzll(ns));
    latencies->counts[shift * STEPS + (ns >> shift)] += count;
}

static uint64_t bucket_top(uint64_t bucket)
{
    uint64_t shift = bucket < STEPS ? 0 : bucket / STEPS - 1;
    return ((bucket - shift * STEPS + 1) << shift) - 1;
}

double latencies_percentile(const struct latencies *latencies, double fraction)
{
    uint64_t total = 0, seen = 0;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        total += latencies->counts[i];
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        seen += latencies->counts[i];
        if (seen > 0 && (double)seen >= fraction * (double)total)
            return (double)bucket_top(i) / 1000;
    }
    return 0;
}

void worker_stats_merge(struct worker_stats *stats, const struct worker_stats *other, int sign)
{
    uint64_t factor = (uint64_t)sign;
    stats->published += factor * other->published;
    stats->confirmed += factor * other->confirmed;
    stats->consumed += factor * other->consumed;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        stats->confirm.counts[i] += factor * other->confirm.counts[i];
        stats->delivery.counts[i] += factor * other->delivery.counts[i];
    }
}
