#include "core/base/buffer.h"

enum { SMALLEST_CAPACITY = 128 };

void buffer_grow(struct buffer *buffer, size_t extra)
{
    buffer->capacity = MAX(buffer->size + extra, MAX(2 * buffer->capacity, SMALLEST_CAPACITY));
    buffer->data = xrealloc(buffer->data, buffer->capacity);
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

void buffer_consume(struct buffer *buffer, size_t count)
{
    assert(count <= buffer->size);
    buffer->size -= count;
    if (count && buffer->size)
        memmove(buffer->data, buffer->data + count, buffer->size);
}

void buffer_format(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args);
    va_end(args);
    va_start(args, format);
    vsnprintf((char *)buffer_reserve(buffer, size + 1), size + 1, format, args);
    va_end(args);
    buffer->size += size;
}

void buffer_add_varint(struct buffer *buffer, uint64_t value)
{
    uint8_t *at = buffer_reserve(buffer, 10);
    for (; value >= 0x80; value >>= 7)
        at = put_u8(at, (uint8_t)(value | 0x80));
    buffer_commit(buffer, put_u8(at, (uint8_t)value));
}

void buffer_add_text(struct buffer *buffer, struct bytes text)
{
    while (text.size) {
        size_t valid = bytes_utf8_prefix(text);
        buffer_add(buffer, valid ? (struct bytes){text.data, valid} : BYTES("\xEF\xBF\xBD"));
        text = bytes_skip(text, MAX(valid, 1));
    }
}
