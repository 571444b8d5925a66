#include "core/message/table.h"

enum { SIZED = UINT8_MAX };

/* A type is known if it has a name. */
static const struct {
    const char *name;
    uint8_t width;
} types[UINT8_MAX + 1] = {
    [FIELD_BOOLEAN] = {"bool", 1},         [FIELD_INT8] = {"byte", 1},
    [FIELD_UINT8] = {"unsignedbyte", 1},   [FIELD_INT16] = {"short", 2},
    [FIELD_UINT16] = {"unsignedshort", 2}, [FIELD_INT32] = {"signedint", 4},
    [FIELD_UINT32] = {"unsignedint", 4},   [FIELD_INT64] = {"long", 8},
    [FIELD_INT64_SPEC] = {"long", 8},      [FIELD_FLOAT] = {"float", 4},
    [FIELD_DOUBLE] = {"double", 8},        [FIELD_DECIMAL] = {"decimal", 5},
    [FIELD_TIMESTAMP] = {"timestamp", 8},  [FIELD_STRING] = {"longstr", SIZED},
    [FIELD_BINARY] = {"binary", SIZED},    [FIELD_ARRAY] = {"array", SIZED},
    [FIELD_TABLE] = {"table", SIZED},      [FIELD_VOID] = {"void", 0},
};

const char *field_type_name(enum field_type type)
{
    return types[type].name;
}

static bool scan_field(struct scanner *in, struct field *field)
{
    uint8_t tag = scan_u8(in);
    if (!types[tag].name)
        scanner_fail(in);
    field->type = tag;
    field->value = types[tag].width == SIZED ? scan_long(in) : scan_bytes(in, types[tag].width);
    return !in->failed;
}

bool array_next(struct scanner *array, struct field *field)
{
    return array->rest.size > 0 && scan_field(array, field);
}

bool table_next(struct scanner *table, struct bytes *key, struct field *field)
{
    if (table->rest.size == 0)
        return false;
    *key = scan_short(table);
    return scan_field(table, field);
}

bool container_next(struct scanner *in, enum field_type type, struct bytes *key, struct field *field)
{
    *key = BYTES("");
    return type == FIELD_TABLE ? table_next(in, key, field) : array_next(in, field);
}

static enum table_fault check_nested(struct field container, unsigned depth)
{
    if (depth > TABLE_DEPTH_MAX)
        return TABLE_TOO_DEEP;
    struct scanner in = scanner_of(container.value);
    struct bytes key;
    for (struct field field; container_next(&in, container.type, &key, &field);) {
        if (field.type != FIELD_TABLE && field.type != FIELD_ARRAY)
            continue;
        enum table_fault fault = check_nested(field, depth + 1);
        if (fault != TABLE_VALID)
            return fault;
    }
    return in.failed ? TABLE_MALFORMED : TABLE_VALID;
}

enum table_fault table_check(struct bytes table)
{
    return check_nested((struct field){FIELD_TABLE, table}, 1);
}

size_t table_count(struct bytes table)
{
    struct scanner in = scanner_of(table);
    struct bytes key;
    size_t count = 0;
    for (struct field field; table_next(&in, &key, &field);)
        count++;
    return count;
}

bool table_find(struct bytes table, struct bytes key, struct field *field)
{
    struct scanner in = scanner_of(table);
    for (struct bytes found; table_next(&in, &found, field);)
        if (bytes_equal(found, key))
            return true;
    return false;
}

static int compare_entries(const void *left, const void *right)
{
    const struct table_entry *a = left, *b = right;
    int order = bytes_compare(a->key, b->key);
    /* Repeated keys keep their order, so that the first stays the one that counts. */
    return order ? order : (a->key.data > b->key.data) - (a->key.data < b->key.data);
}

void table_sort(struct ring *entries, struct bytes table)
{
    entries->head = entries->count = 0;
    struct scanner in = scanner_of(table);
    for (struct table_entry entry; table_next(&in, &entry.key, &entry.field);)
        RING_PUSH(entries, struct table_entry) = entry;
    ring_sort(entries, compare_entries, false);
}

void table_add_sorted(struct buffer *out, struct bytes table)
{
    struct ring entries = RING_OF(struct table_entry);
    table_sort(&entries, table);
    RING_EACH (entry, &entries, const struct table_entry)
        table_add(out, entry->key, entry->field);
    ring_free(&entries);
}

void table_add_merged(struct buffer *out, struct bytes table, struct bytes newer)
{
    struct scanner in = scanner_of(table);
    struct bytes key;
    for (struct field field, replacement; table_next(&in, &key, &field);)
        if (!table_find(newer, key, &replacement))
            table_add(out, key, field);
    buffer_add(out, newer);
}

struct bytes table_string(struct bytes table, struct bytes key)
{
    struct field field;
    return table_find(table, key, &field) && field.type == FIELD_STRING ? field.value : BYTES("");
}

int64_t table_integer(struct bytes table, struct bytes key, int64_t fallback)
{
    struct field field;
    int64_t value;
    return table_find(table, key, &field) && field_to_integer(field, &value) ? value : fallback;
}

