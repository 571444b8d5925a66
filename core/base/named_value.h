/* named_value.h: a list of names with texts, such as the members of a family of configuration keys.
 * Ownership: the ring owns both strings of each item. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/ring.h"

struct named_value {
    char *name, *value;
};

void named_values_add(struct ring *values, struct bytes name, struct bytes value);
/* Returns NULL if no item has the name. */
const char *named_values_find(const struct ring *values, const char *format, ...) PRINTF_LIKE(2);
/* For names of the form "group.key": the group of the item at `index` if no earlier item has it, and else nothing. */
struct bytes named_values_new_group(const struct ring *values, size_t index);
/* Leaves an empty ring. Accepts a zeroed one. */
void named_values_clear(struct ring *values);
