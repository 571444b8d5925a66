#include "support/literals.h"

/* Keeps the allocations reachable, so that the leak checker reports only those of the code under test. */
static struct ring kept = {.item_size = sizeof(void *)};

struct bytes literal_keep(struct buffer *buffer)
{
    struct bytes bytes = buffer_bytes(buffer);
    RING_PUSH(&kept, void *) = buffer->data;
    *buffer = (struct buffer){0};
    return bytes;
}

struct bytes literal_table(const struct table_entry *entries, size_t count)
{
    struct buffer table = {0};
    for (size_t i = 0; i < count; i++)
        table_add(&table, entries[i].key, entries[i].field);
    return literal_keep(&table);
}

struct bytes literal_array(const struct field *fields, size_t count)
{
    struct buffer array = {0};
    for (size_t i = 0; i < count; i++)
        array_add(&array, fields[i]);
    return literal_keep(&array);
}

static struct field number(enum field_type type, uint64_t bits, size_t width)
{
    struct buffer value = {0};
    buffer_add_u64(&value, bits);
    return (struct field){type, bytes_skip(literal_keep(&value), sizeof bits - width)};
}

struct field field_string(const char *text)
{
    return (struct field){FIELD_STRING, bytes_of(text)};
}

struct field field_int(int32_t value)
{
    return number(FIELD_INT32, (uint64_t)value, sizeof value);
}

struct field field_long(int64_t value)
{
    return number(FIELD_INT64, (uint64_t)value, sizeof value);
}

struct field field_timestamp(uint64_t seconds)
{
    return number(FIELD_TIMESTAMP, seconds, sizeof seconds);
}

struct field field_array(struct bytes array)
{
    return (struct field){FIELD_ARRAY, array};
}

struct field field_table(struct bytes table)
{
    return (struct field){FIELD_TABLE, table};
}

struct message *literal_message(const char *routing_key, struct bytes headers, struct bytes bcc)
{
    struct properties properties = {0};
    if (headers.size)
        properties_set(&properties, PROPERTY_HEADERS, headers);
    struct message_parts parts = {.routing_key = bytes_of(routing_key), .bcc = bcc, .body = BYTES("body")};
    return message_compose(&parts, &properties);
}

const char *escaped(struct bytes bytes)
{
    struct buffer text = {0};
    for (size_t i = 0; i < bytes.size; i++)
        buffer_format(&text, bytes.data[i] >= ' ' && bytes.data[i] <= '~' ? "%c" : "\\x%02X", bytes.data[i]);
    buffer_add_u8(&text, 0);
    return (const char *)literal_keep(&text).data;
}

void assert_bytes_at(struct bytes actual, struct bytes expected, const char *file, int line)
{
    if (!bytes_equal(actual, expected))
        cr_assert_fail("%s:%d: got \"%s\", expected \"%s\"", file, line, escaped(actual), escaped(expected));
}

void assert_error_at(const struct error *err, enum error_code code, const char *text, const char *file, int line)
{
    cr_assert(err->code == code && strcmp(err->text, text) == 0, "%s:%d: got %d \"%s\", expected %d \"%s\"", file, line,
              err->code, err->text, code, text);
}

static void add_number(struct buffer *out, uint64_t value, size_t width)
{
    while (width--)
        buffer_add_u8(out, (uint8_t)(value >> 8 * width));
}

void pack_into(struct buffer *out, const char *layout, va_list arguments)
{
    for (const char *letter = layout; *letter; letter++) {
        if (*letter == '8') {
            buffer_add_u64(out, va_arg(arguments, uint64_t));
        } else if (strchr("124", *letter)) {
            add_number(out, va_arg(arguments, unsigned), (size_t)(*letter - '0'));
        } else {
            struct bytes bytes =
                strchr("Tr", *letter) ? va_arg(arguments, struct bytes) : bytes_of(va_arg(arguments, const char *));
            add_number(out, bytes.size, *letter == 's' ? 1 : *letter == 'S' ? 2 : strchr("LT", *letter) ? 4 : 0);
            buffer_add(out, bytes);
        }
    }
}

struct bytes pack(const char *layout, ...)
{
    struct buffer out = {0};
    va_list arguments;
    va_start(arguments, layout);
    pack_into(&out, layout, arguments);
    va_end(arguments);
    return literal_keep(&out);
}
