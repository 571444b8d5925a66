/* id_table.h: items that join in ascending order of id and leave in any order, such as unacknowledged deliveries.
 * Memory follows the number present, however long the oldest stays. Each item begins with a struct roster_item.
 * Pointers to items last until the next change. */
#pragma once

#include "core/base/ring.h"

struct roster_item {
    uint64_t key; /* Twice the id, plus one once the item has left. */
};

struct roster {
    struct ring items;
    uint32_t count;
};

#define ROSTER_OF(type) ((struct roster){.items = RING_OF(type)})

/* The item with the lowest id that is at least `id`, or NULL. */
void *roster_from(const struct roster *roster, uint64_t id);
void roster_compact(struct roster *roster);
void roster_free(struct roster *roster);

static inline uint64_t roster_id(const void *item)
{
    return ((const struct roster_item *)item)->key >> 1;
}

static inline void *roster_first(const struct roster *roster)
{
    return ring_first(&roster->items);
}

static inline void *roster_find(const struct roster *roster, uint64_t id)
{
    void *item = roster_first(roster);
    if (item && roster_id(item) < id)
        item = roster_from(roster, id);
    return item && roster_id(item) == id ? item : NULL;
}

/* The caller fills all of the item but its struct roster_item. */
static inline void *roster_add(struct roster *roster, uint64_t id)
{
    struct roster_item *item = ring_push(&roster->items);
    item->key = id << 1;
    roster->count++;
    return item;
}

static inline void roster_remove(struct roster *roster, void *item)
{
    ((struct roster_item *)item)->key |= 1;
    roster->count--;
    for (struct roster_item *first; (first = ring_first(&roster->items)) && (first->key & 1);)
        ring_pop(&roster->items);
    if (roster->items.count > 2 * roster->count + 16)
        roster_compact(roster);
}
