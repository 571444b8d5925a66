#include "base/heap.h"

#include <string.h>

static uint64_t rank_of(const void *item)
{
    return *(const uint64_t *)item;
}

void heap_push(struct ring *heap, const void *item)
{
    size_t place = heap->count;
    ring_push(heap);
    for (; place > 0 && rank_of(ring_at(heap, (place - 1) / 2)) > rank_of(item); place = (place - 1) / 2)
        memcpy(ring_at(heap, place), ring_at(heap, (place - 1) / 2), heap->item_size);
    memcpy(ring_at(heap, place), item, heap->item_size);
}

void heap_pop(struct ring *heap)
{
    if (heap->count == 1) {
        ring_pop(heap);
        return;
    }
    const void *moved = ring_at(heap, --heap->count);
    size_t place = 0;
    for (size_t child; (child = 2 * place + 1) < heap->count; place = child) {
        if (child + 1 < heap->count && rank_of(ring_at(heap, child + 1)) < rank_of(ring_at(heap, child)))
            child++;
        if (rank_of(ring_at(heap, child)) >= rank_of(moved))
            break;
        memcpy(ring_at(heap, place), ring_at(heap, child), heap->item_size);
    }
    memcpy(ring_at(heap, place), moved, heap->item_size);
}
