#include "core/base/ranges.h"

void ranges_add(struct ranges *set, struct range range)
{
    if (range.first >= range.end)
        return;
    struct range merged = range;
    for (const struct sorted_pair *other = sorted_map_from(&set->firsts, range.first);
         other && other->value <= range.end; other = sorted_map_next(&set->firsts, other))
        merged = (struct range){MIN(merged.first, other->value), MAX(merged.end, other->key)};
    sorted_map_put(&set->firsts, (struct sorted_pair){merged.end, merged.first});
    sorted_map_remove(&set->firsts, merged.first, merged.end);
}

struct range ranges_from(const struct ranges *set, uint64_t value)
{
    const struct sorted_pair *pair = value < UINT64_MAX ? sorted_map_from(&set->firsts, value + 1) : NULL;
    return pair ? (struct range){pair->value, pair->key} : RANGE_NONE;
}

uint64_t ranges_next_absent(const struct ranges *set, uint64_t value)
{
    struct range range = ranges_from(set, value);
    return range.first <= value ? range.end : value;
}

uint64_t ranges_overlap(const struct ranges *set, struct range range)
{
    uint64_t overlap = 0;
    if (range.first >= range.end)
        return 0;
    for (struct range other = ranges_from(set, range.first); other.first < range.end;
         other = ranges_from(set, other.end))
        overlap += MIN(other.end, range.end) - MAX(other.first, range.first);
    return overlap;
}

void ranges_free(struct ranges *set)
{
    sorted_map_free(&set->firsts);
}
