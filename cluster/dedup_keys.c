#include "cluster/dedup_keys.h"

#include "core/base/logger.h"

enum {
    EXPIRY_INTERVAL = 1000,
    NODE_EVICTION = 1024, /* Keys evicted at once at the node's limit, to amortise finding the largest set. */
};

struct dedup_keys {
    struct key_set set; /* Stamped with milliseconds since 1970. */
    struct dedup_keys_pool *pool;
    struct list in_pool;
    const char *label;
    uint64_t window;
    struct timer expire;
};

static uint64_t window_start(const struct dedup_keys *dedup, uint64_t window)
{
    uint64_t now = dedup->pool->loop->wall;
    return now - MIN(now, window);
}

static void drop(struct dedup_keys *dedup, uint32_t count)
{
    dedup->pool->count -= count;
    key_set_drop(&dedup->set, count);
}

/* After the clock has stepped back, keys in the future count as seen now. Otherwise later keys would inherit their
 * time. */
static void clamp_to_now(struct dedup_keys *dedup)
{
    uint64_t now = dedup->pool->loop->wall;
    for (uint32_t i = dedup->set.keys.count; i > 0 && key_set_stamp(&dedup->set, i - 1) > now; i--)
        put_u64(RING_AT(&dedup->set.keys, struct stamped_key, i - 1).stamp, now);
}

/* Returns whether any key had expired. */
static bool drop_expired(struct dedup_keys *dedup)
{
    uint64_t start = window_start(dedup, dedup->window);
    if (dedup->set.keys.count == 0 || key_set_stamp(&dedup->set, 0) >= start)
        return false;
    drop(dedup, key_set_count_before(&dedup->set, start));
    return true;
}

static void expire(struct timer *timer)
{
    struct dedup_keys *dedup = CONTAINER_OF(timer, struct dedup_keys, expire);
    clamp_to_now(dedup);
    drop_expired(dedup);
    if (dedup->set.keys.count)
        timer_set(dedup->pool->loop, timer, EXPIRY_INTERVAL);
    else
        key_set_free(&dedup->set);
}

struct dedup_keys *dedup_keys_create(struct dedup_keys_pool *pool, const char *label)
{
    struct dedup_keys *dedup = xmalloc(sizeof *dedup);
    *dedup = (struct dedup_keys){.pool = pool, .label = label, .expire.fire = expire};
    list_add(&pool->members, &dedup->in_pool);
    return dedup;
}

void dedup_keys_destroy(struct dedup_keys *dedup)
{
    if (!dedup)
        return;
    dedup->pool->count -= dedup->set.keys.count;
    key_set_free(&dedup->set);
    timer_cancel(dedup->pool->loop, &dedup->expire);
    list_remove(&dedup->in_pool);
    free(dedup);
}

void dedup_keys_set_window(struct dedup_keys *dedup, uint64_t window)
{
    if (dedup)
        dedup->window = window;
}

bool dedup_keys_has(const struct dedup_keys *dedup, struct digest key, uint64_t window)
{
    return dedup && key_set_has(&dedup->set, key, window_start(dedup, window));
}

static void make_room(struct dedup_keys *dedup, uint32_t count, const char *holder, int bound)
{
    if (drop_expired(dedup))
        return;
    count = MIN(count, dedup->set.keys.count);
    drop(dedup, count);
    dedup->pool->evicted += count;
    logger_limited(
        LOGGER_WARNING,
        "%s forgets deduplication keys before their window ends, so duplicates may pass: %s keeps at most %d",
        dedup->label, holder, bound);
}

static struct dedup_keys *largest_beside(struct dedup_keys *dedup)
{
    struct dedup_keys *largest = dedup;
    LIST_EACH (other, &dedup->pool->members, struct dedup_keys, in_pool)
        if (other->set.keys.count > largest->set.keys.count)
            largest = other;
    return largest;
}

void dedup_keys_add(struct dedup_keys *dedup, struct digest key, uint64_t time)
{
    uint32_t count = dedup->set.keys.count;
    clamp_to_now(dedup);
    time = MIN(time, dedup->pool->loop->wall);
    if (count)
        time = MAX(time, key_set_stamp(&dedup->set, count - 1));
    if (count == DEDUP_KEYS_MAX)
        make_room(dedup, 1, "a queue", DEDUP_KEYS_MAX);
    else if (dedup->pool->count == DEDUP_NODE_KEYS_MAX)
        make_room(largest_beside(dedup), NODE_EVICTION, "a node", DEDUP_NODE_KEYS_MAX);
    key_set_add(&dedup->set, key, time);
    dedup->pool->count++;
    if (!timer_is_set(&dedup->expire))
        timer_set(dedup->pool->loop, &dedup->expire, EXPIRY_INTERVAL);
}

static bool add_all(struct dedup_keys *dedup, struct bytes digests, uint64_t time)
{
    const struct digest *keys = (const void *)digests.data;
    size_t count = digests.size / sizeof *keys;
    for (size_t i = 0; i < count; i++) {
        if (i + KEY_SET_LOOKAHEAD < count)
            key_set_prefetch(&dedup->set, &keys[i + KEY_SET_LOOKAHEAD]);
        dedup_keys_add(dedup, keys[i], time);
    }
    return digests.size % sizeof *keys == 0;
}

void dedup_keys_encode_trailer(struct buffer *out, uint64_t window, struct bytes digests)
{
    buffer_add_u64(out, 0);
    buffer_add_varint(out, window);
    buffer_add_long(out, digests);
}

bool dedup_keys_merge_trailer(struct dedup_keys *dedup, struct scanner *in, uint64_t time)
{
    scan_u64(in);
    dedup->window = scan_varint(in);
    return add_all(dedup, scan_long(in), time) && !in->failed;
}

void dedup_keys_save(const struct dedup_keys *dedup, struct buffer *out)
{
    const struct key_set *set = &dedup->set;
    buffer_add_varint(out, dedup->window);
    buffer_reserve(out, set->keys.count * sizeof(struct digest));
    uint64_t time = 0;
    for (uint32_t i = 0; i < set->keys.count;) {
        buffer_add_varint(out, key_set_stamp(set, i) - time);
        time = key_set_stamp(set, i);
        size_t run = buffer_begin_long(out);
        for (; i < set->keys.count && key_set_stamp(set, i) == time; i++)
            buffer_add(out, digest_bytes(&key_set_at(set, i)->digest));
        buffer_end_long(out, run);
    }
}

bool dedup_keys_restore(struct dedup_keys *dedup, struct bytes saved)
{
    struct scanner in = scanner_of(saved);
    dedup->window = scan_varint(&in);
    for (uint64_t time = 0; in.rest.size;) {
        time += scan_varint(&in);
        if (!add_all(dedup, scan_long(&in), time))
            return false;
    }
    return !in.failed;
}
