#include "streams/compaction/compact_entry.h"

#include <inttypes.h>

#include "streams/read/unpacker.h"

enum {
    CHUNK_SIZE_MAX = 256 * 1024,   /* But for its last item. */
    GROWTH_MAX = 64 * 1024 * 1024, /* Of one entry, by unpacking. */
};

struct culling {
    const struct ranges *dead;
    struct buffer *out;
    size_t size_max;
    uint32_t kept;
    bool has_remainders_apart; /* As the chunk that is being read. */
    struct entry about;        /* Of the chunk that is being drafted. */
    struct buffer chunk;
    struct chunk_notes notes;
};

static void end_chunk(struct culling *culling)
{
    struct buffer *chunk = &culling->chunk;
    if (chunk->size == 0)
        return;
    chunk_finish(chunk, &culling->notes, &culling->about);
    buffer_add_long(culling->out, (struct bytes){entry_draft_payload(chunk), entry_draft_size(chunk)});
    chunk->size = 0;
}

/* Returns the buffer to which the caller adds the item. */
static struct buffer *begin_item(struct culling *culling, uint64_t offset, uint32_t count, uint32_t filter,
                                 struct bytes remainder)
{
    if (offset != entry_end_offset(&culling->about) || culling->notes.item_count == UINT16_MAX ||
        culling->chunk.size >= CHUNK_SIZE_MAX)
        end_chunk(culling);
    if (culling->chunk.size == 0) {
        entry_begin(&culling->chunk, 0);
        buffer_extend(&culling->chunk, CHUNK_HEADER_SIZE);
        culling->about.offset = offset;
        culling->about.count = 0;
        culling->notes.has_remainders_apart = culling->has_remainders_apart;
    }
    culling->about.count += count;
    culling->kept += count;
    if (remainder.size)
        chunk_note_remainder(&culling->notes, remainder);
    chunk_note_item(&culling->notes, filter);
    return &culling->chunk;
}

static void cull_batch(struct culling *culling, const struct chunk *chunk, struct range offsets)
{
    struct unpacker unpacker = {0};
    unpacker_start(&unpacker, *chunk, (uint32_t)(offsets.first - chunk->offset));
    for (uint64_t offset = offsets.first; offset < offsets.end;) {
        struct unpacked next = unpacker_next(&unpacker);
        if (!next.fault && ranges_next_absent(culling->dead, offset) == offset)
            buffer_add_long(begin_item(culling, offset, 1, next.filter, next.remainder), next.message);
        offset += next.count;
    }
    unpacker_free(&unpacker);
}

static void cull_chunk(struct culling *culling, const struct chunk *chunk)
{
    struct scanner in = chunk_items(chunk), runs = scanner_of(chunk->remainders);
    uint64_t offset = chunk->offset;
    culling->has_remainders_apart = chunk->has_remainders_apart;
    for (size_t i = 0; in.rest.size && culling->out->size <= culling->size_max; i++) {
        struct chunk_item item = chunk_scan_item(&in);
        struct range offsets = {offset, offset + item.count};
        uint64_t dead = ranges_overlap(culling->dead, offsets);
        if (dead == 0)
            buffer_add(begin_item(culling, offset, item.count, chunk_filter(chunk, i), chunk_scan_remainder(&runs, i)),
                       item.whole);
        else if (dead < item.count)
            cull_batch(culling, chunk, offsets);
        offset = offsets.end;
    }
}

uint32_t cull_entry(const struct entry *entry, const struct ranges *dead, struct buffer *draft, struct error *err)
{
    struct culling culling = {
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
            cull_chunk(&culling, &chunk);
        else
            culling.kept += chunk.count;
    end_chunk(&culling);
    buffer_free(&culling.chunk);
    if (draft->size > culling.size_max)
        error_format(err, REPLY_PRECONDITION_FAILED, "the batches at offset %" PRIu64 " unpack to more than %d MiB",
                     entry->offset, GROWTH_MAX >> 20);
    if (changes)
        buffer_add(draft, bytes_skip(entry->payload, entry_body(entry).size));
    return culling.kept;
}
