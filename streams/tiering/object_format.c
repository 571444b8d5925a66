#include "streams/tiering/object_format.h"

enum { MAGIC_SIZE = 8, FORMAT_VERSION = 2, SIZE_AT = 12, PREAMBLE_SIZE = 16, CRC_SIZE = 4 };

static const char *const magics[] = {"LVRTDATA", "LVRTPAGE", "LVRTCHKP"};

/* ---- Headers ---- */

struct object_header object_header_write(struct object_request *put, enum object_kind kind,
                                         struct stream_description stream, struct bytes body)
{
    struct buffer out = {0};
    buffer_add(&out, bytes_of(magics[kind]));
    buffer_add_u32(&out, FORMAT_VERSION);
    buffer_add_u32(&out, 0);
    buffer_add_short(&out, stream.vhost);
    buffer_add_short(&out, stream.name);
    buffer_add_long(&out, stream.arguments);
    buffer_add(&out, body);
    struct object_header header = {.size = (uint32_t)(out.size + CRC_SIZE)};
    put_u32(out.data + SIZE_AT, header.size);
    header.checksum = bytes_crc32(0, buffer_bytes(&out));
    buffer_add_u32(&out, header.checksum);
    object_put_prepend(put, buffer_bytes(&out));
    buffer_free(&out);
    return header;
}

const char *object_header_parse(struct bytes bytes, enum object_kind kind, struct object_header *header)
{
    struct scanner in = scanner_of(bytes);
    if (!bytes_equal(scan_bytes(&in, MAGIC_SIZE), bytes_of(magics[kind])))
        return "it does not begin as such an object does";
    uint32_t version = scan_u32(&in);
    header->size = scan_u32(&in);
    if (header->size < PREAMBLE_SIZE + CRC_SIZE || header->size > bytes.size)
        return "its header is cut short";
    struct bytes covered = {bytes.data, header->size - CRC_SIZE};
    header->checksum = load_u32(bytes.data + covered.size);
    if (bytes_crc32(0, covered) != header->checksum)
        return "its header fails its checksum";
    if (version != FORMAT_VERSION)
        return "its format is not one that this broker knows";
    in = scanner_of(bytes_skip(covered, PREAMBLE_SIZE));
    header->stream.vhost = scan_short(&in);
    header->stream.name = scan_short(&in);
    header->stream.arguments = scan_long(&in);
    header->body = in.rest;
    return in.failed ? "its header is malformed" : NULL;
}

/* ---- Blocks ---- */

void indexed_block_add(struct indexed_block *block, const struct entry *entry)
{
    struct bytes bytes = entry_bytes(entry);
    block->end_offset = entry_end_offset(entry);
    block->last_timestamp = entry->timestamp;
    block->size += (uint32_t)bytes.size;
    block->checksum = bytes_crc32(block->checksum, (struct bytes){bytes.data, CRC_SIZE});
}

const char *indexed_block_verify(const struct indexed_block *block, struct bytes entries)
{
    struct indexed_block found = {0};
    while (entries.size) {
        if (!entry_is_intact(entries))
            return "an entry fails its checksum";
        struct entry entry = entry_parse(entries, NULL);
        if (entry.kind != ENTRY_MESSAGES || entry.count == 0 || entry.offset < found.end_offset ||
            entry.offset > INT64_MAX)
            return "an entry is out of place";
        indexed_block_add(&found, &entry);
        entries = bytes_skip(entries, entry_bytes(&entry).size);
    }
    bool matches = found.size && found.checksum == block->checksum && found.end_offset == block->end_offset &&
                   found.last_timestamp == block->last_timestamp;
    return matches ? NULL : "its entries are not those of its index";
}

void block_index_encode(const struct ring *blocks, struct buffer *out)
{
    RING_EACH (block, blocks, const struct indexed_block) {
        buffer_add_u64(out, block->end_offset);
        buffer_add_u64(out, block->last_timestamp);
        buffer_add_u32(out, block->size);
        buffer_add_u32(out, block->checksum);
    }
}

const char *block_index_parse(const struct object_header *header, struct ring *blocks)
{
    struct scanner in = scanner_of(header->body);
    struct indexed_block last = {.position = header->size};
    while (in.rest.size) {
        struct indexed_block block = {.end_offset = scan_u64(&in), .position = last.position + last.size};
        block.last_timestamp = scan_u64(&in);
        block.size = scan_u32(&in);
        block.checksum = scan_u32(&in);
        if (block.size == 0 || block.size > OBJECT_PART_SIZE_MAX || block.end_offset <= last.end_offset ||
            block.last_timestamp < last.last_timestamp)
            scanner_fail(&in);
        RING_PUSH(blocks, struct indexed_block) = last = block;
    }
    return in.failed || blocks->count == 0 ? "its index is malformed" : NULL;
}

/* ---- Checkpoints ---- */

/* A restored stream counts on from these numbers, and a log cannot hold any above INT64_MAX. */
static bool leaves_room(const struct stored_checkpoint *checkpoint)
{
    struct tier_point end = checkpoint->manifest.end;
    return (checkpoint->first_offset | end.offset | end.position | end.count | end.timestamp) <= INT64_MAX / 2;
}

const char *stored_checkpoint_parse(struct bytes bytes, struct stored_checkpoint *checkpoint)
{
    struct object_header header;
    *checkpoint = (struct stored_checkpoint){.manifest = MANIFEST_EMPTY};
    const char *fault = object_header_parse(bytes, OBJECT_CHECKPOINT, &header);
    if (fault)
        return fault;
    struct scanner in = scanner_of(header.body);
    checkpoint->stream = header.stream;
    checkpoint->time = scan_varint(&in);
    checkpoint->positions = scan_long(&in);
    checkpoint->state = in.rest;
    checkpoint->first_offset = scan_varint(&in);
    manifest_restore(&checkpoint->manifest, &in);
    struct scanner positions = scanner_of(checkpoint->positions);
    while (positions.rest.size) {
        scan_short(&positions);
        scan_varint(&positions);
    }
    bool is_sound = !in.failed && !positions.failed && checkpoint->manifest.epochs.count > 0 && leaves_room(checkpoint);
    return is_sound ? NULL : "its manifest is malformed";
}
