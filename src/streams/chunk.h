/* chunk.h: the payload of a stream's message entry. It is a chunk of the native stream protocol, as sent on the wire:
 *
 *   u8 0x50 | u8 type | u16 entries | u32 messages | u64 timestamp | u64 epoch | u64 first offset
 *   u32 CRC-32 of the data | u32 data size | u32 trailer size | u8 filter size | 3 bytes reserved
 *   data: for each message, u32 size | AMQP 1.0 message
 */
#pragma once

#include "base/ranges.h"
#include "base/scanner.h"
#include "message/message.h"

enum { CHUNK_HEADER_SIZE = 48 };

void chunk_add_message(struct buffer *chunk, const struct message *message);
/* Fills in the header at the start of `chunk`. */
void chunk_finish(uint8_t *chunk, size_t size, struct range offsets, uint64_t timestamp, uint64_t epoch);
struct scanner chunk_messages(struct bytes chunk);

static inline struct bytes chunk_next_message(struct scanner *messages)
{
    return scan_long(messages);
}
