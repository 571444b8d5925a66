#include "streams/compaction/compact_entry.h"

#include <inttypes.h>

#include "streams/read/unpacker.h"

enum {
    CHUNK_SIZE_MAX = 256 * 1024,   /* A chunk may exceed this by its last item. */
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

static void end_chunk(struct entry_compaction *edit)
{
    struct buffer *chunk = &edit->chunk;
    if (chunk->size == 0)
        return;
    chunk_finish(chunk, &edit->notes, &edit->about);
    buffer_add_long(edit->out, (struct bytes){entry_draft_payload(chunk), entry_draft_size(chunk)});
    chunk->size = 0;
}

/* Returns the buffer to which the caller adds the item. */
static struct buffer *begin_item(struct entry_compaction *edit, uint64_t offset, uint32_t count, uint32_t filter,
                                 struct bytes remainder)
{
    if (offset != entry_end_offset(&edit->about) || edit->notes.item_count == UINT16_MAX ||
        edit->chunk.size >= CHUNK_SIZE_MAX)
        end_chunk(edit);
    if (edit->chunk.size == 0) {
        entry_begin(&edit->chunk, 0);
        buffer_extend(&edit->chunk, CHUNK_HEADER_SIZE);
        edit->about.offset = offset;
        edit->about.count = 0;
        edit->notes.has_remainders_apart = edit->has_remainders_apart;
    }
    edit->about.count += count;
    edit->kept += count;
    if (remainder.size)
        chunk_note_remainder(&edit->notes, remainder);
    chunk_note_item(&edit->notes, filter);
    return &edit->chunk;
}

static void compact_batch(struct entry_compaction *edit, const struct chunk *chunk, struct range offsets)
{
    struct unpacker unpacker = {0};
    unpacker_start(&unpacker, *chunk, (uint32_t)(offsets.first - chunk->offset));
    for (uint64_t offset = offsets.first; offset < offsets.end;) {
        struct unpacked next = unpacker_next(&unpacker);
        if (!next.fault && ranges_next_absent(edit->dead, offset) == offset)
            buffer_add_long(begin_item(edit, offset, 1, next.filter, next.remainder), next.message);
        offset += next.count;
    }
    unpacker_free(&unpacker);
}

static void compact_chunk(struct entry_compaction *edit, const struct chunk *chunk)
{
    struct scanner in = chunk_items(chunk), runs = scanner_of(chunk->remainders);
    uint64_t offset = chunk->offset;
    edit->has_remainders_apart = chunk->has_remainders_apart;
    for (size_t i = 0; in.rest.size && edit->out->size <= edit->size_max; i++) {
        struct chunk_item item = chunk_scan_item(&in);
        struct range offsets = {offset, offset + item.count};
        uint64_t dead = ranges_overlap(edit->dead, offsets);
        if (dead == 0)
            buffer_add(begin_item(edit, offset, item.count, chunk_filter(chunk, i), chunk_scan_remainder(&runs, i)),
                       item.whole);
        else if (dead < item.count)
            compact_batch(edit, chunk, offsets);
        offset = offsets.end;
    }
}

uint32_t compact_entry(const struct entry *entry, const struct ranges *dead, struct buffer *draft, struct error *err)
{
    struct entry_compaction edit = {
        .dead = dead, .out = draft, .size_max = entry->payload.size + GROWTH_MAX, .about = *entry};
    bool changes = ranges_overlap(dead, (struct range){entry->offset, entry_end_offset(entry)}) > 0;
    if (changes) {
        entry_begin(draft, 0);
        buffer_add_u8(draft, CHUNK_SPLIT_MARK);
        /* A follower that receives this entry must still learn the publishers' sequences, and the trailer. */
        buffer_add_long(draft, chunk_of(entry).sequences);
    }
    for (struct chunk chunk = chunk_from(entry, 0); chunk.count; chunk = chunk_from(entry, chunk.offset + chunk.count))
        if (changes)
            compact_chunk(&edit, &chunk);
        else
            edit.kept += chunk.count;
    end_chunk(&edit);
    buffer_free(&edit.chunk);
    if (draft->size > edit.size_max)
        error_format(err, ERROR_INVALID, "the batches at offset %" PRIu64 " unpack to more than %d MiB", entry->offset,
                     GROWTH_MAX >> 20);
    if (changes)
        buffer_add(draft, bytes_skip(entry->payload, entry_body(entry).size));
    return edit.kept;
}
