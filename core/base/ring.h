/* ring.h: a growable double-ended queue of fixed-size items. It holds little or no memory while empty. Any change may
 * move the items, so pointers to them last only until the next one. */
#pragma once

#include "core/base/common.h"

struct ring {
    uint8_t *items;
    uint32_t item_size, capacity; /* The capacity is zero or a power of two. */
    uint32_t head, count;
};

#define RING_OF(type) ((struct ring){.item_size = sizeof(type)})

void ring_free(struct ring *ring);
void ring_resize(struct ring *ring, uint32_t capacity);
void ring_grow(struct ring *ring);
/* Opens a gap at `index` and returns it. Like ring_remove(), it moves the shorter side. */
void *ring_insert(struct ring *ring, size_t index);
void ring_remove(struct ring *ring, size_t index, size_t count);
/* For items in ascending order of the uint64_t at `key_offset`: the index of the first whose key is at least `key`. */
size_t ring_search(const struct ring *ring, size_t key_offset, uint64_t key);
/* Sorts a ring from whose front nothing has been removed. With `unique`, only one of several equal items stays. */
void ring_sort(struct ring *ring, int (*compare)(const void *, const void *), bool unique);

static inline void *ring_at(const struct ring *ring, size_t index)
{
    return ring->items + ((ring->head + index) & (ring->capacity - 1)) * ring->item_size;
}

static inline void *ring_first(const struct ring *ring)
{
    return ring->count ? ring_at(ring, 0) : NULL;
}

static inline void *ring_last(const struct ring *ring)
{
    return ring->count ? ring_at(ring, ring->count - 1) : NULL;
}

/* Adds an item at the end for the caller to fill. */
static inline void *ring_push(struct ring *ring)
{
    if (ring->count == ring->capacity)
        ring_grow(ring);
    return ring_at(ring, ring->count++);
}

/* Each of these is the item itself, to be read or assigned. The type must be that of RING_OF(). */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type. */
#define RING_AT(ring, type, index) (*(type *)ring_at(ring_typed(ring, sizeof(type)), index))
#define RING_PUSH(ring, type) (*(type *)ring_push(ring_typed(ring, sizeof(type))))
#define RING_INSERT(ring, type, index) (*(type *)ring_insert(ring_typed(ring, sizeof(type)), index))
/* Declares `item`, a pointer to each item in order. The body may not add or remove items. */
#define RING_EACH(item, ring, type)                                                                                    \
    for (size_t item##_index = 0; item##_index != SIZE_MAX; item##_index = SIZE_MAX)                                   \
        for (type *item = NULL; item##_index < (ring)->count && (item = &RING_AT(ring, type, item##_index));           \
             item##_index++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct ring *ring_typed(const struct ring *ring, size_t item_size)
{
    assert(ring->item_size == item_size);
    return (struct ring *)ring;
}

/* A ring that once held a burst gives its memory back when it empties. */
enum { RING_RETAINED_BYTES = 64 * 1024 };

/* Removes the first item. */
static inline void ring_pop(struct ring *ring)
{
    ring->head = (ring->head + 1) & (ring->capacity - 1);
    if (--ring->count == 0 && (size_t)ring->capacity * ring->item_size > RING_RETAINED_BYTES)
        ring_free(ring);
}
