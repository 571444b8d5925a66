/* A chain runs from newer keys to older ones, and ends at the first number that does not belong to an older key. So a
 * removed key need not be unlinked. A stale number that has wrapped around only leads into another chain. */
#include "core/base/key_set.h"

enum { SLOTS_MIN = 16, SLOTS_RETAINED = 4096 };

/* Anyone can compute a digest, so the salt keeps a client from filling one bucket. */
static size_t slot_of(const struct key_set *set, const struct digest *digest)
{
    return (load_u64(digest->data) * set->salt) >> (64 - __builtin_ctz(set->keys.capacity));
}

/* After the buckets comes a small Bloom filter for each, in which every key of its chain has set two bits. The filters
 * fit into the processor's cache where the keys do not, and most searches for a new key need nothing else. */
static uint16_t *filter_at(const struct key_set *set, size_t slot)
{
    return (uint16_t *)(set->buckets + set->keys.capacity) + slot;
}

static unsigned filter_bits(const struct digest *digest)
{
    uint8_t last = digest->data[sizeof digest->data - 1];
    return 1U << (last % 16) | 1U << (last / 16);
}

static void link_key(struct key_set *set, uint32_t index)
{
    struct stamped_key *key = ring_at(&set->keys, index);
    size_t slot = slot_of(set, &key->digest);
    uint16_t *filter = filter_at(set, slot);
    key->older = set->buckets[slot];
    set->buckets[slot] = set->first + index;
    bool has_older = key->older - set->first < index;
    *filter = (uint16_t)(*filter * has_older | filter_bits(&key->digest));
}

void key_set_prefetch(const struct key_set *set, const struct digest *digest)
{
    if (!set->buckets)
        return;
    size_t slot = slot_of(set, digest);
    __builtin_prefetch(&set->buckets[slot]);
    __builtin_prefetch(filter_at(set, slot));
}

static void resize(struct key_set *set, uint32_t slots)
{
    set->keys.item_size = sizeof(struct stamped_key);
    ring_resize(&set->keys, slots);
    free(set->buckets);
    set->buckets = xcalloc(slots, sizeof *set->buckets + sizeof(uint16_t));
    set->first = 1;
    set->salt = hash_bytes(BYTES("salt")) | 1;
    for (uint32_t i = 0; i < set->keys.count; i++) {
        if (i + KEY_SET_LOOKAHEAD < set->keys.count)
            key_set_prefetch(set, &key_set_at(set, i + KEY_SET_LOOKAHEAD)->digest);
        link_key(set, i);
    }
}

void key_set_add(struct key_set *set, struct digest digest, uint64_t stamp)
{
    if (set->keys.count == set->keys.capacity)
        resize(set, MAX(SLOTS_MIN, 2 * set->keys.capacity));
    struct stamped_key *key = ring_push(&set->keys);
    key->digest = digest;
    put_u64(key->stamp, stamp);
    link_key(set, set->keys.count - 1);
}

bool key_set_has(const struct key_set *set, struct digest digest, uint64_t since)
{
    uint32_t end = set->keys.count;
    if (end == 0)
        return false;
    size_t slot = slot_of(set, &digest);
    if (filter_bits(&digest) & ~(unsigned)*filter_at(set, slot))
        return false;
    for (uint32_t index = set->buckets[slot] - set->first; index < end;) {
        const struct stamped_key *key = key_set_at(set, index);
        if (memcmp(&key->digest, &digest, sizeof digest) == 0)
            return load_u64(key->stamp) >= since;
        end = index;
        index = key->older - set->first;
    }
    return false;
}

uint32_t key_set_count_before(const struct key_set *set, uint64_t stamp)
{
    uint32_t low = 0, high = set->keys.count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (key_set_stamp(set, middle) < stamp)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void key_set_drop(struct key_set *set, uint32_t count)
{
    struct ring *keys = &set->keys;
    if (count == 0)
        return;
    keys->head = (keys->head + count) & (keys->capacity - 1);
    keys->count -= count;
    set->first += count;
    uint32_t slots = keys->capacity;
    while (slots > SLOTS_RETAINED && keys->count < slots / 4)
        slots /= 2;
    if (slots < keys->capacity)
        resize(set, slots);
}

void key_set_free(struct key_set *set)
{
    ring_free(&set->keys);
    free(set->buckets);
    *set = (struct key_set){0};
}