void table_add_without(struct buffer *out, struct bytes table, struct bytes key)
{
    struct scanner in = scanner_of(table);
    struct bytes other;
    for (struct field field; table_next(&in, &other, &field);)
        if (!bytes_equal(other, key))
            table_add(out, other, field);
}

void table_update(struct bytes *table, struct bytes newer)
{
    struct buffer merged = {0};
    table_add_merged(&merged, *table, newer);
    bytes_free(*table);
    *table = buffer_bytes(&merged);
}

bool field_to_integer(struct field field, int64_t *value)
{
    const uint8_t *at = field.value.data;
    switch (field.type) {
    case FIELD_INT8:
        *value = at[0] < 0x80 ? at[0] : at[0] - 0x100;
        return true;
    case FIELD_UINT8:
        *value = at[0];
        return true;
    case FIELD_INT16:
        *value = (int16_t)load_u16(at);
        return true;
    case FIELD_UINT16:
        *value = load_u16(at);
        return true;
    case FIELD_INT32:
        *value = (int32_t)load_u32(at);
        return true;
    case FIELD_UINT32:
        *value = load_u32(at);
        return true;
    case FIELD_INT64:
    case FIELD_INT64_SPEC:
        *value = (int64_t)load_u64(at);
        return true;
    default:
        return false;
    }
}

bool field_to_double(struct field field, double *value)
{
    if (field.type == FIELD_FLOAT) {
        uint32_t bits = load_u32(field.value.data);
        float narrow;
        memcpy(&narrow, &bits, sizeof narrow);
        *value = narrow;
    } else if (field.type == FIELD_DOUBLE) {
        uint64_t bits = load_u64(field.value.data);
        memcpy(value, &bits, sizeof *value);
    }
    return field.type == FIELD_FLOAT || field.type == FIELD_DOUBLE;
}

bool field_is_true(struct field field)
{
    return field.type == FIELD_BOOLEAN && field.value.data[0] != 0;
}

static bool to_whole_number(struct field field, int64_t *value)
{
    if (field.type == FIELD_TIMESTAMP)
        field.type = FIELD_INT64;
    return field_to_integer(field, value);
}

static bool is_text(struct field field)
{
    return field.type == FIELD_STRING || field.type == FIELD_BINARY;
}

bool field_equal(struct field a, struct field b)
{
    if (is_text(a) && is_text(b))
        return bytes_equal(a.value, b.value);
    int64_t whole_a, whole_b;
    if (to_whole_number(a, &whole_a) && to_whole_number(b, &whole_b))
        return whole_a == whole_b;
    double real_a, real_b;
    if (field_to_double(a, &real_a) && field_to_double(b, &real_b) && real_a == real_b)
        return true;
    if (a.type != b.type)
        return false;
    return a.type == FIELD_BOOLEAN ? field_is_true(a) == field_is_true(b) : bytes_equal(a.value, b.value);
}

void field_format(struct buffer *out, struct field field)
{
    int64_t whole;
    double real;
    if (to_whole_number(field, &whole))
        buffer_format(out, "%" PRId64, whole);
    else if (field_to_double(field, &real))
        buffer_format(out, "%.15g", real);
    else if (is_text(field))
        buffer_add(out, field.value);
    else if (field.type == FIELD_BOOLEAN)
        buffer_add(out, field_is_true(field) ? BYTES("true") : BYTES("false"));
    else if (field.type == FIELD_DECIMAL)
        buffer_format(out, "%" PRIu32 "e-%u", load_u32(field.value.data + 1), field.value.data[0]);
    else
        buffer_add(out, field.type == FIELD_VOID ? BYTES("undefined") : BYTES("..."));
}

void array_add(struct buffer *out, struct field field)
{
    buffer_add_u8(out, (uint8_t)field.type);
    if (types[field.type].width == SIZED)
        buffer_add_long(out, field.value);
    else
        buffer_add(out, field.value);
}

void table_add(struct buffer *out, struct bytes key, struct field field)
{
    buffer_add_short(out, key);
    array_add(out, field);
}

void table_add_string(struct buffer *out, struct bytes key, struct bytes value)
{
    table_add(out, key, (struct field){FIELD_STRING, value});
}

void table_add_boolean(struct buffer *out, struct bytes key, bool value)
{
    uint8_t byte = value;
    table_add(out, key, (struct field){FIELD_BOOLEAN, {&byte, 1}});
}

void table_add_u64(struct buffer *out, struct bytes key, enum field_type type, uint64_t value)
{
    buffer_add_short(out, key);
    buffer_add_u8(out, (uint8_t)type);
    buffer_add_u64(out, value);
}

size_t table_begin(struct buffer *out, struct bytes key, enum field_type type)
{
    buffer_add_short(out, key);
    buffer_add_u8(out, (uint8_t)type);
    return buffer_begin_long(out);
}

struct bytes field_text(struct field field, struct buffer *scratch)
{
    if (field.type == FIELD_STRING || field.type == FIELD_BINARY || field.type == FIELD_ARRAY ||
        field.type == FIELD_TABLE)
        return field.value;
    scratch->size = 0;
    field_format(scratch, field);
    return buffer_bytes(scratch);
}
