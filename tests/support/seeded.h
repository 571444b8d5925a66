/* seeded.h: random numbers that are the same on every run (SplitMix64), so that a failure can be repeated. */
#pragma once

#include "core/base/common.h"

struct seeded {
    uint64_t state;
};

static inline uint64_t seeded_next(struct seeded *random)
{
    uint64_t value = random->state += 0x9E3779B97F4A7C15;
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
    value = (value ^ value >> 27) * 0x94D049BB133111EB;
    return value ^ value >> 31;
}

static inline size_t seeded_below(struct seeded *random, size_t limit)
{
    assert(limit > 0);
    return seeded_next(random) % limit;
}

static inline bool seeded_one_in(struct seeded *random, size_t chances)
{
    return seeded_below(random, chances) == 0;
}
