#include "base/ranges.h"

static size_t first_reaching(const struct ranges *set, uint64_t value)
{
    return ring_search(&set->items, offsetof(struct range, end), value);
}

void ranges_add(struct ranges *set, struct range range)
{
    if (range.first >= range.end)
        return;
    size_t index = first_reaching(set, range.first), touched = 0;
    for (; index + touched < set->items.count; touched++) {
        const struct range *other = ring_at(&set->items, index + touched);
        if (other->first > range.end)
            break;
        range = (struct range){MIN(range.first, other->first), MAX(range.end, other->end)};
    }
    if (touched)
        ring_remove(&set->items, index + 1, touched - 1);
    else
        ring_insert(&set->items, index);
    *(struct range *)ring_at(&set->items, index) = range;
}

uint64_t ranges_next_absent(const struct ranges *set, uint64_t value)
{
    size_t index = first_reaching(set, value);
    if (index == set->items.count)
        return value;
    const struct range *range = ring_at(&set->items, index);
    return range->first <= value ? range->end : value;
}

uint64_t ranges_overlap(const struct ranges *set, struct range range)
{
    if (range.first >= range.end)
        return 0;
    uint64_t overlap = 0;
    for (size_t i = first_reaching(set, range.first); i < set->items.count; i++) {
        const struct range *other = ring_at(&set->items, i);
        if (other->first >= range.end)
            break;
        overlap += MIN(other->end, range.end) - MAX(other->first, range.first);
    }
    return overlap;
}

void ranges_free(struct ranges *set)
{
    ring_free(&set->items);
}
