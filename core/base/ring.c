#include "core/base/ring.h"

void ring_free(struct ring *ring)
{
    free(ring->items);
    *ring = (struct ring){.item_size = ring->item_size};
}

void ring_resize(struct ring *ring, uint32_t capacity)
{
    assert(capacity > 0 && capacity >= ring->count && ring->item_size > 0);
    size_t size = ring->item_size;
    uint8_t *items = xmalloc(capacity * size);
    if (ring->count) {
        size_t unwrapped = MIN(ring->count, ring->capacity - ring->head);
        memcpy(items, ring_at(ring, 0), unwrapped * size);
        memcpy(items + unwrapped * size, ring->items, (ring->count - unwrapped) * size);
    }
    free(ring->items);
    ring->items = items;
    ring->capacity = capacity;
    ring->head = 0;
}

/* Doubles the capacity with realloc(), which moves a large ring without copying it. */
void ring_grow(struct ring *ring)
{
    assert(ring->item_size > 0);
    size_t size = ring->item_size, unwrapped = MIN(ring->count, ring->capacity - ring->head);
    uint32_t capacity = ring->capacity ? 2 * ring->capacity : 2;
    ring->items = xrealloc(ring->items, capacity * size);
    memcpy(ring->items + ring->capacity * size, ring->items, (ring->count - unwrapped) * size);
    ring->capacity = capacity;
}

static size_t slot_of(const struct ring *ring, size_t index)
{
    return (ring->head + index) & (ring->capacity - 1);
}

/* Both move items in runs, each of which ends where its source or its target wraps round. */
static void move_toward_front(struct ring *ring, size_t to, size_t from, size_t count)
{
    for (size_t run; count > 0; to += run, from += run, count -= run) {
        run = MIN(count, ring->capacity - MAX(slot_of(ring, to), slot_of(ring, from)));
        memmove(ring_at(ring, to), ring_at(ring, from), run * ring->item_size);
    }
}

static void move_toward_back(struct ring *ring, size_t to, size_t from, size_t count)
{
    while (count > 0) {
        size_t before_last = MIN(slot_of(ring, to + count - 1), slot_of(ring, from + count - 1));
        size_t run = MIN(count, before_last + 1);
        count -= run;
        memmove(ring_at(ring, to + count), ring_at(ring, from + count), run * ring->item_size);
    }
}

void *ring_insert(struct ring *ring, size_t index)
{
    assert(index <= ring->count);
    ring_push(ring);
    if (index < ring->count / 2) {
        ring->head = (ring->head - 1) & (ring->capacity - 1);
        move_toward_front(ring, 0, 1, index);
    } else {
        move_toward_back(ring, index + 1, index, ring->count - 1 - index);
    }
    return ring_at(ring, index);
}

void ring_remove(struct ring *ring, size_t index, size_t count)
{
    assert(index + count <= ring->count);
    if (count == 0)
        return;
    size_t after = ring->count - index - count;
    if (index <= after) {
        move_toward_back(ring, count, 0, index);
        for (size_t i = 0; i < count; i++)
            ring_pop(ring);
    } else {
        move_toward_front(ring, index, index + count, after);
        ring->count -= (uint32_t)count;
    }
}

size_t ring_search(const struct ring *ring, size_t key_offset, uint64_t key)
{
    size_t low = 0, high = ring->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        uint64_t found;
        memcpy(&found, (uint8_t *)ring_at(ring, middle) + key_offset, sizeof found);
        if (found < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void ring_sort(struct ring *ring, int (*compare)(const void *, const void *), bool unique)
{
    if (ring->count < 2)
        return;
    assert(ring->head == 0);
    qsort(ring->items, ring->count, ring->item_size, compare);
    if (!unique)
        return;
    uint32_t count = 1;
    for (size_t i = 1; i < ring->count; i++)
        if (compare(ring_at(ring, i), ring_at(ring, count - 1)) != 0)
            memmove(ring_at(ring, count++), ring_at(ring, i), ring->item_size);
    ring->count = count;
}
