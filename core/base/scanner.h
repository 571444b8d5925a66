/* scanner.h: reads what buffer.h writes, from bytes that are not trusted.
 * Failure: reading past the end yields zeros and sets `failed`, which stays set, so that one check serves a parse. */
#pragma once

#include "core/base/bytes.h"

struct scanner {
    struct bytes rest;
    bool failed;
};

static inline struct scanner scanner_of(struct bytes bytes)
{
    return (struct scanner){.rest = bytes};
}

static inline void scanner_fail(struct scanner *in)
{
    in->failed = true;
    in->rest.size = 0;
}

/* Whether exactly all of the input has been read. */
static inline bool scanner_done(const struct scanner *in)
{
    return !in->failed && in->rest.size == 0;
}

static ALWAYS_INLINE struct bytes scan_bytes(struct scanner *in, size_t size)
{
    if (size > in->rest.size) {
        scanner_fail(in);
        return BYTES("");
    }
    struct bytes taken = {in->rest.data, size};
    in->rest = bytes_skip(in->rest, size);
    return taken;
}

static ALWAYS_INLINE uint8_t scan_u8(struct scanner *in)
{
    struct bytes bytes = scan_bytes(in, 1);
    return bytes.size ? bytes.data[0] : 0;
}

static ALWAYS_INLINE uint16_t scan_u16(struct scanner *in)
{
    struct bytes bytes = scan_bytes(in, 2);
    return bytes.size ? load_u16(bytes.data) : 0;
}

static ALWAYS_INLINE uint32_t scan_u32(struct scanner *in)
{
    struct bytes bytes = scan_bytes(in, 4);
    return bytes.size ? load_u32(bytes.data) : 0;
}

static ALWAYS_INLINE uint64_t scan_u64(struct scanner *in)
{
    struct bytes bytes = scan_bytes(in, 8);
    return bytes.size ? load_u64(bytes.data) : 0;
}

static ALWAYS_INLINE struct bytes scan_short(struct scanner *in)
{
    return scan_bytes(in, scan_u8(in));
}

static ALWAYS_INLINE struct bytes scan_long(struct scanner *in)
{
    return scan_bytes(in, scan_u32(in));
}

static inline uint64_t scan_varint(struct scanner *in)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = scan_u8(in);
        if (shift == 63 && byte > 1)
            break;
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return value;
    }
    scanner_fail(in);
    return 0;
}
