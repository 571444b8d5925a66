#include "streams/filter.h"

#include "message/table.h"

void filter_init(struct filter *filter, struct bytes arguments)
{
    struct field field;
    *filter = (struct filter){0};
    if (!table_find(arguments, BYTES("x-stream-filter"), &field))
        return;
    if (field.type == FIELD_STRING)
        array_add(&filter->values, field);
    else if (field.type == FIELD_ARRAY)
        buffer_add(&filter->values, field.value);
    filter->active = field.type == FIELD_STRING || field.type == FIELD_ARRAY;
    filter->takes_unfiltered =
        table_find(arguments, BYTES("x-stream-match-unfiltered"), &field) && field_is_true(field);
}

void filter_free(struct filter *filter)
{
    buffer_free(&filter->values);
}

bool filter_passes(const struct filter *filter, const struct message *message)
{
    if (!filter->active)
        return true;
    struct field own;
    if (!table_find(message_headers(message), BYTES("x-stream-filter-value"), &own) || own.type != FIELD_STRING)
        return filter->takes_unfiltered;
    struct scanner in = scanner_of(buffer_bytes(&filter->values));
    for (struct field wanted; array_next(&in, &wanted);)
        if (wanted.type == FIELD_STRING && bytes_equal(wanted.value, own.value))
            return true;
    return false;
}
