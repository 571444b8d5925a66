/* id_table.h: items added in ascending order of id and removed in any order, such as unacknowledged deliveries. Memory
 * follows the number present, however long the oldest stays. Each item begins with a struct id_table_item. Pointers to
 * items last until the next change. */
#pragma once

#include "core/base/ring.h"

struct id_table_item {
    uint64_t key; /* Twice the id, plus one once the item has been removed. */
};

struct id_table {
    struct ring items;
    uint32_t count;
};

#define ID_TABLE_OF(type) ((struct id_table){.items = RING_OF(type)})

/* The item with the lowest id that is at least `id`, or NULL. */
void *id_table_from(const struct id_table *table, uint64_t id);
void id_table_compact(struct id_table *table);
/* Gives back the memory of a large table that is nearly empty, which otherwise stays until the last item has gone. */
void id_table_shrink(struct id_table *table);
void id_table_free(struct id_table *table);

static inline uint64_t id_table_id(const void *item)
{
    return ((const struct id_table_item *)item)->key >> 1;
}

static inline void *id_table_first(const struct id_table *table)
{
    return ring_first(&table->items);
}

static inline void *id_table_find(const struct id_table *table, uint64_t id)
{
    void *item = id_table_first(table);
    if (item && id_table_id(item) < id)
        item = id_table_from(table, id);
    return item && id_table_id(item) == id ? item : NULL;
}

/* The caller fills all of the item but its struct id_table_item. */
static inline void *id_table_add(struct id_table *table, uint64_t id)
{
    struct id_table_item *item = ring_push(&table->items);
    item->key = id << 1;
    table->count++;
    return item;
}

static inline void id_table_remove(struct id_table *table, void *item)
{
    ((struct id_table_item *)item)->key |= 1;
    table->count--;
    for (struct id_table_item *first; (first = ring_first(&table->items)) && (first->key & 1);)
        ring_pop(&table->items);
    if (table->items.count > 2 * table->count + 16)
        id_table_compact(table);
}
