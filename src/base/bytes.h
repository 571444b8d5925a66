/* bytes.h: a borrowed run of bytes, and big-endian integers. Names from clients may hold any byte, NUL included. */
#pragma once

#include <endian.h>
#include <string.h>

#include "base/common.h"

struct bytes {
    const uint8_t *data;
    size_t size;
};

#define BYTES(literal) ((struct bytes){(const uint8_t *)"" literal, sizeof(literal) - 1})
/* The two arguments of a "%.*s". */
#define BYTES_ARGS(bytes) (int)(bytes).size, (bytes).data ? (const char *)(bytes).data : ""

static inline struct bytes bytes_of(const char *text)
{
    return (struct bytes){(const uint8_t *)text, strlen(text)};
}

static inline bool bytes_equal(struct bytes a, struct bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool bytes_start_with(struct bytes bytes, struct bytes prefix)
{
    return bytes.size >= prefix.size && bytes_equal((struct bytes){bytes.data, prefix.size}, prefix);
}

static inline struct bytes bytes_skip(struct bytes bytes, size_t count)
{
    return count ? (struct bytes){bytes.data + count, bytes.size - count} : bytes;
}

/* Takes what precedes the first `separator`, or all there is, and the separator too. */
struct bytes bytes_take_word(struct bytes *rest, uint8_t separator);
/* Orders like memcmp, with a prefix before what extends it. */
int bytes_compare(struct bytes a, struct bytes b);
/* The copy ends with a NUL that its size does not count. Release it with bytes_free(). */
struct bytes bytes_copy(struct bytes bytes);
void bytes_free(struct bytes bytes);
/* Accepts decimal digits only, and no value above UINT64_MAX. */
bool bytes_to_u64(struct bytes text, uint64_t *value);
/* The size of the longest prefix that is valid UTF-8. */
size_t bytes_utf8_prefix(struct bytes bytes);
uint32_t bytes_crc32(uint32_t crc, struct bytes bytes);

static inline uint16_t load_u16(const uint8_t *at)
{
    uint16_t value;
    memcpy(&value, at, sizeof value);
    return be16toh(value);
}

static inline uint32_t load_u32(const uint8_t *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return be32toh(value);
}

static inline uint64_t load_u64(const uint8_t *at)
{
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return be64toh(value);
}

/* Each of these returns the position after what it wrote. */
static inline uint8_t *put_u8(uint8_t *at, uint8_t value)
{
    *at = value;
    return at + 1;
}

static inline uint8_t *put_u16(uint8_t *at, uint16_t value)
{
    value = htobe16(value);
    memcpy(at, &value, sizeof value);
    return at + sizeof value;
}

static inline uint8_t *put_u32(uint8_t *at, uint32_t value)
{
    value = htobe32(value);
    memcpy(at, &value, sizeof value);
    return at + sizeof value;
}

static inline uint8_t *put_u64(uint8_t *at, uint64_t value)
{
    value = htobe64(value);
    memcpy(at, &value, sizeof value);
    return at + sizeof value;
}

static inline uint8_t *put_bytes(uint8_t *at, struct bytes bytes)
{
    /* Hides the range of the size. Knowing it to be below 256, GCC copies with a string instruction, which is slower
     * than the C library on the short names that most copies are. */
    size_t size = bytes.size;
    if (!__builtin_constant_p(size))
        __asm__("" : "+r"(size));
    if (bytes.size)
        memcpy(at, bytes.data, size);
    return at + bytes.size;
}
