#include "auth/auth_cache.h"

#include <openssl/hmac.h>

#include "core/base/logger.h"

#define CACHE_SIZE_MAX (32 * MIB)

struct cached_answer {
    struct hash_link by_key;
    struct list in_order;
    struct auth_cache_key key;
    uint64_t expires_at;
    enum verdict verdict;
    struct user_identity identity;
};

static size_t size_of(const struct cached_answer *answer)
{
    return sizeof *answer + answer->identity.name.size + answer->identity.tags.size + answer->identity.context.size;
}

static void drop(struct auth_cache *cache, struct cached_answer *answer)
{
    cache->size -= size_of(answer);
    hash_remove(&cache->answers, &answer->by_key);
    list_remove(&answer->in_order);
    user_identity_free(&answer->identity);
    free(answer);
}

/* A context may hold a password, which should not stay in memory for longer than it is of use. */
static void expire(struct timer *timer)
{
    struct auth_cache *cache = CONTAINER_OF(timer, struct auth_cache, expiry);
    struct cached_answer *oldest;
    while ((oldest = LIST_FIRST(&cache->order, struct cached_answer, in_order)) &&
           oldest->expires_at <= cache->loop->now)
        drop(cache, oldest);
    if (oldest)
        timer_set(cache->loop, timer, oldest->expires_at - cache->loop->now);
}

void auth_cache_init(struct auth_cache *cache, struct loop *loop, uint64_t ttl, bool keeps_refusals)
{
    *cache = (struct auth_cache){.loop = loop, .ttl = ttl, .keeps_refusals = keeps_refusals, .expiry.fire = expire};
    list_init(&cache->order);
    random_fill(cache->secret, sizeof cache->secret);
}

void auth_cache_clear(struct auth_cache *cache)
{
    LIST_EACH (answer, &cache->order, struct cached_answer, in_order)
        drop(cache, answer);
    hash_free(&cache->answers);
    timer_cancel(cache->loop, &cache->expiry);
    /* An answer that is still on its way has a key from the old secret, and so will never be found. */
    random_fill(cache->secret, sizeof cache->secret);
}

struct auth_cache_key auth_cache_key_of(const struct auth_cache *cache, struct bytes question)
{
    struct auth_cache_key key;
    if (!HMAC(EVP_sha256(), cache->secret, sizeof cache->secret, question.data, question.size, key.data, NULL))
        logger_fatal("OpenSSL cannot compute an HMAC");
    return key;
}

static struct cached_answer *find(const struct auth_cache *cache, const struct auth_cache_key *key)
{
    return HASH_FIND(&cache->answers, ((struct bytes){key->data, sizeof key->data}), struct cached_answer, by_key);
}

enum verdict auth_cache_find(struct auth_cache *cache, struct auth_cache_key key, const struct user_identity **identity)
{
    const struct cached_answer *answer = find(cache, &key);
    if (!answer || answer->expires_at <= cache->loop->now)
        return VERDICT_UNKNOWN;
    cache->hits++;
    *identity = &answer->identity;
    return answer->verdict;
}

void auth_cache_put(struct auth_cache *cache, struct auth_cache_key key, enum verdict verdict,
                    const struct user_identity *identity)
{
    struct cached_answer *answer = find(cache, &key);
    if (answer && verdict != VERDICT_FAILED)
        drop(cache, answer);
    if (verdict != VERDICT_ALLOWED && !(verdict == VERDICT_DENIED && cache->keeps_refusals))
        return;
    answer = xmalloc(sizeof *answer);
    *answer = (struct cached_answer){.key = key,
                                     .expires_at = cache->loop->now + cache->ttl,
                                     .verdict = verdict,
                                     .identity = user_identity_copy(identity)};
    if (identity->expires_at)
        answer->expires_at = MIN(answer->expires_at, identity->expires_at);
    hash_add(&cache->answers, &answer->by_key, (struct bytes){answer->key.data, sizeof answer->key.data});
    list_add(&cache->order, &answer->in_order);
    cache->size += size_of(answer);
    while (cache->size > CACHE_SIZE_MAX)
        drop(cache, LIST_FIRST(&cache->order, struct cached_answer, in_order));
    if (!timer_is_set(&cache->expiry))
        timer_set(cache->loop, &cache->expiry, cache->ttl);
}
