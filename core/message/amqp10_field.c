#include "core/message/amqp10_field.h"

/* Array elements can take no bytes at all. The count may exceed the array's size in bytes by only this much. */
enum { ARRAY_COUNT_SLACK = 16 };
/* Arrays of such arrays would grow fifty-fold. */
#define CONVERTED_SIZE_MAX (32 * MIB)

/* Numbers that the two protocols write alike. Where two rows share a side, the first is used. */
static const struct number {
    enum field_type type;
    enum amqp10_code code;
    uint8_t width;
} numbers[] = {
    {FIELD_INT32, AMQP10_INT, 4},       {FIELD_INT64, AMQP10_LONG, 8},  {FIELD_BOOLEAN, AMQP10_BOOLEAN, 1},
    {FIELD_INT8, AMQP10_BYTE, 1},       {FIELD_UINT8, AMQP10_UBYTE, 1}, {FIELD_INT16, AMQP10_SHORT, 2},
    {FIELD_UINT16, AMQP10_USHORT, 2},   {FIELD_UINT32, AMQP10_UINT, 4}, {FIELD_FLOAT, AMQP10_FLOAT, 4},
    {FIELD_DOUBLE, AMQP10_DOUBLE, 8},   {FIELD_VOID, AMQP10_NULL, 0},   {FIELD_INT64, AMQP10_ULONG, 8},
    {FIELD_INT64_SPEC, AMQP10_LONG, 8},
};

static enum amqp10_fit fit_at(struct field field, unsigned depth);

static enum amqp10_fit container_fit(struct field container, unsigned depth)
{
    if (depth > TABLE_DEPTH_MAX)
        return AMQP10_UNREPRESENTABLE;
    enum amqp10_fit worst = AMQP10_EXACT;
    struct scanner in = scanner_of(container.value);
    struct bytes key;
    for (struct field member; container_next(&in, container.type, &key, &member);) {
        enum amqp10_fit fit = amqp10_fits_symbol(key) ? fit_at(member, depth) : AMQP10_UNREPRESENTABLE;
        worst = MAX(worst, fit);
    }
    return worst;
}

/* `depth` is that of the table or array that holds the field. */
static enum amqp10_fit fit_at(struct field field, unsigned depth)
{
    switch (field.type) {
    case FIELD_BOOLEAN:
        return field.value.data[0] <= 1 ? AMQP10_EXACT : AMQP10_LOSSY;
    case FIELD_BINARY: /* Binaries come back as strings, since strings that are not UTF-8 travel as binaries. */
    case FIELD_INT64_SPEC:
        return AMQP10_LOSSY;
    case FIELD_TIMESTAMP:
        return load_u64(field.value.data) <= INT64_MAX / 1000 ? AMQP10_EXACT : AMQP10_UNREPRESENTABLE;
    case FIELD_DECIMAL: /* AMQP 1.0 has decimals, but stream clients cannot read them. */
        return AMQP10_UNREPRESENTABLE;
    case FIELD_ARRAY:
    case FIELD_TABLE:
        return container_fit(field, depth + 1);
    default:
        return AMQP10_EXACT;
    }
}

enum amqp10_fit amqp10_field_fit(struct field field)
{
    return fit_at(field, 1);
}

static void add_container(struct buffer *out, struct field container, enum amqp10_style style)
{
    bool keyed = container.type == FIELD_TABLE;
    if (style == AMQP10_COMPACT && !keyed && container.value.size == 0) {
        buffer_add_u8(out, AMQP10_LIST_EMPTY);
        return;
    }
    size_t start = amqp10_begin(out, keyed ? AMQP10_MAP : AMQP10_LIST), count = 0;
    struct scanner in = scanner_of(container.value);
    struct bytes key;
    for (struct field member; container_next(&in, container.type, &key, &member); count += keyed ? 2 : 1) {
        if (keyed)
            amqp10_add_sized(out, AMQP10_SYMBOL, key);
        amqp10_add_field(out, member, style);
    }
    amqp10_end(out, start, count);
}

/* Returns false if the number has no short form. */
static bool add_small_number(struct buffer *out, enum amqp10_code code, struct bytes value)
{
    if (code != AMQP10_UINT && code != AMQP10_INT && code != AMQP10_LONG)
        return false;
    uint8_t last = value.data[value.size - 1], extension = code != AMQP10_UINT && last >= 0x80 ? 0xFF : 0;
    for (size_t i = 0; i < value.size - 1; i++)
        if (value.data[i] != extension)
            return false;
    if (code == AMQP10_UINT && last == 0) {
        buffer_add_u8(out, AMQP10_UINT_ZERO);
        return true;
    }
    enum amqp10_code signed_code = code == AMQP10_INT ? AMQP10_INT_SMALL : AMQP10_LONG_SMALL;
    buffer_add_u8(out, (uint8_t)(code == AMQP10_UINT ? AMQP10_UINT_SMALL : signed_code));
    buffer_add_u8(out, last);
    return true;
}

