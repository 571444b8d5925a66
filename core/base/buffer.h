/* buffer.h: a growable byte array. A zeroed buffer is empty and ready. Growing moves the bytes. */
#pragma once

#include "core/base/bytes.h"

struct buffer {
    uint8_t *data;
    size_t size, capacity;
};

void buffer_grow(struct buffer *buffer, size_t extra);
void buffer_free(struct buffer *buffer);
/* Removes `count` bytes from the front. */
void buffer_consume(struct buffer *buffer, size_t count);
void buffer_format(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
/* Appends `text` with U+FFFD in place of each byte that is not part of valid UTF-8. */
void buffer_add_text(struct buffer *buffer, struct bytes text);
/* Appends seven bits per byte, low bits first. */
void buffer_add_varint(struct buffer *buffer, uint64_t value);

/* Makes room for `extra` bytes and returns where they go. Follow with buffer_commit(). */
static inline uint8_t *buffer_reserve(struct buffer *buffer, size_t extra)
{
    if (!buffer->data || buffer->capacity - buffer->size < extra)
        buffer_grow(buffer, extra);
    return buffer->data + buffer->size;
}

static inline void buffer_commit(struct buffer *buffer, const uint8_t *end)
{
    buffer->size = (size_t)(end - buffer->data);
}

/* Adds `extra` bytes for the caller to fill. */
static inline uint8_t *buffer_extend(struct buffer *buffer, size_t extra)
{
    uint8_t *at = buffer_reserve(buffer, extra);
    buffer->size += extra;
    return at;
}

static inline struct bytes buffer_bytes(const struct buffer *buffer)
{
    return (struct bytes){buffer->data, buffer->size};
}

static inline void buffer_add(struct buffer *buffer, struct bytes bytes)
{
    put_bytes(buffer_extend(buffer, bytes.size), bytes);
}

static inline void buffer_add_u8(struct buffer *buffer, uint8_t value)
{
    put_u8(buffer_extend(buffer, 1), value);
}

static inline void buffer_add_u16(struct buffer *buffer, uint16_t value)
{
    put_u16(buffer_extend(buffer, 2), value);
}

static inline void buffer_add_u32(struct buffer *buffer, uint32_t value)
{
    put_u32(buffer_extend(buffer, 4), value);
}

static inline void buffer_add_u64(struct buffer *buffer, uint64_t value)
{
    put_u64(buffer_extend(buffer, 8), value);
}

/* Appends a one-byte size and then the bytes, of which there may be at most 255. */
static inline void buffer_add_short(struct buffer *buffer, struct bytes bytes)
{
    assert(bytes.size <= UINT8_MAX);
    buffer_add_u8(buffer, (uint8_t)bytes.size);
    buffer_add(buffer, bytes);
}

/* Appends a four-byte size and then the bytes. */
static inline void buffer_add_long(struct buffer *buffer, struct bytes bytes)
{
    buffer_add_u32(buffer, (uint32_t)bytes.size);
    buffer_add(buffer, bytes);
}

/* Like buffer_add_long(), for bytes yet to be written: pass the result to buffer_end_long() after them. */
static inline size_t buffer_begin_long(struct buffer *buffer)
{
    buffer_extend(buffer, 4);
    return buffer->size;
}

static inline void buffer_end_long(struct buffer *buffer, size_t start)
{
    put_u32(buffer->data + start - 4, (uint32_t)(buffer->size - start));
}
