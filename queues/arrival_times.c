#include "queues/arrival_times.h"

#include "cluster/replica.h"

enum { BOUNDS_MAX = 256 };

/* UINT64_MAX if there is none. */
static uint64_t bound_for(const struct arrival_times *times, uint64_t offset)
{
    const struct sorted_pair *bound = sorted_map_from(&times->by_end, offset + 1);
    return bound ? bound->value : UINT64_MAX;
}

/* Removes the bound whose neighbours are closest in time, so that those that stay are spread evenly. */
static void thin_out(struct sorted_map *bounds)
{
    const struct sorted_pair *before = sorted_map_from(bounds, 0), *middle = sorted_map_next(bounds, before);
    uint64_t end = 0, smallest_gap = UINT64_MAX;
    for (const struct sorted_pair *after; (after = sorted_map_next(bounds, middle)); before = middle, middle = after) {
        if (after->value - before->value < smallest_gap) {
            smallest_gap = after->value - before->value;
            end = middle->key;
        }
    }
    sorted_map_remove(bounds, end, end + 1);
}

void arrival_times_add(struct arrival_times *times, uint64_t end, uint64_t time)
{
    struct sorted_map *bounds = &times->by_end;
    if (end == 0 || bound_for(times, end - 1) <= time)
        return;
    const struct sorted_pair *later = sorted_map_from(bounds, 0);
    while (later && later->value < time)
        later = sorted_map_next(bounds, later);
    if (later && later->key < end)
        sorted_map_remove(bounds, later->key, end);
    sorted_map_put(bounds, (struct sorted_pair){end, time});
    if (sorted_map_count(bounds) > BOUNDS_MAX)
        thin_out(bounds);
}

uint64_t arrival_times_clamp(const struct arrival_times *times, uint64_t offset, uint64_t logged, uint64_t now)
{
    return logged <= now ? logged : MIN(logged, bound_for(times, offset));
}

void arrival_times_forget_before(struct arrival_times *times, uint64_t offset)
{
    sorted_map_remove(&times->by_end, 0, offset + 1);
}

void arrival_times_free(struct arrival_times *times)
{
    sorted_map_free(&times->by_end);
}

void arrival_times_encode_bound(struct buffer *out, uint64_t end, uint64_t time)
{
    buffer_add_varint(out, end);
    buffer_add_varint(out, time);
}

void arrival_times_apply_bound(struct arrival_times *times, struct scanner *in)
{
    uint64_t end = scan_varint(in), time = scan_varint(in);
    if (end > INT64_MAX || time > INT64_MAX)
        scanner_fail(in);
    else
        arrival_times_add(times, end, time);
}

void arrival_times_save(const struct arrival_times *times, uint8_t section, struct buffer *out)
{
    if (arrival_times_are_empty(times))
        return;
    size_t start = snapshot_begin_section(out, section);
    for (const struct sorted_pair *bound = sorted_map_from(&times->by_end, 0); bound;
         bound = sorted_map_next(&times->by_end, bound))
        arrival_times_encode_bound(out, bound->key, bound->value);
    buffer_end_long(out, start);
}

void arrival_times_restore(struct arrival_times *times, struct scanner *in)
{
    while (in->rest.size)
        arrival_times_apply_bound(times, in);
}
