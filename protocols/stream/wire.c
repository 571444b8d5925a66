#include "protocols/stream/wire.h"

#include "core/message/table.h"

struct bytes wire_scan_string(struct scanner *in)
{
    uint16_t size = scan_u16(in);
    return scan_bytes(in, size == UINT16_MAX ? 0 : size);
}

struct bytes wire_scan_bytes(struct scanner *in)
{
    uint32_t size = scan_u32(in);
    return scan_bytes(in, size == UINT32_MAX ? 0 : size);
}

struct ring wire_scan_list(struct scanner *in)
{
    struct ring strings = RING_OF(struct bytes);
    for (uint32_t left = scan_u32(in); left > 0 && !in->failed; left--)
        RING_PUSH(&strings, struct bytes) = wire_scan_string(in);
    return strings;
}

struct bytes wire_scan_map(struct scanner *in)
{
    struct buffer table = {0};
    for (uint32_t left = scan_u32(in); left > 0 && !in->failed; left--) {
        struct bytes key = wire_scan_string(in), value = wire_scan_string(in);
        if (key.size <= UINT8_MAX)
            table_add_string(&table, key, value);
    }
    return buffer_bytes(&table);
}

struct stream_start wire_scan_start(struct scanner *in)
{
    struct stream_start start = {.kind = scan_u16(in)};
    if (start.kind > START_TIME)
        scanner_fail(in);
    if (start.kind >= START_OFFSET)
        start.value = scan_u64(in);
    if (start.kind == START_TIME && start.value > INT64_MAX)
        start.value = 0;
    return start;
}

static void skip_strings(struct scanner *in, uint64_t count)
{
    for (; count > 0 && !in->failed; count--)
        wire_scan_string(in);
}

static void skip_field(struct scanner *in, char letter)
{
    enum { VERSIONS_SIZE = 6 };
    if (letter == 's')
        wire_scan_string(in);
    else if (letter == 'b')
        wire_scan_bytes(in);
    else if (letter == 'l' || letter == 'm')
        skip_strings(in, (uint64_t)scan_u32(in) * (letter == 'm' ? 2 : 1));
    else if (letter == 'o')
        wire_scan_start(in);
    else if (letter == 'v')
        scan_bytes(in, (size_t)scan_u32(in) * VERSIONS_SIZE);
    else if (letter != '?')
        scan_bytes(in, (size_t)(letter - '0'));
}

bool wire_check(struct bytes fields, const char *layout)
{
    struct scanner in = scanner_of(fields);
    for (; *layout && (*layout != '?' || in.rest.size); layout++)
        skip_field(&in, *layout);
    return !in.failed;
}

enum stream_code wire_code_of(const struct error *err)
{
    static const enum stream_code codes[ERROR_CODE_COUNT] = {
        [ERROR_DENIED] = CODE_ACCESS_REFUSED,       [ERROR_NOT_FOUND] = CODE_NO_STREAM,
        [ERROR_EXISTS] = CODE_STREAM_EXISTS,        [ERROR_CONFLICT] = CODE_STREAM_EXISTS,
        [ERROR_INVALID] = CODE_PRECONDITION_FAILED, [ERROR_UNAVAILABLE] = CODE_NOT_AVAILABLE};
    return codes[err->code] ? codes[err->code] : CODE_INTERNAL_ERROR;
}

size_t wire_begin(struct buffer *out, unsigned key, uint16_t version)
{
    size_t frame = buffer_begin_long(out);
    buffer_add_u16(out, (uint16_t)key);
    buffer_add_u16(out, version);
    return frame;
}

void wire_add_string(struct buffer *out, struct bytes text)
{
    buffer_add_u16(out, (uint16_t)text.size);
    buffer_add(out, text);
}

void wire_add_map(struct buffer *out, struct bytes table)
{
    size_t count_at = out->size;
    uint32_t count = 0;
    struct bytes key;
    struct field field;
    buffer_add_u32(out, 0);
    for (struct scanner in = scanner_of(table); table_next(&in, &key, &field); count++) {
        wire_add_string(out, key);
        if (field.type == FIELD_STRING)
            buffer_add_u16(out, (uint16_t)field.value.size);
        buffer_add(out, field.value);
    }
    put_u32(out->data + count_at, count);
}
