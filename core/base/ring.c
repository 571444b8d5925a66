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

static void move_item(struct ring *ring, size_t to, size_t from)
{
    memcpy(ring_at(ring, to), ring_at(ring, from), ring->item_size);
}

void *ring_insert(struct ring *ring, size_t index)
{
    assert(index <= ring->count);
    ring_push(ring);
    if (index < ring->count / 2) {
        ring->head = (ring->head - 1) & (ring->capacity - 1);
        for (size_t i = 0; i < index; i++)
            move_item(ring, i, i + 1);
    } else {
        for (size_t i = ring->count - 1; i > index; i--)
            move_item(ring, i, i - 1);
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
        for (size_t i = index; i > 0; i--)
            move_item(ring, i - 1 + count, i - 1);
        for (size_t i = 0; i < count; i++)
            ring_pop(ring);
    } else {
        for (size_t i = index; i < index + after; i++)
            move_item(ring, i, i + count);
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
