/* amqp10_types.h: the type system of AMQP 1.0, in wire form.
 *
 * A value is a code and what the code's high half calls for: 0, 1, 2, 4, 8 or 16 bytes, or a size and that many bytes.
 * Lists, maps and arrays begin those bytes with a count. Code zero puts a descriptor, itself a value, before a value.
 * Failure: the readers stay in bounds on any bytes, never recurse, and report through the scanner. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/scanner.h"

enum amqp10_code {
    AMQP10_DESCRIBED = 0x00,
    AMQP10_NULL = 0x40,
    AMQP10_TRUE = 0x41,
    AMQP10_FALSE = 0x42,
    AMQP10_UINT_ZERO = 0x43,
    AMQP10_ULONG_ZERO = 0x44,
    AMQP10_LIST_EMPTY = 0x45,
    AMQP10_UBYTE = 0x50,
    AMQP10_BYTE = 0x51,
    AMQP10_UINT_SMALL = 0x52,
    AMQP10_ULONG_SMALL = 0x53,
    AMQP10_INT_SMALL = 0x54,
    AMQP10_LONG_SMALL = 0x55,
    AMQP10_BOOLEAN = 0x56,
    AMQP10_USHORT = 0x60,
    AMQP10_SHORT = 0x61,
    AMQP10_UINT = 0x70,
    AMQP10_INT = 0x71,
    AMQP10_FLOAT = 0x72,
    AMQP10_ULONG = 0x80,
    AMQP10_LONG = 0x81,
    AMQP10_DOUBLE = 0x82,
    AMQP10_TIMESTAMP = 0x83,
    AMQP10_UUID = 0x98,
    /* These have a one-byte size and count. With AMQP10_WIDE added, four-byte ones. */
    AMQP10_BINARY = 0xA0,
    AMQP10_STRING = 0xA1,
    AMQP10_SYMBOL = 0xA3,
    AMQP10_LIST = 0xC0,
    AMQP10_MAP = 0xC1,
    AMQP10_ARRAY = 0xE0,
    AMQP10_WIDE = 0x10,
};

enum { AMQP10_UUID_SIZE = 16, AMQP10_URN_SIZE = 45 };

/* A value that was read. The alternative encodings of a type all get its plain code, such as AMQP10_UINT. */
struct amqp10_value {
    uint8_t code;
    uint32_t count;  /* Of a list, a map or an array. In a message we read the first two to their end, like RabbitMQ. */
    uint64_t number; /* The bits of what is up to eight bytes wide, sign-extended from a small form. */
    struct bytes bytes; /* Without size and count. */
};

/* Takes the code of the next value, passing over descriptors. */
uint8_t amqp10_scan_code(struct scanner *in);
/* Takes the rest of a value whose code is known, as it is for the elements of an array. */
void amqp10_scan_as(struct scanner *in, uint8_t code, struct amqp10_value *value);
/* Gives null if the scanner fails. */
void amqp10_scan(struct scanner *in, struct amqp10_value *value);

static inline bool amqp10_is_text(const struct amqp10_value *value)
{
    return value->code == AMQP10_STRING || value->code == AMQP10_SYMBOL || value->code == AMQP10_BINARY;
}

/* Whether the value fits into an AMQP 0-9-1 short string. */
static inline bool amqp10_is_short_text(const struct amqp10_value *value)
{
    return amqp10_is_text(value) && value->bytes.size <= UINT8_MAX;
}

bool amqp10_fits_string(struct bytes text);
bool amqp10_fits_symbol(struct bytes text);

enum { AMQP10_SIZED_HEAD_MAX = 5 };

static ALWAYS_INLINE uint8_t *amqp10_put_size(uint8_t *at, enum amqp10_code code, size_t size)
{
    if (size <= UINT8_MAX)
        return put_u8(put_u8(at, (uint8_t)code), (uint8_t)size);
    return put_u32(put_u8(at, (uint8_t)(code | AMQP10_WIDE)), (uint32_t)size);
}

/* For these two, `code` is AMQP10_BINARY, AMQP10_STRING or AMQP10_SYMBOL. The second leaves the bytes to the caller. */
static ALWAYS_INLINE void amqp10_add_sized(struct buffer *out, enum amqp10_code code, struct bytes bytes)
{
    uint8_t *at = buffer_reserve(out, AMQP10_SIZED_HEAD_MAX + bytes.size);
    buffer_commit(out, put_bytes(amqp10_put_size(at, code, bytes.size), bytes));
}

static inline void amqp10_add_size(struct buffer *out, enum amqp10_code code, size_t size)
{
    buffer_commit(out, amqp10_put_size(buffer_reserve(out, AMQP10_SIZED_HEAD_MAX), code, size));
}

static inline void amqp10_add_uint(struct buffer *out, uint32_t number)
{
    uint8_t *at = buffer_reserve(out, 1 + sizeof number);
    if (number > UINT8_MAX)
        at = put_u32(put_u8(at, AMQP10_UINT), number);
    else
        at = number ? put_u8(put_u8(at, AMQP10_UINT_SMALL), (uint8_t)number) : put_u8(at, AMQP10_UINT_ZERO);
    buffer_commit(out, at);
}

/* `code` is AMQP10_ULONG, AMQP10_LONG or AMQP10_TIMESTAMP. */
static inline void amqp10_add_u64(struct buffer *out, enum amqp10_code code, uint64_t number)
{
    put_u64(put_u8(buffer_extend(out, 1 + sizeof number), (uint8_t)code), number);
}

/* Appends a string if `text` is UTF-8, and a binary otherwise. */
void amqp10_add_text(struct buffer *out, struct bytes text);
/* Opens an AMQP10_LIST or an AMQP10_MAP. Pass the result to amqp10_end() after `count` values; a map's keys count. */
size_t amqp10_begin(struct buffer *out, enum amqp10_code code);
void amqp10_end(struct buffer *out, size_t start, size_t count);
/* Opens an array whose elements are written in their wide form, without a code. amqp10_begin_wide() opens such an
 * element that is a list or a map. Pass the result of either to amqp10_end_wide(). */
size_t amqp10_begin_array(struct buffer *out, enum amqp10_code code);
size_t amqp10_begin_wide(struct buffer *out);
void amqp10_end_wide(struct buffer *out, size_t start, size_t count);

/* These convert between a UUID and its "urn:uuid:" form, which is written in lower case. */
struct bytes amqp10_format_urn(uint8_t urn[AMQP10_URN_SIZE], const uint8_t uuid[AMQP10_UUID_SIZE]);
bool amqp10_parse_urn(struct bytes urn, uint8_t uuid[AMQP10_UUID_SIZE]);
