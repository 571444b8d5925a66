/* entry.h: the unit of a log. It has the same bytes in memory, in the journal and in a segment:
 *
 *   u32 CRC-32 of all after it | u32 payload size | u64 index | u64 term | u64 offset | u64 timestamp
 *   u32 count | u16 trailer size | u16 kind | payload, which ends with the trailer
 *
 * Indexes count entries. Offsets count the messages inside them.
 * Threading: disk threads read entries, but only the loop thread holds and releases blocks. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/ring.h"

enum { ENTRY_HEADER_SIZE = 48 };

enum entry_kind {
    ENTRY_MESSAGES = 1, /* `count` messages, with consecutive offsets. */
    ENTRY_CONTROL,      /* A change to the owner's state. Like those below, it uses no offsets. */
    ENTRY_BARRIER,      /* Raft's own. */
    ENTRY_MEMBERS,
};

/* Shared memory that holds one entry or several. */
struct block {
    size_t references;
    uint8_t data[];
};

struct entry {
    uint64_t index, term;
    uint64_t offset;    /* The offset of its first message, or else of the log's next message. */
    uint64_t timestamp; /* Milliseconds since 1970. It never decreases within a log. */
    uint32_t count;
    enum entry_kind kind;
    uint16_t trailer_size; /* See cluster/producer_sequence.h and cluster/dedup_keys.h. */
    struct bytes payload;
    struct block *block; /* What keeps `payload` alive; NULL if it is only borrowed. */
};

/* What a search of a log looks for: the first entry at or after it. Offsets and times find only messages. */
struct entry_target {
    enum { TARGET_INDEX, TARGET_OFFSET, TARGET_TIME } key;
    uint64_t value;
};

/* Starts an entry in an empty buffer. The caller then adds the payload, and may expect `size` bytes of it. */
void entry_begin(struct buffer *draft, size_t size);
uint8_t *entry_draft_payload(const struct buffer *draft);
size_t entry_draft_size(const struct buffer *draft);
/* Writes the header from `entry`, and moves the draft's memory into it. */
void entry_finish(struct entry *entry, struct buffer *draft);

/* The size of the entry that `bytes` starts with, according to its header, which must be whole. */
size_t entry_claimed_size(struct bytes bytes);
/* Whether `bytes` starts with a whole entry whose checksum is right. */
bool entry_is_intact(struct bytes bytes);
/* Reads the intact entry that `bytes` starts with. */
struct entry entry_parse(struct bytes bytes, struct block *block);
/* Copies the entry into a block of its own. */
struct entry entry_copy(const struct entry *entry);
/* Releases the blocks of a ring of struct entry, and frees the ring. Returns the total size of the entries. */
uint64_t entries_release(struct ring *entries);
bool entry_reaches(const struct entry *entry, struct entry_target target);

/* Header and payload. */
static inline struct bytes entry_bytes(const struct entry *entry)
{
    return (struct bytes){entry->payload.data - ENTRY_HEADER_SIZE, entry->payload.size + ENTRY_HEADER_SIZE};
}

/* The payload without its trailer. */
static inline struct bytes entry_body(const struct entry *entry)
{
    return (struct bytes){entry->payload.data, entry->payload.size - MIN(entry->trailer_size, entry->payload.size)};
}

static inline uint64_t entry_end_offset(const struct entry *entry)
{
    return entry->offset + entry->count;
}

/* The caller holds the one reference, and fills in the bytes. */
static inline struct block *block_create(size_t size)
{
    struct block *block = xmalloc(sizeof *block + size);
    block->references = 1;
    return block;
}

static inline struct block *block_hold(struct block *block)
{
    block->references++;
    return block;
}

/* Accepts NULL. */
static inline void block_release(struct block *block)
{
    if (block && --block->references == 0)
        free(block);
}
