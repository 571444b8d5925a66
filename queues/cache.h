/* cache.h: the one budget for the messages that all queues of a node keep in memory. */
#pragma once

#include "core/base/job.h"

/* Lives inside a queue's backlog. */
struct cache_user {
    struct list link;
    /* Frees the messages that can be read from the log again. */
    void (*evict)(struct cache_user *user);
};

struct message_cache {
    size_t used, budget;
    struct list users; /* The users with something to evict, the longest idle first. */
    struct job trim;
};

#define CACHE_DEFAULT_BUDGET (40 * MIB)

void cache_init(struct message_cache *cache, struct loop *loop, size_t budget);
void cache_close(struct message_cache *cache);
/* Makes `user` the last to be evicted. */
void cache_touch(struct message_cache *cache, struct cache_user *user);

/* If the cache is full, this also starts eviction, so that a later call finds room. */
static inline bool cache_has_room(struct message_cache *cache)
{
    if (cache->used < cache->budget)
        return true;
    job_wake(&cache->trim);
    return false;
}
