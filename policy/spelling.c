#include "policy/spelling.h"

#include "core/base/edit_distance.h"
#include "core/base/hash.h"
#include "core/base/logger.h"
#include "policy/setting_table.h"

enum { KEY_SIZE_MAX = 48, DISTANCE_MAX = 2, REMEMBERED_MAX = 256 };

static bool is_known(struct bytes key)
{
    for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++)
        if (bytes_equal(key, bytes_of(row->argument)) || (row->alias && bytes_equal(key, bytes_of(row->alias))))
            return true;
    return false;
}

const char *spelling_nearest_argument(struct bytes key)
{
    const char *nearest = NULL;
    size_t least = DISTANCE_MAX + 1;
    if (key.size > KEY_SIZE_MAX || is_known(key))
        return NULL;
    for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++) {
        size_t as_argument = edit_distance(key, bytes_of(row->argument)),
               as_policy_key = edit_distance(key, setting_policy_key(row));
        if (MIN(as_argument, as_policy_key) < least) {
            least = MIN(as_argument, as_policy_key);
            nearest = row->argument;
        }
    }
    return nearest;
}

/* Once the table is full no key counts as new, so clients cannot flood the log. */
static bool is_new(struct bytes key)
{
    static uint64_t seen[REMEMBERED_MAX];
    static size_t count;
    uint64_t hash = hash_bytes(key);
    for (size_t i = 0; i < count; i++)
        if (seen[i] == hash)
            return false;
    if (count == REMEMBERED_MAX)
        return false;
    seen[count++] = hash;
    return true;
}

void spelling_check_arguments(struct bytes arguments, const char *label)
{
    struct scanner in = scanner_of(arguments);
    struct bytes key;
    for (struct field field; table_next(&in, &key, &field);) {
        const char *nearest = spelling_nearest_argument(key);
        if (nearest && is_new(key))
            logger_warning("%s has the unknown argument '%.*s', which has no effect; did you mean '%s'?", label,
                           BYTES_ARGS(key), nearest);
    }
}
