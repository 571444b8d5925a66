#include "core/base/id_table.h"

void *id_table_from(const struct id_table *table, uint64_t id)
{
    if (id > UINT64_MAX >> 1)
        return NULL;
    for (size_t i = ring_search(&table->items, 0, id << 1); i < table->items.count; i++) {
        struct id_table_item *item = ring_at(&table->items, i);
        if (!(item->key & 1))
            return item;
    }
    return NULL;
}

void id_table_compact(struct id_table *table)
{
    uint32_t retained = 0;
    for (size_t i = 0; i < table->items.count; i++) {
        const struct id_table_item *item = ring_at(&table->items, i);
        if (!(item->key & 1))
            memmove(ring_at(&table->items, retained++), item, table->items.item_size);
    }
    table->items.count = retained;
}

void id_table_shrink(struct id_table *table)
{
    enum { LARGE = 256 * 1024, FACTOR = 32 };
    struct ring *items = &table->items;
    if (items->capacity >= LARGE && items->count <= items->capacity / FACTOR)
        ring_resize(items, items->capacity / FACTOR);
}

void id_table_free(struct id_table *table)
{
    ring_free(&table->items);
    table->count = 0;
}
