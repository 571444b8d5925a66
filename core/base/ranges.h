/* ranges.h: a set of integers below UINT64_MAX, kept as ranges that do not touch. */
#pragma once

#include "core/base/sorted_map.h"

struct range {
    uint64_t first, end; /* `end` is not included. */
};

struct ranges {
    struct sorted_map firsts; /* By end. */
};

#define RANGES_EMPTY ((struct ranges){0})
#define RANGE_NONE ((struct range){UINT64_MAX, UINT64_MAX})

void ranges_add(struct ranges *set, struct range range);
/* The first range that holds `value` or lies after it, or RANGE_NONE. */
struct range ranges_from(const struct ranges *set, uint64_t value);
/* The lowest integer from `value` on that is not in the set. */
uint64_t ranges_next_absent(const struct ranges *set, uint64_t value);
/* How many integers of `range` are in the set. */
uint64_t ranges_overlap(const struct ranges *set, struct range range);
void ranges_free(struct ranges *set);

static inline size_t ranges_count(const struct ranges *set)
{
    return sorted_map_count(&set->firsts);
}
