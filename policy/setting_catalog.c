#include "policy/setting_catalog.h"

#include "policy/setting_table.h"

static void add_word(struct buffer *out, struct bytes word)
{
    array_add(out, (struct field){FIELD_STRING, word});
}

static void add_users(struct buffer *out, const struct setting_row *row)
{
    size_t start = table_begin(out, BYTES("used_by"), FIELD_ARRAY);
    for (enum queue_type type = 0; type < QUEUE_TYPE_COUNT; type++)
        if (row->slot != NO_SLOT && row->merge[type] != MERGE_NOT_TAKEN)
            add_word(out, queue_type_name(type));
    if (setting_by_policy_key(setting_policy_key(row)))
        add_word(out, BYTES("policies"));
    if (row->for_operators)
        add_word(out, BYTES("operator-policies"));
    buffer_end_long(out, start);
}

static void add_values(struct buffer *out, const struct setting_row *row)
{
    static const char *const types[] = {
        [KIND_INTEGER] = "integer", [KIND_FACTOR] = "number", [KIND_BOOLEAN] = "boolean",
        [KIND_STRING] = "string",   [KIND_WORD] = "string",   [KIND_INTERVAL] = "string"};
    table_add_string(out, BYTES("type"), bytes_of(types[row->kind]));
    if (row->kind == KIND_INTEGER && row->min >= 0)
        table_add_u64(out, BYTES("min"), FIELD_INT64, (uint64_t)row->min);
    if (!row->words)
        return;
    size_t start = table_begin(out, BYTES("words"), FIELD_ARRAY);
    for (const char *const *word = row->words; *word; word++)
        add_word(out, bytes_of(*word));
    buffer_end_long(out, start);
}

void setting_catalog_describe(struct buffer *out)
{
    for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++) {
        buffer_add_u8(out, FIELD_TABLE);
        size_t start = buffer_begin_long(out);
        table_add_string(out, BYTES("key"), setting_policy_key(row));
        add_values(out, row);
        add_users(out, row);
        buffer_end_long(out, start);
    }
}
