#include "cluster/dedup_keys.h"

#include "core/base/logger.h"

enum {
    SWEEP_INTERVAL = 1000,
    NODE_EVICTION = 1024, /* Keys that go at once at the node's bound, to pay for finding the largest set. */
};

struct seen {
    struct key_set set; /* Stamped with milliseconds since 1970. */
    struct seen_pool *pool;
    struct list in_pool;
    const char *label;
    uint64_t window;
    struct timer sweep;
};

static uint64_t window_start(const struct seen *seen, uint64_t window)
{
    uint64_t now = seen->pool->loop->wall;
    return now - MIN(now, window);
}

static void drop(struct seen *seen, uint32_t count)
{
    seen->pool->count -= count;
    key_set_drop(&seen->set, count);
}

/* The clock has stepped back. Keys that it has left in the future count as seen now, or they would date all later ones.
 */
static void clamp_to_now(struct seen *seen)
{
    uint64_t now = seen->pool->loop->wall;
    for (uint32_t i = seen->set.keys.count; i > 0 && key_set_stamp(&seen->set, i - 1) > now; i--)
        put_u64(((struct stamped_key *)ring_at(&seen->set.keys, i - 1))->stamp, now);
}

/* Returns whether there were any. */
static bool drop_expired(struct seen *seen)
{
    uint64_t start = window_start(seen, seen->window);
    if (seen->set.keys.count == 0 || key_set_stamp(&seen->set, 0) >= start)
        return false;
    drop(seen, key_set_count_before(&seen->set, start));
    return true;
}

static void sweep(struct timer *timer)
{
    struct seen *seen = CONTAINER_OF(timer, struct seen, sweep);
    clamp_to_now(seen);
    drop_expired(seen);
    if (seen->set.keys.count)
        timer_set(seen->pool->loop, timer, SWEEP_INTERVAL);
    else
        key_set_free(&seen->set);
}

struct seen *seen_create(struct seen_pool *pool, const char *label)
{
    struct seen *seen = xmalloc(sizeof *seen);
    *seen = (struct seen){.pool = pool, .label = label, .sweep.fire = sweep};
    list_add(&pool->members, &seen->in_pool);
    return seen;
}

void seen_destroy(struct seen *seen)
{
    if (!seen)
        return;
    seen->pool->count -= seen->set.keys.count;
    key_set_free(&seen->set);
    timer_cancel(seen->pool->loop, &seen->sweep);
    list_remove(&seen->in_pool);
    free(seen);
}

void seen_set_window(struct seen *seen, uint64_t window)
{
    if (seen)
        seen->window = window;
}

bool seen_has(const struct seen *seen, struct digest key, uint64_t window)
{
    return seen && key_set_has(&seen->set, key, window_start(seen, window));
}

static void make_room(struct seen *seen, uint32_t count, const char *holder, int bound)
{
    if (drop_expired(seen))
        return;
    count = MIN(count, seen->set.keys.count);
    drop(seen, count);
    seen->pool->forgotten += count;
    logger_limited(
        LOGGER_WARNING,
        "%s forgets deduplication keys before their window ends, so duplicates may pass: %s keeps at most %d",
        seen->label, holder, bound);
}

static struct seen *largest_beside(struct seen *seen)
{
    struct seen *largest = seen;
    LIST_EACH (other, &seen->pool->members, struct seen, in_pool)
        if (other->set.keys.count > largest->set.keys.count)
            largest = other;
    return largest;
}

void seen_add(struct seen *seen, struct digest key, uint64_t time)
{
    uint32_t count = seen->set.keys.count;
    clamp_to_now(seen);
    time = MIN(time, seen->pool->loop->wall);
    if (count)
        time = MAX(time, key_set_stamp(&seen->set, count - 1));
    if (count == SEEN_KEYS_MAX)
        make_room(seen, 1, "a queue", SEEN_KEYS_MAX);
    else if (seen->pool->count == SEEN_NODE_KEYS_MAX)
        make_room(largest_beside(seen), NODE_EVICTION, "a node", SEEN_NODE_KEYS_MAX);
    key_set_add(&seen->set, key, time);
    seen->pool->count++;
    if (!timer_is_set(&seen->sweep))
        timer_set(seen->pool->loop, &seen->sweep, SWEEP_INTERVAL);
}

static bool add_all(struct seen *seen, struct bytes digests, uint64_t time)
{
    const struct digest *keys = (const void *)digests.data;
    size_t count = digests.size / sizeof *keys;
    for (size_t i = 0; i < count; i++) {
        if (i + KEY_SET_LOOKAHEAD < count)
            key_set_expect(&seen->set, &keys[i + KEY_SET_LOOKAHEAD]);
        seen_add(seen, keys[i], time);
    }
    return digests.size % sizeof *keys == 0;
}

void seen_encode_trailer(struct buffer *out, uint64_t window, struct bytes digests)
{
    buffer_add_u64(out, 0);
    buffer_add_varint(out, window);
    buffer_add_long(out, digests);
}

bool seen_merge_trailer(struct seen *seen, struct scanner *in, uint64_t time)
{
    scan_u64(in);
    seen->window = scan_varint(in);
    return add_all(seen, scan_long(in), time) && !in->failed;
}

void seen_save(const struct seen *seen, struct buffer *out)
{
    const struct key_set *set = &seen->set;
    buffer_add_varint(out, seen->window);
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

bool seen_restore(struct seen *seen, struct bytes saved)
{
    struct scanner in = scanner_of(saved);
    seen->window = scan_varint(&in);
    for (uint64_t time = 0; in.rest.size;) {
        time += scan_varint(&in);
        if (!add_all(seen, scan_long(&in), time))
            return false;
    }
    return !in.failed;
}
