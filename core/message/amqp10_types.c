#include "core/message/amqp10_types.h"

#include "core/base/percent.h"

enum { NARROW_HEAD_SIZE = 2, WIDE_HEAD_SIZE = 8 };

static const uint8_t urn_pattern[AMQP10_URN_SIZE + 1] = "urn:uuid:xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

uint8_t amqp10_scan_code(struct scanner *in)
{
    struct amqp10_value descriptor;
    uint8_t code;
    while ((code = scan_u8(in)) == AMQP10_DESCRIBED && !in->failed)
        amqp10_scan_as(in, scan_u8(in), &descriptor);
    return code;
}

static void use_plain_code(struct amqp10_value *value)
{
    switch (value->code) {
    case AMQP10_TRUE:
    case AMQP10_FALSE:
        value->number = value->code == AMQP10_TRUE;
        value->code = AMQP10_BOOLEAN;
        break;
    case AMQP10_UINT_ZERO:
    case AMQP10_UINT_SMALL:
        value->code = AMQP10_UINT;
        break;
    case AMQP10_ULONG_ZERO:
    case AMQP10_ULONG_SMALL:
        value->code = AMQP10_ULONG;
        break;
    case AMQP10_INT_SMALL:
    case AMQP10_LONG_SMALL:
        value->number -= value->number < 0x80 ? 0 : 0x100;
        value->code = value->code == AMQP10_INT_SMALL ? AMQP10_INT : AMQP10_LONG;
        break;
    case AMQP10_LIST_EMPTY:
        value->code = AMQP10_LIST;
        break;
    default:
        break;
    }
}

static void scan_fixed(struct scanner *in, struct amqp10_value *value)
{
    unsigned width_class = (unsigned)(value->code - AMQP10_NULL) >> 4;
    value->bytes = scan_bytes(in, (1U << width_class) / 2);
    for (size_t i = 0; i < value->bytes.size; i++)
        value->number = value->number << 8 | value->bytes.data[i];
    use_plain_code(value);
}

static inline void scan_sized(struct scanner *in, struct amqp10_value *value)
{
    bool wide = value->code & AMQP10_WIDE;
    value->code &= (uint8_t)~AMQP10_WIDE;
    size_t size = wide ? scan_u32(in) : scan_u8(in);
    if (value->code >= AMQP10_LIST) {
        /* A size too small for the count wraps around, and is then too large. */
        size -= wide ? 4 : 1;
        value->count = wide ? scan_u32(in) : scan_u8(in);
    }
    value->bytes = scan_bytes(in, size);
}

void amqp10_scan_as(struct scanner *in, uint8_t code, struct amqp10_value *value)
{
    *value = (struct amqp10_value){.code = code};
    if (code >= AMQP10_BINARY)
        scan_sized(in, value);
    else if (code >= AMQP10_NULL)
        scan_fixed(in, value);
    else
        scanner_fail(in);
    /* A truncated value must not pass for a value of its type. */
    if (in->failed)
        value->code = AMQP10_NULL;
}

void amqp10_scan(struct scanner *in, struct amqp10_value *value)
{
    amqp10_scan_as(in, amqp10_scan_code(in), value);
}

bool amqp10_fits_string(struct bytes text)
{
    return bytes_utf8_prefix(text) == text.size;
}

bool amqp10_fits_symbol(struct bytes text)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] >= 0x80)
            return false;
    return true;
}

void amqp10_add_text(struct buffer *out, struct bytes text)
{
    amqp10_add_sized(out, amqp10_fits_string(text) ? AMQP10_STRING : AMQP10_BINARY, text);
}

size_t amqp10_begin(struct buffer *out, enum amqp10_code code)
{
    put_u8(buffer_extend(out, 1 + NARROW_HEAD_SIZE), (uint8_t)code);
    return out->size;
}

void amqp10_end(struct buffer *out, size_t start, size_t count)
{
    size_t size = out->size - start;
    if (size < UINT8_MAX) {
        put_u8(put_u8(out->data + start - NARROW_HEAD_SIZE, (uint8_t)(size + 1)), (uint8_t)count);
        return;
    }
    buffer_extend(out, WIDE_HEAD_SIZE - NARROW_HEAD_SIZE);
    uint8_t *head = out->data + start - NARROW_HEAD_SIZE;
    memmove(head + WIDE_HEAD_SIZE, head + NARROW_HEAD_SIZE, size);
    head[-1] |= AMQP10_WIDE;
    put_u32(put_u32(head, (uint32_t)size + 4), (uint32_t)count);
}

size_t amqp10_begin_array(struct buffer *out, enum amqp10_code code)
{
    buffer_add_u8(out, AMQP10_ARRAY | AMQP10_WIDE);
    size_t start = amqp10_begin_wide(out);
    buffer_add_u8(out, (uint8_t)(code | AMQP10_WIDE));
    return start;
}

size_t amqp10_begin_wide(struct buffer *out)
{
    size_t start = buffer_begin_long(out);
    buffer_add_u32(out, 0);
    return start;
}

void amqp10_end_wide(struct buffer *out, size_t start, size_t count)
{
    put_u32(out->data + start, (uint32_t)count);
    buffer_end_long(out, start);
}

struct bytes amqp10_format_urn(uint8_t urn[AMQP10_URN_SIZE], const uint8_t uuid[AMQP10_UUID_SIZE])
{
    for (size_t i = 0, digit = 0; i < AMQP10_URN_SIZE; i++) {
        urn[i] = urn_pattern[i];
        if (urn_pattern[i] == 'x') {
            urn[i] = (uint8_t) "0123456789abcdef"[digit % 2 ? uuid[digit / 2] & 0xF : uuid[digit / 2] >> 4];
            digit++;
        }
    }
    return (struct bytes){urn, AMQP10_URN_SIZE};
}

bool amqp10_parse_urn(struct bytes urn, uint8_t uuid[AMQP10_UUID_SIZE])
{
    if (urn.size != AMQP10_URN_SIZE)
        return false;
    for (size_t i = 0, digit = 0; i < AMQP10_URN_SIZE; i++) {
        if (urn_pattern[i] != 'x') {
            if (urn.data[i] != urn_pattern[i])
                return false;
            continue;
        }
        int value = hex_digit_value(urn.data[i]);
        if (value < 0)
            return false;
        uuid[digit / 2] = (uint8_t)(digit % 2 ? uuid[digit / 2] | value : value << 4);
        digit++;
    }
    return true;
}
