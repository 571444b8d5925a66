#include "streams/compaction/key_table.h"

#include <openssl/sha.h>

#include "core/base/hash.h"
#include "core/base/logger.h"

void key_table_open(struct key_table *table, size_t capacity)
{
    table->slot_count = 2 * capacity + 1;
    table->slots = xcalloc(table->slot_count, sizeof *table->slots);
}

void key_table_close(struct key_table *table)
{
    free(table->slots);
    *table = (struct key_table){0};
}

struct key_slot *key_table_find(struct key_table *table, struct bytes key)
{
    uint8_t sum[SHA256_DIGEST_LENGTH];
    if (!SHA256(key.data, key.size, sum))
        logger_fatal("OpenSSL cannot compute SHA-256");
    uint64_t digest[2] = {load_u64(sum), load_u64(sum + 8)};
    /* The slot comes from the keyed hash, so that a client cannot choose keys that collide. */
    for (size_t place = hash_bytes(key) % table->slot_count;; place = (place + 1) % table->slot_count) {
        struct key_slot *slot = &table->slots[place];
        if (slot->end == 0)
            memcpy(slot->digest, digest, sizeof digest);
        if (memcmp(slot->digest, digest, sizeof digest) == 0)
            return slot;
    }
}