static void add_boolean(struct buffer *out, bool value, enum amqp10_style style)
{
    if (style == AMQP10_COMPACT)
        put_u8(put_u8(buffer_extend(out, 2), AMQP10_BOOLEAN), value);
    else
        buffer_add_u8(out, value ? AMQP10_TRUE : AMQP10_FALSE);
}

static void add_number(struct buffer *out, struct field field, enum amqp10_style style)
{
    const struct number *number = numbers;
    while (number->type != field.type)
        number++;
    if (style == AMQP10_COMPACT && add_small_number(out, number->code, field.value))
        return;
    buffer_add_u8(out, (uint8_t)number->code);
    buffer_add(out, field.value);
}

void amqp10_add_field(struct buffer *out, struct field field, enum amqp10_style style)
{
    switch (field.type) {
    case FIELD_STRING:
        amqp10_add_text(out, field.value);
        break;
    case FIELD_BINARY:
        amqp10_add_sized(out, AMQP10_BINARY, field.value);
        break;
    case FIELD_BOOLEAN:
        add_boolean(out, field_is_true(field), style);
        break;
    case FIELD_TIMESTAMP:
        buffer_add_u8(out, AMQP10_TIMESTAMP);
        buffer_add_u64(out, load_u64(field.value.data) * 1000);
        break;
    case FIELD_ARRAY:
    case FIELD_TABLE:
        add_container(out, field, style);
        break;
    default:
        add_number(out, field, style);
    }
}

/* From AMQP 1.0 to AMQP 0-9-1. Each function below appends a field, or nothing, and returns false for malformed
 * input. */
static bool convert(struct buffer *out, const struct amqp10_value *value, unsigned depth);

static bool convert_entry(struct buffer *out, struct bytes key, const struct amqp10_value *value, unsigned depth)
{
    size_t before_key = out->size;
    buffer_add_short(out, key);
    size_t after_key = out->size;
    bool valid = convert(out, value, depth);
    if (out->size == after_key)
        out->size = before_key;
    return valid;
}

static bool convert_member(struct buffer *out, struct scanner *in, bool keyed, unsigned depth)
{
    struct amqp10_value first;
    amqp10_scan(in, &first);
    if (!keyed)
        return convert(out, &first, depth);
    struct amqp10_value value;
    amqp10_scan(in, &value);
    return !amqp10_is_short_text(&first) || convert_entry(out, first.bytes, &value, depth);
}

static bool convert_elements(struct buffer *out, struct scanner *in, uint32_t count, unsigned depth)
{
    uint8_t code = count ? amqp10_scan_code(in) : AMQP10_NULL;
    for (uint32_t i = 0; i < count && !in->failed; i++) {
        struct amqp10_value element;
        amqp10_scan_as(in, code, &element);
        if (!convert(out, &element, depth))
            return false;
    }
    return true;
}

static bool convert_container(struct buffer *out, const struct amqp10_value *container, unsigned depth)
{
    bool array = container->code == AMQP10_ARRAY, keyed = container->code == AMQP10_MAP;
    if (depth > TABLE_DEPTH_MAX || (array && container->count > container->bytes.size + ARRAY_COUNT_SLACK))
        return true;
    buffer_add_u8(out, keyed ? FIELD_TABLE : FIELD_ARRAY);
    size_t start = buffer_begin_long(out);
    struct scanner in = scanner_of(container->bytes);
    bool valid = !array || convert_elements(out, &in, container->count, depth);
    while (!array && valid && in.rest.size)
        valid = convert_member(out, &in, keyed, depth);
    buffer_end_long(out, start);
    return valid && !in.failed;
}

static void convert_number(struct buffer *out, enum field_type type, uint64_t bits, size_t width)
{
    uint8_t big_endian[sizeof bits];
    put_u64(big_endian, bits);
    array_add(out, (struct field){type, {big_endian + sizeof bits - width, width}});
}

static bool convert(struct buffer *out, const struct amqp10_value *value, unsigned depth)
{
    uint8_t urn[AMQP10_URN_SIZE];
    if (out->size > CONVERTED_SIZE_MAX)
        return false;
    switch (value->code) {
    case AMQP10_STRING:
    case AMQP10_SYMBOL:
    case AMQP10_BINARY:
        array_add(out, (struct field){FIELD_STRING, value->bytes});
        return true;
    case AMQP10_UUID:
        array_add(out, (struct field){FIELD_STRING, amqp10_format_urn(urn, value->bytes.data)});
        return true;
    case AMQP10_TIMESTAMP:
        convert_number(out, FIELD_TIMESTAMP, (uint64_t)((int64_t)value->number / 1000), sizeof value->number);
        return true;
    case AMQP10_LIST:
    case AMQP10_MAP:
    case AMQP10_ARRAY:
        return convert_container(out, value, depth + 1);
    default:
        break;
    }
    for (const struct number *number = numbers; number < numbers + LENGTH(numbers); number++) {
        if (number->code == value->code) {
            convert_number(out, number->type, value->number, number->width);
            break;
        }
    }
    return true;
}

bool amqp10_add_header(struct buffer *table, struct bytes key, const struct amqp10_value *value)
{
    return convert_entry(table, key, value, 1);
}
