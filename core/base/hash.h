/* hash.h: a hash table whose links live inside the items. A zeroed table is empty and ready.
 * Clients choose many of the keys, so the hash is SipHash-1-3 under a key drawn at start-up.
 * Ownership: the table borrows each item and its key. */
#pragma once

#include "core/base/bytes.h"

struct hash_link {
    struct hash_link *next;
    struct bytes key;
    uint64_t hash;
};

/* A 128-bit hash that replaces a key where storing the key would cost too much. */
struct digest {
    uint8_t data[16];
};

struct hash_table {
    struct hash_link **buckets;
    uint32_t bucket_count, count;
};

#define HASH_FIND(table, key, type, member) ((type *)hash_item_at(hash_find(table, key), offsetof(type, member)))

/* Declares `item`, in no fixed order. The body may remove or free `item`, but may not change the table otherwise. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a name and a type. */
#define HASH_EACH(item, table, type, member)                                                                           \
    for (type *item = hash_item_at(hash_next(table, NULL), offsetof(type, member)), *item##_next;                      \
         item && (item##_next = hash_item_at(hash_next(table, &item->member), offsetof(type, member)), true);          \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

uint64_t hash_bytes(struct bytes bytes);
/* This hash is the same in every run and on every machine, so it must not be used for tables. */
uint64_t hash_stable(struct bytes bytes);
/* Stable like hash_stable(), and too long for chance collisions. It does not resist deliberate ones. */
struct digest hash_digest(struct bytes bytes);
struct hash_link *hash_find(const struct hash_table *table, struct bytes key);
/* For a key that is looked up in several tables. `hash` is its hash_bytes(). */
struct hash_link *hash_find_hashed(const struct hash_table *table, struct bytes key, uint64_t hash);
/* `key` must not be in the table. */
void hash_add(struct hash_table *table, struct hash_link *link, struct bytes key);
void hash_remove(struct hash_table *table, struct hash_link *link);
/* The link after `link`, or the first for NULL. */
struct hash_link *hash_next(const struct hash_table *table, const struct hash_link *link);
/* Scans a table that may change between calls. Returns one bucket's chain, which may be empty, and advances the cursor,
 * which is zero at the start and again at the end. A link that is present throughout is returned once. */
struct hash_link *hash_scan(const struct hash_table *table, uint32_t *cursor);
/* Frees the buckets, not the items. */
void hash_free(struct hash_table *table);

static inline struct bytes digest_bytes(const struct digest *digest)
{
    return (struct bytes){digest->data, sizeof digest->data};
}

/* For a table keyed by numbers. The number must stay where it is. */
static inline struct bytes hash_key_u64(const uint64_t *number)
{
    return (struct bytes){(const uint8_t *)number, sizeof *number};
}

/* For a table keyed by addresses. `pointer` points to the address, which must stay where it is. */
#define HASH_KEY_POINTER(pointer) ((struct bytes){(const uint8_t *)(pointer), sizeof(void *)})

static inline void *hash_item_at(struct hash_link *link, size_t offset)
{
    return link ? (char *)link - offset : NULL;
}
