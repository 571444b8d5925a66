/* object_format.h: the content of a stream's objects. Each begins with a header that names its stream:
 *
 *   8 bytes of magic | u32 version | u32 size of the header | u8 size | vhost | u8 size | stream | u32 size | arguments
 *   body | u32 CRC-32 of all before it
 *
 * In an object of entries ("LVRTDATA"), the body is an index of blocks, and the blocks follow the header. A block is
 * what a reader fetches at once: the stream's entries of messages, as in a segment (store/segment/entry.h).
 *
 *   index row:  u64 end offset | u64 last timestamp | u32 size | u32 CRC-32 of the CRCs of the block's entries
 *
 * A page ("LVRTPAGE") and a checkpoint ("LVRTCHKP") have only the header. A page's body is items (manifest.h).
 *
 *   checkpoint:  varint time | u32 size | the groups' positions, as in a snapshot | varint first offset | manifest
 *
 * Failure: the parsers return what is wrong with the bytes, or NULL. */
#pragma once

#include "store/object/object_store.h"
#include "streams/tiering/manifest.h"

enum object_kind { OBJECT_ENTRIES, OBJECT_PAGE, OBJECT_CHECKPOINT };

struct stream_description {
    struct bytes vhost, name, arguments;
};

struct object_header {
    struct stream_description stream;
    struct bytes body;
    uint32_t size, checksum;
};

struct indexed_block {
    uint64_t end_offset, last_timestamp;
    uint64_t position; /* In the object. It is not stored. */
    uint32_t size, checksum;
};

struct stored_checkpoint {
    struct stream_description stream;
    uint64_t time; /* Milliseconds since 1970. */
    struct bytes positions;
    struct bytes state; /* The first offset and the manifest. */
    uint64_t first_offset;
    struct manifest manifest;
};

/* Puts a header before what the put has already. The result has only the header's size and checksum. */
struct object_header object_header_write(struct object_request *put, enum object_kind kind,
                                         struct stream_description stream, struct bytes body);
const char *object_header_parse(struct bytes bytes, enum object_kind kind, struct object_header *header);

void indexed_block_add(struct indexed_block *block, const struct entry *entry);
const char *indexed_block_verify(const struct indexed_block *block, struct bytes entries);
void block_index_encode(const struct ring *blocks, struct buffer *out);
/* Fills the empty ring of struct indexed_block, which is not empty after a success. */
const char *block_index_parse(const struct object_header *header, struct ring *blocks);

/* The checkpoint borrows from the bytes. Its manifest must be cleared after a failure too. */
const char *stored_checkpoint_parse(struct bytes bytes, struct stored_checkpoint *checkpoint);

/* The offset of the first message that the checkpoint lacks. */
static inline uint64_t stored_checkpoint_end(const struct stored_checkpoint *checkpoint)
{
    return MAX(checkpoint->manifest.end.offset, checkpoint->first_offset);
}
