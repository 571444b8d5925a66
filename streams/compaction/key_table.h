/* key_table.h: the latest offset of each of a fixed number of keys, in memory that does not depend on their sizes. Keys
 * are compared by 128 bits of their SHA-256. A zeroed table is closed. */
#pragma once

#include "core/base/bytes.h"

struct key_slot {
    uint64_t digest[2];
    uint64_t end; /* One more than the offset; zero in a free slot. */
};

struct key_table {
    struct key_slot *slots;
    size_t slot_count;
};

/* The caller must not fill more than `capacity` slots. */
void key_table_open(struct key_table *table, size_t capacity);
void key_table_close(struct key_table *table);
/* The key's slot. If that is free, setting its `end` fills it. */
struct key_slot *key_table_find(struct key_table *table, struct bytes key);
