#include "core/base/heap.h"

static bool is_before(const struct ring *heap, const uint64_t *a, const uint64_t *b)
{
    return a[0] == b[0] && heap->item_size >= 2 * sizeof *a ? a[1] < b[1] : a[0] < b[0];
}

void heap_push(struct ring *heap, const void *item)
{
    size_t slot = heap->count;
    ring_push(heap);
    for (; slot > 0 && is_before(heap, item, ring_at(heap, (slot - 1) / 2)); slot = (slot - 1) / 2)
        memcpy(ring_at(heap, slot), ring_at(heap, (slot - 1) / 2), heap->item_size);
    memcpy(ring_at(heap, slot), item, heap->item_size);
}

void heap_pop(struct ring *heap)
{
    if (heap->count == 1) {
        ring_pop(heap);
        return;
    }
    const void *moved = ring_at(heap, --heap->count);
    size_t slot = 0;
    for (size_t child; (child = 2 * slot + 1) < heap->count; slot = child) {
        if (child + 1 < heap->count && is_before(heap, ring_at(heap, child + 1), ring_at(heap, child)))
            child++;
        if (!is_before(heap, ring_at(heap, child), moved))
            break;
        memcpy(ring_at(heap, slot), ring_at(heap, child), heap->item_size);
    }
    memcpy(ring_at(heap, slot), moved, heap->item_size);
}

void heap_remove(struct ring *heap, size_t index)
{
    struct ring old = *heap;
    *heap = (struct ring){.item_size = old.item_size};
    for (size_t i = 0; i < old.count; i++)
        if (i != index)
            heap_push(heap, ring_at(&old, i));
    ring_free(&old);
}
