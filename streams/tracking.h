/* tracking.h: numbers that a stream keeps under clients' names, such as their offsets. At TRACKED_MAX the least
 * recently changed name is evicted, which depends only on the order of the changes. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/hash.h"
#include "core/base/list.h"

enum { TRACKED_MAX = 32768 };

struct tracked {
    struct hash_link by_name; /* Its key is the name. */
    struct list in_order;
    uint64_t value;
    uint8_t name[];
};

struct tracking {
    struct hash_table names;
    struct list order;
};

void tracking_init(struct tracking *tracking);
/* Leaves the table empty and ready. */
void tracking_clear(struct tracking *tracking);
struct tracked *tracking_find(const struct tracking *tracking, struct bytes name);
/* The entry that tracking_put() of this name would evict, or NULL. */
const struct tracked *tracking_victim(const struct tracking *tracking, struct bytes name);
/* The name has at most 255 bytes. */
void tracking_put(struct tracking *tracking, struct bytes name, uint64_t value);
void tracking_remove(struct tracking *tracking, struct bytes name);
void tracking_save(const struct tracking *tracking, struct buffer *out);
bool tracking_restore(struct tracking *tracking, struct bytes saved);
