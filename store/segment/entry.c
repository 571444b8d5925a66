#include "store/segment/entry.h"

#define DRAFT_PREFIX (sizeof(struct block) + ENTRY_HEADER_SIZE)

void entry_begin(struct buffer *draft, size_t size)
{
    assert(draft->size == 0);
    buffer_reserve(draft, DRAFT_PREFIX + size);
    draft->size = DRAFT_PREFIX;
}

uint8_t *entry_draft_payload(const struct buffer *draft)
{
    return draft->data + DRAFT_PREFIX;
}

size_t entry_draft_size(const struct buffer *draft)
{
    return draft->size ? draft->size - DRAFT_PREFIX : 0;
}

void entry_finish(struct entry *entry, struct buffer *draft)
{
    size_t size = entry_draft_size(draft);
    struct block *block = xrealloc(draft->data, DRAFT_PREFIX + size);
    *draft = (struct buffer){0};
    block->references = 1;
    entry->block = block;
    entry->payload = (struct bytes){block->data + ENTRY_HEADER_SIZE, size};

    uint8_t *at = put_u64(put_u64(put_u32(block->data + 4, (uint32_t)size), entry->index), entry->term);
    at = put_u32(put_u64(put_u64(at, entry->offset), entry->timestamp), entry->count);
    put_u16(put_u16(at, entry->trailer_size), (uint16_t)entry->kind);
    put_u32(block->data, bytes_crc32(0, bytes_skip(entry_bytes(entry), 4)));
}

size_t entry_claimed_size(struct bytes bytes)
{
    return ENTRY_HEADER_SIZE + (size_t)load_u32(bytes.data + 4);
}

bool entry_is_intact(struct bytes bytes)
{
    if (bytes.size < ENTRY_HEADER_SIZE || bytes.size < entry_claimed_size(bytes))
        return false;
    return load_u32(bytes.data) == bytes_crc32(0, (struct bytes){bytes.data + 4, entry_claimed_size(bytes) - 4});
}

struct entry entry_parse(struct bytes bytes, struct block *block)
{
    const uint8_t *at = bytes.data;
    return (struct entry){
        .index = load_u64(at + 8),
        .term = load_u64(at + 16),
        .offset = load_u64(at + 24),
        .timestamp = load_u64(at + 32),
        .count = load_u32(at + 40),
        .trailer_size = load_u16(at + 44),
        .kind = load_u16(at + 46),
        .payload = {at + ENTRY_HEADER_SIZE, load_u32(at + 4)},
        .block = block,
    };
}

struct entry entry_copy(const struct entry *entry)
{
    struct bytes bytes = entry_bytes(entry);
    struct block *block = block_create(bytes.size);
    put_bytes(block->data, bytes);
    struct entry copy = *entry;
    copy.block = block;
    copy.payload.data = block->data + ENTRY_HEADER_SIZE;
    return copy;
}

bool entry_reaches(const struct entry *entry, struct entry_target target)
{
    if (target.key == TARGET_INDEX)
        return entry->index >= target.value;
    if (entry->count == 0)
        return false;
    return target.key == TARGET_OFFSET ? entry_end_offset(entry) > target.value : entry->timestamp >= target.value;
}

uint64_t entries_release(struct ring *entries)
{
    uint64_t size = 0;
    RING_EACH (entry, entries, const struct entry) {
        size += entry_bytes(entry).size;
        block_release(entry->block);
    }
    ring_free(entries);
    return size;
}
