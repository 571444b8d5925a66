/* object_cache.h: the parts of objects that a node has fetched and verified, shared by all its readers.
 * What has been prefetched and not yet read is evicted last, and prefetching never displaces it. Parts that nobody
 * asks for expire, so an idle cache holds nothing.
 * Ownership: a part lasts until the next call. Hold its block to keep its entries longer. */
#pragma once

#include "core/base/hash.h"
#include "store/log/log_reader.h"
#include "streams/tiering/missing_object.h"
#include "streams/tiering/object_format.h"

enum { CACHE_EXPIRY = 10000 /* Milliseconds. */ };

/* Names the head of a manifest's item or, with `block`, a later block of that object. */
struct part_address {
    struct object_name name;
    const struct replica *replica; /* Whose manifest has the item. */
    const struct manifest_item *item;
    const struct indexed_block *block;
};

struct cached_part {
    struct ring items;    /* Of a page. */
    struct ring blocks;   /* Of the head of an object. */
    struct bytes entries; /* Of a block, or the first block of a head. */
    struct block *block;
};

/* Who asks, and why the answer is not LOG_READ_FOUND. */
struct cache_access {
    struct task *wake; /* Is linked into a list until it runs. NULL for a prefetch, which may be declined. */
    /* With LOG_READ_DAMAGED, names the object. With LOG_READ_WAIT, has a code only while the store is failing. */
    struct error err;
};

struct object_cache {
    struct object_store *store;
    size_t budget, size;
    size_t unread_size; /* Of the parts that are loading, or that only a prefetch has asked for. */
    size_t loading_size;
    struct hash_table slots;
    struct list unread, read; /* What may be evicted, least recently used first. */
    struct list waiting_for_room;
    struct timer expiry;
    struct error damage; /* The latest that was found. */
    uint64_t damage_count, damage_found_at;
};

void object_cache_init(struct object_cache *cache, struct object_store *store, size_t budget);
/* Nothing may be waiting. */
void object_cache_close(struct object_cache *cache);
/* Never gives LOG_READ_END. */
enum log_read object_cache_get(struct object_cache *cache, const struct part_address *address,
                               struct cache_access *access, const struct cached_part **part);
