/* dedup_keys.h: the deduplication keys that one log has seen within its window, with a limit per log and one per node.
 * A message entry's trailer lists the keys of its messages, so both commit together. Only the leader consults them, so
 * the members need not agree on when a key expires.
 *
 *   in a trailer:   u64 zero, which is no producer sequence's node | varint window | u32 size | digests
 *   in a snapshot:  varint window, then runs of: varint time since the last run | u32 size | digests
 *
 * Ownership: the pool outlives its members.
 * Threading: loop thread only. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/key_set.h"
#include "core/base/loop.h"
#include "core/base/scanner.h"

enum {
    DEDUP_KEYS_MAX = 1024 * 1024,
    DEDUP_NODE_KEYS_MAX = 4 * 1024 * 1024,
    DEDUP_ENTRY_KEYS_MAX = 2048, /* A trailer has less than 64 KiB. */
};

/* What all of a node's sets share. */
struct dedup_keys_pool {
    struct loop *loop;
    struct list members;
    uint64_t count;
    uint64_t evicted; /* Keys removed by a limit before their window ended. */
};

struct dedup_keys;

/* `label` names the queue in the log, and is borrowed. */
struct dedup_keys *dedup_keys_create(struct dedup_keys_pool *pool, const char *label);
/* This function and the next two accept NULL. */
void dedup_keys_destroy(struct dedup_keys *keys);
/* The window is in milliseconds, and also applies to the keys that are already present. */
void dedup_keys_set_window(struct dedup_keys *keys, uint64_t window);
/* Whether the key came less than `window` ago. */
bool dedup_keys_has(const struct dedup_keys *keys, struct digest key, uint64_t window);
/* A time in the future counts as now. */
void dedup_keys_add(struct dedup_keys *keys, struct digest key, uint64_t time);

/* `digests` are those of one entry. */
void dedup_keys_encode_trailer(struct buffer *out, uint64_t window, struct bytes digests);
/* Reads the keys at the start of a trailer. This function and the next return false for malformed input. */
bool dedup_keys_merge_trailer(struct dedup_keys *keys, struct scanner *in, uint64_t time);
bool dedup_keys_restore(struct dedup_keys *keys, struct bytes saved);
void dedup_keys_save(const struct dedup_keys *keys, struct buffer *out);

static inline bool dedup_keys_is_in_trailer(struct bytes trailer)
{
    return trailer.size >= sizeof(uint64_t) && load_u64(trailer.data) == 0;
}
