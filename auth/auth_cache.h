/* auth_cache.h: recent answers of back ends, for the back end `cache`. An answer is found by a keyed hash of all that
 * the call was asked, so the cache holds no password. It never outlives its user's expiry, and failures are not kept.
 * Threading: loop thread only. */
#pragma once

#include "auth/backend.h"
#include "core/base/hash.h"

enum { AUTH_CACHE_KEY_SIZE = 32 };

struct auth_cache_key {
    uint8_t data[AUTH_CACHE_KEY_SIZE];
};

struct auth_cache {
    struct loop *loop;
    uint64_t ttl; /* Milliseconds. */
    bool keeps_refusals;
    uint8_t secret[AUTH_CACHE_KEY_SIZE];
    struct hash_table answers;
    struct list order; /* Oldest first. */
    size_t size;
    struct timer expiry;
    uint64_t hits;
};

void auth_cache_init(struct auth_cache *cache, struct loop *loop, uint64_t ttl, bool keeps_refusals);
/* Leaves it empty and ready. */
void auth_cache_clear(struct auth_cache *cache);
struct auth_cache_key auth_cache_key_of(const struct auth_cache *cache, struct bytes question);
/* VERDICT_UNKNOWN for a miss. Otherwise `identity` lasts until the next call. */
enum verdict auth_cache_find(struct auth_cache *cache, struct auth_cache_key key,
                             const struct user_identity **identity);
void auth_cache_put(struct auth_cache *cache, struct auth_cache_key key, enum verdict verdict,
                    const struct user_identity *identity);
