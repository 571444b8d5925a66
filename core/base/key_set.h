/* key_set.h: a first-in, first-out set of key digests, each with a timestamp. A slot costs 34 bytes, and the number of
 * slots is a power of two. A zeroed set is empty and ready. */
#pragma once

#include "core/base/hash.h"
#include "core/base/ring.h"

struct stamped_key {
    struct digest digest;
    uint8_t stamp[sizeof(uint64_t)];
    uint32_t older; /* The number of the previous key in the same bucket. */
};

struct key_set {
    struct ring keys;  /* Holds struct stamped_key, oldest first. */
    uint32_t *buckets; /* For each slot, the number of the newest key in its chain. */
    uint32_t first;    /* The number of the oldest key. Numbers wrap around. */
    uint64_t salt;
};

/* Stamps must not decrease. A digest may be added again. */
void key_set_add(struct key_set *set, struct digest digest, uint64_t stamp);
/* Prefetches the memory that adding the digest needs. In a batch, call it KEY_SET_LOOKAHEAD keys ahead. */
void key_set_prefetch(const struct key_set *set, const struct digest *digest);
enum { KEY_SET_LOOKAHEAD = 16 };
/* Whether the digest is there with a stamp of at least `since`. */
bool key_set_has(const struct key_set *set, struct digest digest, uint64_t since);
/* How many keys have a lower stamp. */
uint32_t key_set_count_before(const struct key_set *set, uint64_t stamp);
/* Removes the oldest keys. It touches none of them, unless the set shrinks. */
void key_set_drop(struct key_set *set, uint32_t count);
void key_set_free(struct key_set *set);

static inline const struct stamped_key *key_set_at(const struct key_set *set, size_t index)
{
    return ring_at(&set->keys, index);
}

static inline uint64_t key_set_stamp(const struct key_set *set, size_t index)
{
    return load_u64(key_set_at(set, index)->stamp);
}
