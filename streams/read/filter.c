#include "streams/read/filter.h"

#include "core/base/hash.h"
#include "core/message/table.h"

uint32_t filter_hash(struct bytes value)
{
    uint32_t hash = (uint32_t)hash_stable(value);
    return value.size ? MAX(hash, 1) : 0;
}

uint32_t filter_hash_of_message(const struct message *message)
{
    struct field field;
    bool has_value = (message->flags & MESSAGE_HAS_HEADERS) &&
                     table_find(message_headers(message), BYTES("x-stream-filter-value"), &field) &&
                     field.type == FIELD_STRING;
    return has_value ? filter_hash(field.value) : 0;
}

void filter_add(struct filter *filter, struct bytes value)
{
    filter->active = true;
    sorted_map_put(&filter->hashes, (struct sorted_pair){.key = filter_hash(value)});
}

void filter_init(struct filter *filter, struct bytes arguments)
{
    struct field field;
    *filter = (struct filter){0};
    filter->takes_unfiltered = table_find(arguments, FILTER_UNFILTERED_KEY, &field) && field_is_true(field);
    if (!table_find(arguments, FILTER_KEY, &field))
        return;
    if (field.type == FIELD_STRING)
        filter_add(filter, field.value);
    if (field.type != FIELD_ARRAY)
        return;
    filter->active = true;
    for (struct scanner in = scanner_of(field.value); array_next(&in, &field);)
        if (field.type == FIELD_STRING)
            filter_add(filter, field.value);
}

void filter_free(struct filter *filter)
{
    sorted_map_free(&filter->hashes);
}

bool filter_passes(const struct filter *filter, uint32_t hash)
{
    if (!filter->active || hash == 0)
        return !filter->active || filter->takes_unfiltered;
    if (hash == FILTER_UNKNOWN)
        return true;
    const struct sorted_pair *found = sorted_map_from(&filter->hashes, hash);
    return found && found->key == hash;
}

bool filter_passes_chunk(const struct filter *filter, const struct chunk *chunk)
{
    /* The items after the last noted filter value have none, so only one of them is checked. */
    size_t distinct = MIN(chunk->item_count, chunk->filters.size / 4 + 1);
    for (size_t item = 0; item < distinct; item++)
        if (filter_passes(filter, chunk_filter(chunk, item)))
            return true;
    return false;
}
