#include "support/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/check.h"

amqp_table_t table_of(const amqp_table_entry_t *entries, size_t count)
{
    return (amqp_table_t){(int)count, scratch_copy(entries, count * sizeof *entries)};
}

amqp_field_value_t table_array(const amqp_field_value_t *values, size_t count)
{
    return VALUE(ARRAY, array, {(int)count, scratch_copy(values, count * sizeof *values)});
}

amqp_table_t table_with(amqp_table_t table, const char *key, amqp_field_value_t value)
{
    amqp_table_entry_t *entries = scratch_alloc(((size_t)table.num_entries + 1) * sizeof *entries);
    for (int i = 0; i < table.num_entries; i++)
        entries[i] = table.entries[i];
    entries[table.num_entries] = ENTRY(key, value);
    return (amqp_table_t){table.num_entries + 1, entries};
}

amqp_table_t table_without(amqp_table_t table, const char *key)
{
    amqp_table_t rest = NO_FIELDS;
    for (int i = 0; i < table.num_entries; i++) {
        const char *other = text_of(table.entries[i].key);
        if (strcmp(other, key) != 0)
            rest = table_with(rest, other, table.entries[i].value);
    }
    return rest;
}

const amqp_field_value_t *table_find(amqp_table_t table, const char *key)
{
    for (int i = 0; i < table.num_entries; i++) {
        if (strcmp(text_of(table.entries[i].key), key) == 0)
            return &table.entries[i].value;
    }
    return NULL;
}

amqp_field_value_t table_get(amqp_table_t table, const char *key, amqp_field_value_kind_t kind)
{
    const amqp_field_value_t *value = table_find(table, key);
    if (!value || value->kind != kind)
        check_fail("no field '%s' of type '%c' in %s", key, kind, table_text(table));
    return *value;
}

const char *table_get_string(amqp_table_t table, const char *key)
{
    return text_of(table_get(table, key, AMQP_FIELD_KIND_UTF8).value.bytes);
}

int64_t table_get_long(amqp_table_t table, const char *key)
{
    return table_get(table, key, AMQP_FIELD_KIND_I64).value.i64;
}

static const char *escaped(amqp_bytes_t bytes)
{
    char *text = scratch_alloc(4 * bytes.len + 1), *end = text;
    for (size_t i = 0; i < bytes.len; i++) {
        uint8_t byte = ((const uint8_t *)bytes.bytes)[i];
        if (byte >= ' ' && byte <= '~')
            *end++ = (char)byte;
        else
            end += sprintf(end, "\\x%02x", byte);
    }
    return text;
}

static const char *value_text(amqp_field_value_t field);

static const char *array_text(amqp_array_t array)
{
    const char *text = "";
    for (int i = 0; i < array.num_entries; i++)
        text = text_append(text, value_text(array.entries[i]));
    return text_format("[%s]", text);
}

static const char *untyped_text(amqp_field_value_t field)
{
    switch (field.kind) {
    case AMQP_FIELD_KIND_BOOLEAN:
        return field.value.boolean ? "true" : "false";
    case AMQP_FIELD_KIND_I8:
    case AMQP_FIELD_KIND_U8:
        return text_format("%#x", field.value.u8);
    case AMQP_FIELD_KIND_I16:
    case AMQP_FIELD_KIND_U16:
        return text_format("%#x", field.value.u16);
    case AMQP_FIELD_KIND_I32:
    case AMQP_FIELD_KIND_U32:
    case AMQP_FIELD_KIND_F32:
        return text_format("%#" PRIx32, field.value.u32);
    case AMQP_FIELD_KIND_DECIMAL:
        return text_format("%" PRIu32 "e-%u", field.value.decimal.value, field.value.decimal.decimals);
    case AMQP_FIELD_KIND_UTF8:
    case AMQP_FIELD_KIND_BYTES:
        return text_format("'%s'", escaped(field.value.bytes));
    case AMQP_FIELD_KIND_ARRAY:
        return array_text(field.value.array);
    case AMQP_FIELD_KIND_TABLE:
        return table_text(field.value.table);
    case AMQP_FIELD_KIND_VOID:
        return "";
    default:
        return text_format("%#" PRIx64, field.value.u64);
    }
}

static const char *value_text(amqp_field_value_t field)
{
    return text_format("%c:%s", field.kind, untyped_text(field));
}

const char *table_text(amqp_table_t table)
{
    amqp_table_t sorted = table_of(table.entries, (size_t)table.num_entries);
    const char *text = "";

    qsort(sorted.entries, (size_t)sorted.num_entries, sizeof *sorted.entries, amqp_table_entry_cmp);
    for (int i = 0; i < sorted.num_entries; i++) {
        amqp_table_entry_t entry = sorted.entries[i];
        text = text_append(text, text_format("%s=%s", escaped(entry.key), value_text(entry.value)));
    }
    return text_format("{%s}", text);
}

amqp_table_t table_of_scalars(const char *prefix)
{
    const amqp_field_value_t values[] = {
        BOOLEAN(true),
        VALUE(I8, i8, INT8_MIN),
        VALUE(U8, u8, UINT8_MAX),
        VALUE(I16, i16, INT16_MIN),
        VALUE(U16, u16, UINT16_MAX),
        VALUE(I32, i32, INT32_MIN),
        VALUE(U32, u32, UINT32_MAX),
        INTEGER(INT64_MIN),
        VALUE(F32, f32, 1.5F),
        VALUE(F64, f64, -2.25e100),
        STRING("caf\xc3\xa9"),
        TIMESTAMP(1700000000),
        VOID,
    };
    amqp_table_t table = NO_FIELDS;
    for (size_t i = 0; i < COUNT_OF(values); i++)
        table = table_with(table, text_format("%s%c", prefix, values[i].kind), values[i]);
    return table;
}
