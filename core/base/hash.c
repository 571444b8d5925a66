#include "core/base/hash.h"

static uint64_t secret[2];

__attribute__((constructor)) static void draw_secret(void)
{
    random_fill(secret, sizeof secret);
}

static inline uint64_t rotate(uint64_t value, unsigned bits)
{
    return value << bits | value >> (64 - bits);
}

static inline void sip_round(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void sip_absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

static inline uint64_t sip_hash(const uint64_t key[2], struct bytes bytes)
{
    uint64_t v[4] = {key[0] ^ 0x736F6D6570736575, key[1] ^ 0x646F72616E646F6D, key[0] ^ 0x6C7967656E657261,
                     key[1] ^ 0x7465646279746573};
    uint64_t last = (uint64_t)bytes.size << 56;
    for (; bytes.size >= 8; bytes = bytes_skip(bytes, 8))
        sip_absorb(v, __builtin_bswap64(load_u64(bytes.data)));
    for (size_t i = 0; i < bytes.size; i++)
        last |= (uint64_t)bytes.data[i] << (8 * i);
    sip_absorb(v, last);
    v[2] ^= 0xFF;
    for (int i = 0; i < 3; i++)
        sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

uint64_t hash_bytes(struct bytes bytes)
{
    return sip_hash(secret, bytes);
}

uint64_t hash_stable(struct bytes bytes)
{
    return sip_hash((const uint64_t[2]){0}, bytes);
}

struct digest hash_digest(struct bytes bytes)
{
    struct digest digest;
    put_u64(put_u64(digest.data, hash_stable(bytes)), sip_hash((const uint64_t[2]){1, 2}, bytes));
    return digest;
}

static struct hash_link **bucket_of(const struct hash_table *table, uint64_t hash)
{
    return &table->buckets[hash & (table->bucket_count - 1)];
}

/* After the buckets comes a small Bloom filter for each, in which every link of its chain sets a bit. Links are
 * scattered over the heap, so this saves the cache misses of most searches for an absent key. */
static uint16_t *filter_of(const struct hash_table *table, uint64_t hash)
{
    return (uint16_t *)(table->buckets + table->bucket_count) + (hash & (table->bucket_count - 1));
}

static uint16_t filter_bit(uint64_t hash)
{
    return (uint16_t)(1U << (hash >> 60));
}

struct hash_link *hash_find(const struct hash_table *table, struct bytes key)
{
    return table->count ? hash_find_hashed(table, key, hash_bytes(key)) : NULL;
}

struct hash_link *hash_find_hashed(const struct hash_table *table, struct bytes key, uint64_t hash)
{
    if (table->count == 0 || !(*filter_of(table, hash) & filter_bit(hash)))
        return NULL;
    struct hash_link *link = *bucket_of(table, hash);
    while (link && (link->hash != hash || !bytes_equal(link->key, key)))
        link = link->next;
    return link;
}

static void push(struct hash_table *table, struct hash_link *link)
{
    struct hash_link **bucket = bucket_of(table, link->hash);
    link->next = *bucket;
    *bucket = link;
    *filter_of(table, link->hash) |= filter_bit(link->hash);
}

static void grow(struct hash_table *table)
{
    struct hash_table old = *table;
    table->bucket_count = old.bucket_count ? 2 * old.bucket_count : 2;
    table->buckets = xcalloc(table->bucket_count, sizeof *table->buckets + sizeof(uint16_t));
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (struct hash_link *link = old.buckets[i], *next; link; link = next) {
            next = link->next;
            push(table, link);
        }
    }
    free(old.buckets);
}

void hash_add(struct hash_table *table, struct hash_link *link, struct bytes key)
{
    if (table->count == table->bucket_count)
        grow(table);
    *link = (struct hash_link){.key = key, .hash = hash_bytes(key)};
    push(table, link);
    table->count++;
}

void hash_remove(struct hash_table *table, struct hash_link *link)
{
    struct hash_link **from = bucket_of(table, link->hash);
    while (*from != link)
        from = &(*from)->next;
    *from = link->next;
    uint16_t *filter = filter_of(table, link->hash);
    *filter = 0;
    for (const struct hash_link *other = *bucket_of(table, link->hash); other; other = other->next)
        *filter |= filter_bit(other->hash);
    if (--table->count == 0)
        hash_free(table);
}

struct hash_link *hash_next(const struct hash_table *table, const struct hash_link *link)
{
    if (link && link->next)
        return link->next;
    for (size_t i = link ? (link->hash & (table->bucket_count - 1)) + 1 : 0; i < table->bucket_count; i++)
        if (table->buckets[i])
            return table->buckets[i];
    return NULL;
}

struct hash_link *hash_scan(const struct hash_table *table, uint32_t *cursor)
{
    if (table->bucket_count == 0) {
        *cursor = 0;
        return NULL;
    }
    uint32_t index = *cursor & (table->bucket_count - 1), bit = table->bucket_count >> 1;
    /* Counts from the high bit down. When the table doubles, both halves of a bucket stay on one side of the cursor. */
    for (*cursor = index; *cursor & bit; bit >>= 1)
        *cursor ^= bit;
    *cursor |= bit;
    return table->buckets[index];
}

void hash_free(struct hash_table *table)
{
    free(table->buckets);
    *table = (struct hash_table){0};
}
