/* modifications.h: what AMQP 1.0 consumers have changed of messages that they gave back. It is kept beside the log, by
 * offset, until the message is settled. A zeroed set is empty and ready. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/hash.h"
#include "core/base/ranges.h"
#include "core/base/scanner.h"
#include "core/base/sorted_map.h"

/* For all messages of one priority. */
#define MODIFICATIONS_SIZE_MAX (16 * MIB)

struct modification {
    uint64_t version;         /* Rises with each change. */
    uint32_t release_count;   /* The requeues that were no failures. */
    struct bytes annotations; /* A field table. */
};

struct modifications {
    struct hash_table by_offset;
    struct sorted_map offsets;
    size_t size; /* About the memory that it holds. */
};

/* Zeroed if the message has none. It lasts until the next change. */
struct modification modifications_find(const struct modifications *set, uint64_t offset);
/* Does nothing if the set has that version or a later one. */
void modifications_put(struct modifications *set, uint64_t offset, struct modification modification);
void modifications_remove(struct modifications *set, struct range offsets);
void modifications_free(struct modifications *set);

/* varint offset | varint version | varint release count | u32 size | annotations */
void modification_encode(struct buffer *out, uint64_t offset, struct modification modification);
void modifications_apply(struct modifications *set, struct scanner *in);
void modifications_save(const struct modifications *set, struct buffer *out);
