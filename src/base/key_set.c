/* A chain runs from newer keys to older ones, and ends at the first number that is no older key's. So a key that leaves
 * need not be unlinked. A stale number that has come round again only leads into another chain. */
#include "base/key_set.h"

enum { PLACES_MIN = 16, PLACES_KEPT = 4096 };

/* Anyone can compute a digest, so the salt keeps a client from filling one bucket. */
static uint32_t *bucket_of(const struct key_set *set, const struct digest *digest)
{
    return &set->buckets[(load_u64(digest->data) * set->salt) >> (64 - __builtin_ctz(set->keys.capacity))];
}

static void link_key(struct key_set *set, uint32_t index)
{
    struct stamped_key *key = ring_at(&set->keys, index);
    uint32_t *bucket = bucket_of(set, &key->digest);
    key->older = *bucket;
    *bucket = set->first + index;
}

static void resize(struct key_set *set, uint32_t places)
{
    set->keys.item_size = sizeof(struct stamped_key);
    ring_resize(&set->keys, places);
    free(set->buckets);
    set->buckets = xcalloc(places, sizeof *set->buckets);
    set->first = 1;
    set->salt = hash_bytes(BYTES("salt")) | 1;
    for (uint32_t i = 0; i < set->keys.count; i++)
        link_key(set, i);
}

void key_set_add(struct key_set *set, struct digest digest, uint64_t stamp)
{
    if (set->keys.count == set->keys.capacity)
        resize(set, MAX(PLACES_MIN, 2 * set->keys.capacity));
    struct stamped_key *key = ring_push(&set->keys);
    key->digest = digest;
    put_u64(key->stamp, stamp);
    link_key(set, set->keys.count - 1);
}

bool key_set_has(const struct key_set *set, struct digest digest, uint64_t since)
{
    uint32_t end = set->keys.count;
    for (uint32_t index = end ? *bucket_of(set, &digest) - set->first : 0; index < end;) {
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
    uint32_t places = keys->capacity;
    while (places > PLACES_KEPT && keys->count < places / 4)
        places /= 2;
    if (places < keys->capacity)
        resize(set, places);
}

void key_set_free(struct key_set *set)
{
    ring_free(&set->keys);
    free(set->buckets);
    *set = (struct key_set){0};
}
