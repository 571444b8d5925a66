/* heap.h: a ring kept as a binary heap. Each item begins with a uint64_t rank, and ring_first() has the lowest.
 * Among equals, the uint64_t that follows decides, if there is one. */
#pragma once

#include "core/base/ring.h"

void heap_push(struct ring *heap, const void *item);
/* Removes the first item. */
void heap_pop(struct ring *heap);
/* Removes any item. It takes time in proportion to the heap's size. */
void heap_remove(struct ring *heap, size_t index);
