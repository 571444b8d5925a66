#include "core/base/id_table.h"

#include <string.h>

void *roster_from(const struct roster *roster, uint64_t id)
{
    if (id > UINT64_MAX >> 1)
        return NULL;
    for (size_t i = ring_search(&roster->items, 0, id << 1); i < roster->items.count; i++) {
        struct roster_item *item = ring_at(&roster->items, i);
        if (!(item->key & 1))
            return item;
    }
    return NULL;
}

void roster_compact(struct roster *roster)
{
    uint32_t kept = 0;
    for (size_t i = 0; i < roster->items.count; i++) {
        const struct roster_item *item = ring_at(&roster->items, i);
        if (!(item->key & 1))
            memmove(ring_at(&roster->items, kept++), item, roster->items.item_size);
    }
    roster->items.count = kept;
}

void roster_free(struct roster *roster)
{
    ring_free(&roster->items);
    roster->count = 0;
}
