/* copy.h: the queries by which a stream becomes a copy of one elsewhere, with its offsets and timestamps.
 *
 *   QUERY_COPY       varint end | varint timestamp | for each chunk, u32 size | the chunk with its notes (chunk.h)
 *   QUERY_TRACKING   has no question, and answers with records
 *   QUERY_TRACK      u8 enum track_mode | records
 *   record:          u8 TRACKED_SEQUENCE or TRACKED_POSITION | u8 size | name | varint value
 *
 * QUERY_COPY begins with the tail that its chunks follow. A chunk is taken only if the stream ends exactly with what
 * precedes it. So the query may be repeated, and never adds to other messages. Its answer is the committed tail. */
#pragma once

#include "streams/chunk.h"
#include "streams/stream.h"

struct stream_tail {
    uint64_t end;
    uint64_t timestamp;                     /* The highest of any chunk. */
    uint64_t chunk_offset, chunk_timestamp; /* Of the last chunk. */
};

struct copy_record {
    enum tracked_kind kind;
    struct bytes name;
    uint64_t value;
};

/* A sequence is only ever raised, and a group that has members here is never moved. */
enum track_mode { TRACK_RAISE, TRACK_SET };

static inline void stream_tail_advance(struct stream_tail *tail, const struct chunk *chunk)
{
    *tail = (struct stream_tail){chunk->offset + chunk->count, MAX(tail->timestamp, chunk->timestamp), chunk->offset,
                                 chunk->timestamp};
}

static inline void copy_begin_question(struct buffer *out, struct stream_tail after)
{
    buffer_add_varint(out, after.end);
    buffer_add_varint(out, after.timestamp);
}

static inline struct stream_tail copy_scan_answer(struct scanner *in)
{
    struct stream_tail tail = {.end = scan_varint(in)};
    tail.timestamp = scan_varint(in);
    tail.chunk_offset = scan_varint(in);
    tail.chunk_timestamp = scan_varint(in);
    return tail;
}

static inline void copy_add_record(struct buffer *out, enum tracked_kind kind, struct bytes name, uint64_t value)
{
    buffer_add_u8(out, (uint8_t)kind);
    buffer_add_short(out, name);
    buffer_add_varint(out, value);
}

/* Fails `in` if the record is malformed. */
static inline struct copy_record copy_scan_record(struct scanner *in)
{
    struct copy_record record = {.kind = scan_u8(in)};
    record.name = scan_short(in);
    record.value = scan_varint(in);
    if (record.kind > TRACKED_POSITION)
        scanner_fail(in);
    return record;
}
