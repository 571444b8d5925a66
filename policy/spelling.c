#include "policy/spelling.h"

#include "core/base/edit_distance.h"
#include "core/base/hash.h"
#include "core/base/logger.h"
#include "policy/setting_table.h"

enum { KEY_SIZE_MAX = 48, DISTANCE_MAX = 2, REMEMBERED_MAX = 256 };

#define STREAM_PREFIX BYTES("x-stream-")
static const char *const consumer_arguments[] = {"x-priority",
                                                 "x-cancel-on-ha-failover",
                                                 "x-stream-offset",
                                                 "x-stream-filter",
                                                 "x-stream-match-unfiltered",
                                                 "x-stream-sql-filter",
                                                 "x-stream-properties-filter",
                                                 "x-stream-application-properties-filter",
                                                 "x-stream-group",
                                                 "x-stream-group-mode",
                                                 NULL};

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
static bool is_new(struct bytes key, const char *subject)
{
    static uint64_t seen[REMEMBERED_MAX];
    static size_t count;
    uint64_t hash = hash_bytes(key) + strlen(subject);
    for (size_t i = 0; i < count; i++)
        if (seen[i] == hash)
            return false;
    if (count == REMEMBERED_MAX)
        return false;
    seen[count++] = hash;
    return true;
}

static void warn(const char *subject, const char *label, struct bytes key, const char *advice, const char *nearest)
{
    if (is_new(key, subject))
        logger_warning("%s%s has the unknown argument '%.*s', which has no effect; %s%s%s", subject, label,
                       BYTES_ARGS(key), advice, nearest ? nearest : "", nearest ? "'?" : "");
}

void spelling_check_arguments(struct bytes arguments, const char *label)
{
    struct scanner in = scanner_of(arguments);
    struct bytes key;
    for (struct field field; table_next(&in, &key, &field);) {
        const char *nearest = spelling_nearest_argument(key);
        if (bytes_find_word(consumer_arguments, key) >= 0)
            warn("", label, key, "it is an argument of basic.consume", NULL);
        else if (bytes_equal(key, BYTES("x-message-deduplication")))
            warn("", label, key, "set x-deduplication-window, in milliseconds", NULL);
        else if (nearest)
            warn("", label, key, "did you mean '", nearest);
    }
}

static const char *nearest_consumer_argument(struct bytes key)
{
    for (const char *const *known = consumer_arguments; *known && key.size <= KEY_SIZE_MAX; known++)
        if (edit_distance(key, bytes_of(*known)) <= DISTANCE_MAX)
            return *known;
    return spelling_nearest_argument(key);
}

void spelling_check_consumer(struct bytes arguments, bool reads_stream, const char *label)
{
    static const char subject[] = "a consumer of ";
    bool is_shared = reads_stream && table_string(arguments, BYTES("x-stream-group-mode")).size;
    struct scanner in = scanner_of(arguments);
    struct bytes key;
    for (struct field field; table_next(&in, &key, &field);) {
        const char *nearest = nearest_consumer_argument(key);
        if (bytes_find_word(consumer_arguments, key) >= 0) {
            if (!reads_stream && bytes_start_with(key, STREAM_PREFIX))
                warn(subject, label, key, "the queue is not a stream", NULL);
        } else if (is_known(key)) {
            if (!is_shared)
                warn(subject, label, key, "it is an argument of a queue, or of a stream's shared group", NULL);
        } else if (nearest) {
            warn(subject, label, key, "did you mean '", nearest);
        }
    }
}
