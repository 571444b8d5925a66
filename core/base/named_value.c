#include "core/base/named_value.h"

void named_values_add(struct ring *values, struct bytes name, struct bytes value)
{
    RING_PUSH(values, struct named_value) =
        (struct named_value){xformat("%.*s", BYTES_ARGS(name)), xformat("%.*s", BYTES_ARGS(value))};
}

const char *named_values_find(const struct ring *values, const char *format, ...)
{
    char name[KIB];
    FORMAT_ARGUMENTS(name, format);
    RING_EACH (item, values, struct named_value)
        if (strcmp(item->name, name) == 0)
            return item->value;
    return NULL;
}

static struct bytes group_at(const struct ring *values, size_t index)
{
    struct bytes name = bytes_of(RING_AT(values, struct named_value, index).name);
    return bytes_take_word(&name, '.');
}

struct bytes named_values_new_group(const struct ring *values, size_t index)
{
    for (size_t earlier = 0; earlier < index; earlier++)
        if (bytes_equal(group_at(values, earlier), group_at(values, index)))
            return BYTES("");
    return group_at(values, index);
}

void named_values_clear(struct ring *values)
{
    RING_EACH (item, values, struct named_value) {
        free(item->name);
        free(item->value);
    }
    ring_free(values);
    *values = RING_OF(struct named_value);
}
