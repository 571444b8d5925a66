/* run_cache.h: the last few runs that were read in sequence, so that readers who are close together read and check
 * each only once. For store/ only. */
#pragma once

#include "core/base/loop.h"
#include "store/segment/entry.h"

enum { RUN_CACHE_SIZE = 8 };

/* A segment's number is unique in the store. */
struct run_key {
    uint64_t segment_number, position;
    unsigned truncations; /* Of its log. */
};

struct cached_run {
    struct run_key key;  /* Zeroed in a free slot. */
    struct block *block; /* NULL while it is being read. */
    struct bytes run;
    uint64_t next_position;
    uint64_t read_at;
    struct list waiters; /* Of struct log_reader, by `in_store`. */
};

/* A zeroed cache is empty. */
struct run_cache {
    struct cached_run slots[RUN_CACHE_SIZE];
    unsigned next;
    struct timer expiry;
    struct loop *loop;
};

/* These two return NULL if there is no such run, or no room. The caller of the second must finish the run. */
struct cached_run *run_cache_find(struct run_cache *cache, struct run_key key);
struct cached_run *run_cache_begin(struct run_cache *cache, struct loop *loop, struct run_key key);
/* Holds the block that the caller has set, or frees the slot if there is none. Wakes those who wait. */
void run_cache_finish(struct run_cache *cache, struct cached_run *run);
void run_cache_free(struct run_cache *cache);
