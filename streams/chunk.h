/* chunk.h: the body of a stream's message entry. It is a chunk of the native stream protocol, as sent on the wire, and
 * then notes of our own, which are not sent:
 *
 *   u8 0x50 | u8 type | u16 items | u32 messages | u64 timestamp | u64 epoch | u64 first offset
 *   u32 CRC-32 of the data | u32 data size | u32 trailer size | u8 filter size | 3 bytes reserved
 *   data:   for each item, u32 size | AMQP 1.0 message
 *           or, for a batch, u8 0x80 + 16 * compression | u16 messages | u32 plain size | u32 size | bytes
 *   notes:  nothing, or u32 size | a u32 filter_hash() for each of the first items | sequences
 *   sequence:  u8 size | a publisher's reference | u64 its last publishing id
 *
 * From feature version 2 on, a message that came over AMQP 0-9-1 has its remainder (core/message/amqp10.h) in the
 * notes, where native readers do not see it. Such a chunk always has notes, with the top bit of their first size set,
 * and after the filters it has u32 size | runs. In other chunks, those messages are in the inline form.
 *
 *   run:    u16 first item | u16 items | u32 size | the remainder of each of them
 *
 * Compaction leaves an entry its offsets, and gives it a chunk for each run of those that are kept:
 *
 *   u8 0 | u32 size | sequences | for each chunk, u32 size | the chunk, with notes
 *
 * An entry that begins with the byte 1 has no chunk; see streams/tiering/restore.h.
 *
 * What a native client has sent is stored unread, so a message or a batch may hold anything. */
#pragma once

#include "core/base/scanner.h"
#include "store/segment/entry.h"

/* In place of a filter_hash(), for an item whose filter value is not known. */
#define FILTER_UNKNOWN UINT32_MAX

enum { CHUNK_HEADER_SIZE = 48, CHUNK_SPLIT_MARK = 0, CHUNK_RESTORE_MARK = 1 };
enum compression { COMPRESSION_NONE, COMPRESSION_GZIP, COMPRESSION_SNAPPY, COMPRESSION_LZ4, COMPRESSION_ZSTD };

struct chunk {
    struct bytes wire;  /* Header and data. */
    struct bytes whole; /* With the notes. */
    struct bytes filters, remainders, sequences;
    uint64_t offset, timestamp;
    uint32_t count; /* Of messages. */
    uint16_t item_count;
    bool has_remainders_apart;
    bool malformed;
};

struct chunk_item {
    struct bytes whole, content;
    uint16_t count; /* Of messages. */
    bool is_batch;
    uint8_t compression;
};

/* What a chunk that is being drafted will need at its end. Zeroed, it is empty. */
struct chunk_notes {
    uint16_t item_count;
    bool has_remainders_apart; /* For the writer to set, before the first item. */
    struct buffer filters, remainders, sequences;
    struct buffer next_remainder;   /* For the writer's use. */
    size_t last_run, last_sequence; /* Where they start. */
};

static inline bool entry_is_restore(const struct entry *entry)
{
    struct bytes body = entry_body(entry);
    return body.size && body.data[0] == CHUNK_RESTORE_MARK;
}

/* For an entry that compaction has split, the result has only the sequences. */
struct chunk chunk_of(const struct entry *entry);
/* The entry's first chunk that ends after `offset`. If there is none, one with no messages at the entry's end.
 * A chunk that does not fit its entry is `malformed`, and has no messages either. */
struct chunk chunk_from(const struct entry *entry, uint64_t offset);

/* Reads a chunk with its notes that has come from another broker. It is `malformed` unless a log can hold it. */
struct chunk chunk_check(struct bytes whole);
/* Reads a chunk as RabbitMQ delivers it. Its `wire` is only its header, and `data` is set. It is `malformed` if it is
 * cut short or fails its checksum. With `has_notes`, what follows the data is taken to be notes. */
struct chunk chunk_scan_delivered(struct bytes delivered, bool has_notes, struct bytes *data);
/* Whether it holds messages. RabbitMQ's other chunks hold stored offsets, and take up offsets too. */
bool chunk_has_messages(const struct chunk *chunk);
/* Appends a chunk of chunk_scan_delivered() that has no notes. Its items get notes that pass every filter. */
void chunk_add_foreign(struct buffer *out, const struct chunk *chunk, struct bytes data);

static inline struct scanner chunk_items(const struct chunk *chunk)
{
    return scanner_of(bytes_skip(chunk->wire, CHUNK_HEADER_SIZE));
}

/* Zero for an item without a filter value. */
static inline uint32_t chunk_filter(const struct chunk *chunk, size_t item)
{
    return item < chunk->filters.size / 4 ? load_u32(chunk->filters.data + 4 * item) : 0;
}

/* `runs` scans the chunk's remainders, and items must be asked for in order. Empty if the item has no remainder. */
static inline struct bytes chunk_scan_remainder(struct scanner *runs, size_t item)
{
    for (struct scanner in = *runs; in.rest.size; *runs = in) {
        size_t first = scan_u16(&in), count = scan_u16(&in);
        struct bytes remainder = scan_long(&in);
        if (item < first + count)
            return item >= first ? remainder : BYTES("");
    }
    return BYTES("");
}

/* Fails `in` if the item is malformed. */
static inline struct chunk_item chunk_scan_item(struct scanner *in)
{
    struct chunk_item item = {.whole = in->rest, .count = 1, .is_batch = in->rest.size && in->rest.data[0] & 0x80};
    if (item.is_batch) {
        item.compression = scan_u8(in) >> 4 & 7;
        item.count = scan_u16(in);
        scan_u32(in);
    }
    item.content = scan_long(in);
    item.whole.size -= in->rest.size;
    if (item.count == 0)
        scanner_fail(in);
    return item;
}

void chunk_note_filter(struct chunk_notes *notes, uint32_t filter);
/* Call it before chunk_note_item(), for an item that has a remainder. */
void chunk_note_remainder(struct chunk_notes *notes, struct bytes remainder);

/* Call it after adding each item. */
static inline void chunk_note_item(struct chunk_notes *notes, uint32_t filter)
{
    if (filter)
        chunk_note_filter(notes, filter);
    notes->item_count++;
}

void chunk_note_sequence(struct chunk_notes *notes, struct bytes reference, uint64_t publishing_id);
/* Fills in the header at the start of the draft's payload, and moves the notes to its end. `about` gives the offset,
 * count, timestamp and term. */
void chunk_finish(struct buffer *draft, struct chunk_notes *notes, const struct entry *about);
void chunk_notes_free(struct chunk_notes *notes);
/* If the chunk may hold messages in the inline form, writes its native form to `wire` and returns true. */
bool chunk_convert_inline(const struct chunk *chunk, struct buffer *wire);
