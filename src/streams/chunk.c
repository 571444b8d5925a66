#include "streams/chunk.h"

#include "message/amqp10.h"

enum { MAGIC_AND_VERSION = 0x50, TYPE_USER = 0 };

void chunk_add_message(struct buffer *chunk, const struct message *message)
{
    size_t start = buffer_begin_long(chunk);
    amqp10_encode(chunk, message);
    buffer_end_long(chunk, start);
}

void chunk_finish(uint8_t *chunk, size_t size, struct range offsets, uint64_t timestamp, uint64_t epoch)
{
    struct bytes data = bytes_skip((struct bytes){chunk, size}, CHUNK_HEADER_SIZE);
    uint16_t count = (uint16_t)(offsets.end - offsets.first);
    uint8_t *at = put_u32(put_u16(put_u8(put_u8(chunk, MAGIC_AND_VERSION), TYPE_USER), count), count);
    at = put_u64(put_u64(put_u64(at, timestamp), epoch), offsets.first);
    put_u64(put_u32(put_u32(at, bytes_crc32(0, data)), (uint32_t)data.size), 0);
}

struct scanner chunk_messages(struct bytes chunk)
{
    struct scanner in = scanner_of(chunk);
    scan_bytes(&in, CHUNK_HEADER_SIZE);
    return in;
}
