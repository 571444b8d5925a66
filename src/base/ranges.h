/* ranges.h: a set of integers, kept as sorted ranges that do not touch. */
#pragma once

#include "base/ring.h"

struct range {
    uint64_t first, end; /* `end` is not included. */
};

struct ranges {
    struct ring items; /* Of struct range. */
};

#define RANGES_EMPTY ((struct ranges){RING_OF(struct range)})

void ranges_add(struct ranges *set, struct range range);
/* The lowest integer from `value` on that is not in the set. */
uint64_t ranges_next_absent(const struct ranges *set, uint64_t value);
/* How many integers of `range` are in the set. */
uint64_t ranges_overlap(const struct ranges *set, struct range range);
void ranges_free(struct ranges *set);
