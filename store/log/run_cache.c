#include "store/log/run_cache.h"

#include "store/log/log_reader.h"

/* Milliseconds. A reader may send the run from the page cache, which must still have it. */
enum { RUN_LIFETIME = 250 };

static void evict(struct cached_run *run)
{
    block_release(run->block);
    *run = (struct cached_run){0};
}

static void expire(struct timer *timer)
{
    struct run_cache *cache = CONTAINER_OF(timer, struct run_cache, expiry);
    for (struct cached_run *run = cache->slots; run < cache->slots + RUN_CACHE_SIZE; run++) {
        if (run->block && cache->loop->now - run->read_at >= RUN_LIFETIME)
            evict(run);
        if (run->block)
            timer_set(cache->loop, timer, RUN_LIFETIME);
    }
}

struct cached_run *run_cache_find(struct run_cache *cache, struct run_key key)
{
    for (struct cached_run *run = cache->slots; run < cache->slots + RUN_CACHE_SIZE; run++)
        if (run->key.position == key.position && run->key.segment_number == key.segment_number &&
            run->key.truncations == key.truncations)
            return run;
    return NULL;
}

struct cached_run *run_cache_begin(struct run_cache *cache, struct loop *loop, struct run_key key)
{
    struct cached_run *run = &cache->slots[cache->next];
    if (run->key.position && !run->block)
        return NULL;
    cache->next = (cache->next + 1) % RUN_CACHE_SIZE;
    cache->loop = loop;
    evict(run);
    run->key = key;
    list_init(&run->waiters);
    return run;
}

void run_cache_finish(struct run_cache *cache, struct cached_run *run)
{
    for (struct log_reader *reader; (reader = LIST_POP(&run->waiters, struct log_reader, in_store));)
        loop_defer(cache->loop, reader->wake);
    if (!run->block) {
        evict(run);
        return;
    }
    block_hold(run->block);
    run->read_at = cache->loop->now;
    cache->expiry.fire = expire;
    if (!timer_is_set(&cache->expiry))
        timer_set(cache->loop, &cache->expiry, RUN_LIFETIME);
}

void run_cache_free(struct run_cache *cache)
{
    for (size_t i = 0; i < RUN_CACHE_SIZE; i++)
        evict(&cache->slots[i]);
    if (cache->loop)
        timer_cancel(cache->loop, &cache->expiry);
}
