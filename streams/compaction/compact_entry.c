#include "streams/compaction/compact_entry.h"

#include <inttypes.h>

#include "streams/read/unpacker.h"

enum {
    CHUNK_SIZE_MAX = 256 * 1024,   /* But for its last item. */
    GROWTH_MAX = 64 * 1024 * 1024, /* Of one entry, by unpacking. */
};

struct entry_compaction {
    const struct ranges *dead;
    struct buffer *out;
    size_t size_max;
    uint32_t kept;
    bool has_remainders_apart; /* As the chunk that is being read. */
    struct entry about;        /* Of the chunk that is being drafted. */
    struct buffer chunk;
    struct chunk_notes notes;
};

static void end_chunk(struct entry_compaction *entry_compaction)
{
    struct buffer *chunk = &entry_compaction->chunk;
    if (chunk->size == 0)
        return;
    chunk_finish(chunk, &entry_compaction->notes, &entry_compaction->about);
    buffer_add_long(entry_compaction->out, (struct bytes){entry_draft_payload(chunk), entry_draft_size(chunk)});
    chunk->size = 0;
}

/* Returns the buffer to which the caller adds the item. */
static struct buffer *begin_item(struct entry_compaction *entry_compaction, uint64_t offset, uint32_t count,
                                 uint32_t filter, struct bytes remainder)
{
    if (offset != entry_end_offset(&entry_compaction->about) || entry_compaction->notes.item_count == UINT16_MAX ||
        entry_compaction->chunk.size >= CHUNK_SIZE_MAX)
        end_chunk(entry_compaction);
    if (entry_compaction->chunk.size == 0) {
        entry_begin(&entry_compaction->chunk, 0);
        buffer_extend(&entry_compaction->chunk, CHUNK_HEADER_SIZE);
        entry_compaction->about.offset = offset;
        entry_compaction->about.count = 0;
        entry_compaction->notes.has_remainders_apart = entry_compaction->has_remainders_apart;
    }
    entry_compaction->about.count += count;
    entry_compaction->kept += count;
    if (remainder.size)
        chunk_note_remainder(&entry_compaction->notes, remainder);
    chunk_note_item(&entry_compaction->notes, filter);
    return &entry_compaction->chunk;
}

static void compact_batch(struct entry_compaction *entry_compaction, const struct chunk *chunk, struct range offsets)
{
    struct unpacker unpacker = {0};
    unpacker_start(&unpacker, *chunk, (uint32_t)(offsets.first - chunk->offset));
    for (uint64_t offset = offsets.first; offset < offsets.end;) {
        struct unpacked next = unpacker_next(&unpacker);
        if (!next.fault && ranges_next_absent(entry_compaction->dead, offset) == offset)
            buffer_add_long(begin_item(entry_compaction, offset, 1, next.filter, next.remainder), next.message);
        offset += next.count;
    }
    unpacker_free(&unpacker);
}

static void compact_chunk(struct entry_compaction *entry_compaction, const struct chunk *chunk)
{
    struct scanner in = chunk_items(chunk), runs = scanner_of(chunk->remainders);
    uint64_t offset = chunk->offset;
    entry_compaction->has_remainders_apart = chunk->has_remainders_apart;
    for (size_t i = 0; in.rest.size && entry_compaction->out->size <= entry_compaction->size_max; i++) {
        struct chunk_item item = chunk_scan_item(&in);
        struct range offsets = {offset, offset + item.count};
        uint64_t dead = ranges_overlap(entry_compaction->dead, offsets);
        if (dead == 0)
            buffer_add(begin_item(entry_compaction, offset, item.count, chunk_filter(chunk, i),
                                  chunk_scan_remainder(&runs, i)),
                       item.whole);
        else if (dead < item.count)
            compact_batch(entry_compaction, chunk, offsets);
        offset = offsets.end;
    }
}

uint32_t compact_entry(const struct entry *entry, const struct ranges *dead, struct buffer *draft, struct error *err)
{
    struct entry_compaction entry_compaction = {
        .dead = dead, .out = draft, .size_max = entry->payload.size + GROWTH_MAX, .about = *entry};
    bool changes = ranges_overlap(dead, (struct range){entry->offset, entry_end_offset(entry)}) > 0;
    if (changes) {
        entry_begin(draft, 0);
        buffer_add_u8(draft, CHUNK_SPLIT_MARK);
        /* A follower that is fed this entry must still learn the publishers' sequences, and the trailer. */
        buffer_add_long(draft, chunk_of(entry).sequences);
    }
    for (struct chunk chunk = chunk_from(entry, 0); chunk.count; chunk = chunk_from(entry, chunk.offset + chunk.count))
        if (changes)
            compact_chunk(&entry_compaction, &chunk);
        else
            entry_compaction.kept += chunk.count;
    end_chunk(&entry_compaction);
    buffer_free(&entry_compaction.chunk);
    if (draft->size > entry_compaction.size_max)
        error_format(err, ERROR_INVALID, "the batches at offset %" PRIu64 " unpack to more than %d MiB", entry->offset,
                     GROWTH_MAX >> 20);
    if (changes)
        buffer_add(draft, bytes_skip(entry->payload, entry_body(entry).size));
    return entry_compaction.kept;
}
