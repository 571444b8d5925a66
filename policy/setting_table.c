#include "policy/setting_table.h"

#include "core/message/expiration.h"

#define SEGMENT_SIZE_MAX INT64_C(3000000000)

static const char dead_letter_exchange[] = "x-dead-letter-exchange";

static const char *const queue_types[] = {"classic", "quorum", "stream", NULL};
static const char *const overflows[] = {"drop-head", "reject-publish", "reject-publish-dlx", NULL};
static const char *const strategies[] = {"at-most-once", "at-least-once", NULL};
static const char *const retry_types[] = {"disabled", "all", "failed", "returned", NULL};
static const char *const group_failures[] = {"continue", "pause", NULL};
static const char *const modes[] = {"default", "lazy", NULL};
static const char *const locators[] = {"client-local", "balanced", "random", "least-leaders", "min-masters", NULL};

static bool check_exchange_name(const struct setting_row *row, struct field field, struct bytes arguments,
                                const char *label, struct error *err)
{
    if (field.type == FIELD_STRING)
        return true;
    return error_set(err, ERROR_INVALID, "invalid type '%s' for arg '%s' in %s", field_type_name(field.type),
                     row->argument, label);
}

static bool check_has_exchange(const struct setting_row *row, struct field field, struct bytes arguments,
                               const char *label, struct error *err)
{
    struct field exchange;
    if (field.type != FIELD_STRING || table_find(arguments, bytes_of(dead_letter_exchange), &exchange))
        return true;
    return error_set(err, ERROR_INVALID, "invalid arg '%s' for %s: it needs '%s'", row->argument, label,
                     dead_letter_exchange);
}

static bool check_segment_size(const struct setting_row *row, struct field field, struct bytes arguments,
                               const char *label, struct error *err)
{
    int64_t size;
    if (!field_to_integer(field, &size) || size <= row->max)
        return true;
    return error_set(err, ERROR_INVALID, "Exceeded max value for %s", row->argument);
}

static bool check_filter_size(const struct setting_row *row, struct field field, struct bytes arguments,
                              const char *label, struct error *err)
{
    int64_t size;
    if (setting_read(row, field, &size, err))
        return true;
    /* The two spaces are RabbitMQ's. */
    return error_set(err, ERROR_INVALID, "Invalid value for  %s", row->argument);
}

/* `merge` and `compare_order` list classic, quorum and stream, in that order. */
/* clang-format off */
const struct setting_row setting_rows[] = {
    {"x-queue-type", .slot = NO_SLOT, .kind = KIND_WORD, .words = queue_types,
     .merge = {MERGE_ARGUMENT_ONLY, MERGE_ARGUMENT_ONLY, MERGE_ARGUMENT_ONLY}, .compare_order = {12, 11, 2}},

    {"x-expires", .slot = SETTING_EXPIRES, .kind = KIND_INTEGER, .min = 1, .max = TTL_MAX,
     .merge = {MERGE_LOWER, MERGE_LOWER}, .compare_order = {1, 4}, .for_operators = true},

    {"x-message-ttl", .slot = SETTING_MESSAGE_TTL, .kind = KIND_INTEGER, .max = TTL_MAX,
     .merge = {MERGE_LOWER, MERGE_LOWER}, .compare_order = {2, 14}, .for_operators = true},

    {dead_letter_exchange, .slot = SETTING_DEAD_LETTER_EXCHANGE, .kind = KIND_STRING, .max = UINT8_MAX,
     .merge = {MERGE_ARGUMENT, MERGE_ARGUMENT}, .compare_order = {3, 1}, .check = check_exchange_name},

    {"x-dead-letter-routing-key", .slot = SETTING_DEAD_LETTER_ROUTING_KEY, .kind = KIND_STRING, .max = UINT8_MAX,
     .merge = {MERGE_ARGUMENT, MERGE_ARGUMENT}, .compare_order = {4, 2}, .check = check_has_exchange},

    {"x-dead-letter-strategy", .slot = SETTING_DEAD_LETTER_STRATEGY, .kind = KIND_WORD, .words = strategies,
     .merge = {[QUEUE_QUORUM] = MERGE_ARGUMENT}, .compare_order = {[QUEUE_QUORUM] = 3}},

    {"x-max-length", .slot = SETTING_MAX_LENGTH, .kind = KIND_INTEGER, .max = INT64_MAX,
     .merge = {MERGE_LOWER, MERGE_LOWER}, .compare_order = {5, 5}, .for_operators = true},

    {"x-max-length-bytes", .slot = SETTING_MAX_LENGTH_BYTES, .kind = KIND_INTEGER, .max = INT64_MAX,
     .merge = {MERGE_LOWER, MERGE_LOWER, MERGE_POLICY}, .compare_order = {6, 6, 1}, .for_operators = true},

    {"x-max-in-memory-length", .slot = NO_SLOT, .kind = KIND_INTEGER, .max = INT64_MAX,
     .merge = {[QUEUE_QUORUM] = MERGE_LOWER}, .compare_order = {[QUEUE_QUORUM] = 7}, .for_operators = true},

    {"x-max-in-memory-bytes", .slot = NO_SLOT, .kind = KIND_INTEGER, .max = INT64_MAX,
     .merge = {[QUEUE_QUORUM] = MERGE_LOWER}, .compare_order = {[QUEUE_QUORUM] = 8}, .for_operators = true},

    {"x-max-priority", .slot = SETTING_MAX_PRIORITY, .kind = KIND_INTEGER, .max = UINT8_MAX,
     .merge = {[QUEUE_CLASSIC] = MERGE_ARGUMENT_ONLY}, .compare_order = {[QUEUE_CLASSIC] = 7}},

    /* Precedence differs by queue type in RabbitMQ, and we match it. */
    {"x-overflow", .slot = SETTING_OVERFLOW, .kind = KIND_WORD, .words = overflows,
     .merge = {MERGE_ARGUMENT, MERGE_POLICY}, .compare_order = {8, 9}, .for_operators = true},

    {"x-queue-mode", .slot = NO_SLOT, .kind = KIND_WORD, .words = modes,
     .merge = {[QUEUE_CLASSIC] = MERGE_ARGUMENT}, .compare_order = {[QUEUE_CLASSIC] = 9}},

    {"x-queue-version", .slot = NO_SLOT, .kind = KIND_INTEGER, .min = 1, .max = 2,
     .merge = {[QUEUE_CLASSIC] = MERGE_ARGUMENT}, .compare_order = {[QUEUE_CLASSIC] = 10}, .for_operators = true,
     .ignorable = true},

    {"x-single-active-consumer", .slot = SETTING_SINGLE_ACTIVE_CONSUMER, .kind = KIND_BOOLEAN,
     .merge = {MERGE_ARGUMENT_ONLY, MERGE_ARGUMENT_ONLY}, .compare_order = {11, 10}},

    {"x-quorum-initial-group-size", .slot = SETTING_GROUP_SIZE, .kind = KIND_INTEGER, .min = 1, .max = INT64_MAX,
     .merge = {[QUEUE_QUORUM] = MERGE_ARGUMENT_ONLY}, .compare_order = {[QUEUE_QUORUM] = 12}},

    /* A policy that was written for quorum queues must not begin to drop a classic queue's messages. */
    {"x-delivery-limit", .slot = SETTING_DELIVERY_LIMIT, .kind = KIND_INTEGER, .min = INT64_MIN, .max = INT64_MAX,
     .lenient = true, .merge = {MERGE_ARGUMENT_ONLY, MERGE_LOWER_LIMIT}, .compare_order = {15, 13},
     .for_operators = true},

    {"x-consumer-timeout", .slot = SETTING_CONSUMER_TIMEOUT, .kind = KIND_INTEGER, .max = INT64_MAX,
     .lenient = true, .merge = {MERGE_LOWER, MERGE_LOWER, MERGE_LOWER}},

    {"x-max-age", .slot = SETTING_MAX_AGE, .kind = KIND_INTERVAL, .zero_since = 2,
     .merge = {[QUEUE_STREAM] = MERGE_POLICY}, .compare_order = {[QUEUE_STREAM] = 3}},

    {"x-stream-max-segment-size-bytes", .alias = "x-max-segment-size-bytes", .slot = SETTING_SEGMENT_SIZE,
     .kind = KIND_INTEGER, .max = SEGMENT_SIZE_MAX,
     .merge = {[QUEUE_STREAM] = MERGE_POLICY}, .compare_order = {[QUEUE_STREAM] = 4}, .check = check_segment_size,
     .structural = true},

    {"x-stream-filter-size-bytes", .slot = NO_SLOT, .kind = KIND_INTEGER, .min = 16, .max = UINT8_MAX,
     .merge = {[QUEUE_STREAM] = MERGE_POLICY}, .check = check_filter_size, .ignorable = true},

    {"x-initial-cluster-size", .slot = SETTING_GROUP_SIZE, .kind = KIND_INTEGER, .min = 1, .max = INT64_MAX,
     .merge = {[QUEUE_STREAM] = MERGE_POLICY}, .compare_order = {[QUEUE_STREAM] = 5}},

    {"x-queue-master-locator", .slot = SETTING_LEADER_LOCATOR, .kind = KIND_WORD, .words = locators,
     .lenient = true, .merge = {[QUEUE_CLASSIC] = MERGE_POLICY}, .compare_order = {[QUEUE_CLASSIC] = 13}},

    {"x-queue-leader-locator", .slot = SETTING_LEADER_LOCATOR, .kind = KIND_WORD, .words = locators,
     .merge = {MERGE_POLICY, MERGE_POLICY, MERGE_POLICY}, .compare_order = {14, 15, 6}},

    {"x-delayed-retry-type", .slot = SETTING_RETRY_TYPE, .kind = KIND_WORD, .words = retry_types,
     .merge = {MERGE_ARGUMENT, MERGE_ARGUMENT}, .compare_order = {16, 16}, .is_own = true},

    {"x-delayed-retry-min", .slot = SETTING_RETRY_MIN, .kind = KIND_INTEGER, .min = 1, .max = TTL_MAX,
     .merge = {MERGE_ARGUMENT, MERGE_ARGUMENT}, .compare_order = {17, 17}, .is_own = true},

    {"x-delayed-retry-max", .slot = SETTING_RETRY_MAX, .kind = KIND_INTEGER, .min = 1, .max = TTL_MAX,
     .merge = {MERGE_ARGUMENT, MERGE_ARGUMENT}, .compare_order = {18, 18}, .is_own = true},

    {"x-delayed-retry-multiplier", .slot = SETTING_RETRY_MULTIPLIER, .kind = KIND_FACTOR, .min = 1, .max = 1000,
     .merge = {MERGE_ARGUMENT, MERGE_ARGUMENT}, .compare_order = {19, 19}, .is_own = true},

    {"x-visibility-timeout", .slot = SETTING_VISIBILITY_TIMEOUT, .kind = KIND_INTEGER, .min = 1, .max = TTL_MAX,
     .merge = {MERGE_ARGUMENT, MERGE_ARGUMENT}, .compare_order = {20, 20}, .is_own = true},

    {"x-message-group-header", .slot = SETTING_MESSAGE_GROUP_HEADER, .kind = KIND_STRING, .min = 1, .max = UINT8_MAX,
     .merge = {MERGE_ARGUMENT, MERGE_ARGUMENT}, .compare_order = {21, 21}, .is_own = true},

    {"x-message-group-on-failure", .slot = SETTING_MESSAGE_GROUP_ON_FAILURE, .kind = KIND_WORD, .words = group_failures,
     .merge = {MERGE_ARGUMENT, MERGE_ARGUMENT}, .compare_order = {22, 22}, .is_own = true},

    {"x-isolate-failures", .slot = SETTING_ISOLATE_FAILURES, .kind = KIND_BOOLEAN,
     .merge = {MERGE_ARGUMENT, MERGE_ARGUMENT}, .compare_order = {23, 23}, .is_own = true},

    {"x-deduplication-window", .slot = SETTING_DEDUPLICATION_WINDOW, .kind = KIND_INTEGER, .min = 1, .max = TTL_MAX,
     .merge = {MERGE_ARGUMENT, MERGE_ARGUMENT, MERGE_ARGUMENT}, .compare_order = {24, 24, 7}, .is_own = true},

    {"x-deduplication-header", .slot = SETTING_DEDUPLICATION_HEADER, .kind = KIND_STRING, .min = 1, .max = UINT8_MAX,
     .merge = {MERGE_ARGUMENT, MERGE_ARGUMENT, MERGE_ARGUMENT}, .compare_order = {25, 25, 8}, .is_own = true},

    {"x-retention-hold", .slot = SETTING_RETENTION_HOLD, .kind = KIND_BOOLEAN,
     .merge = {[QUEUE_STREAM] = MERGE_ARGUMENT}, .compare_order = {[QUEUE_STREAM] = 9}, .is_own = true},

    {"x-stream-compaction-header", .slot = SETTING_COMPACTION_HEADER, .kind = KIND_STRING, .min = 1, .max = UINT8_MAX,
     .merge = {[QUEUE_STREAM] = MERGE_ARGUMENT}, .compare_order = {[QUEUE_STREAM] = 10}, .is_own = true},

    {"x-stream-compaction-grace", .slot = SETTING_COMPACTION_GRACE, .kind = KIND_INTEGER, .max = TTL_MAX,
     .merge = {[QUEUE_STREAM] = MERGE_ARGUMENT}, .compare_order = {[QUEUE_STREAM] = 11}, .is_own = true},

    {"x-local-retention-bytes", .slot = SETTING_LOCAL_RETENTION_BYTES, .kind = KIND_INTEGER, .max = INT64_MAX,
     .merge = {[QUEUE_STREAM] = MERGE_POLICY}, .compare_order = {[QUEUE_STREAM] = 12}, .since = 2, .is_own = true},

    {"x-local-retention-age", .slot = SETTING_LOCAL_RETENTION_AGE, .kind = KIND_INTERVAL,
     .merge = {[QUEUE_STREAM] = MERGE_POLICY}, .compare_order = {[QUEUE_STREAM] = 13}, .since = 2, .is_own = true},

    /* A redeclaration does not compare it, because older releases took it with any value, and ignored it. */
    {"x-max-parked", .slot = SETTING_MAX_PARKED, .kind = KIND_INTEGER, .max = INT64_MAX,
     .merge = {MERGE_LOWER, MERGE_LOWER}, .since = 2, .for_operators = true, .is_own = true},

    /* These two exist only as policy keys. */
    {"x-target-group-size", .slot = SETTING_TARGET_GROUP_SIZE, .kind = KIND_INTEGER, .min = 1, .max = INT64_MAX,
     .lenient = true, .merge = {[QUEUE_QUORUM] = MERGE_POLICY}, .for_operators = true},

    {"x-alternate-exchange", .slot = NO_SLOT, .kind = KIND_STRING, .max = UINT8_MAX, .ignorable = true},

    /* Only bridges/federation/ reads these policy keys. */
    {"x-federation-upstream", .slot = NO_SLOT, .kind = KIND_STRING, .max = UINT8_MAX, .ignorable = true, .since = 2},
    {"x-federation-upstream-set", .slot = NO_SLOT, .kind = KIND_STRING, .max = UINT8_MAX, .ignorable = true, .since = 2},
    {"x-federation-upstream-pattern", .slot = NO_SLOT, .kind = KIND_STRING, .max = UINT16_MAX, .ignorable = true, .since = 2},
};
/* clang-format on */

const size_t setting_row_count = LENGTH(setting_rows);
const struct setting_row *const setting_queue_type_row = &setting_rows[0];

struct bytes setting_policy_key(const struct setting_row *row)
{
    return bytes_skip(bytes_of(row->argument), strlen("x-"));
}

const struct setting_row *setting_by_policy_key(struct bytes key)
{
    for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++) {
        bool argument_only =
            row->merge[QUEUE_QUORUM] == MERGE_ARGUMENT_ONLY ||
            (row->merge[QUEUE_CLASSIC] == MERGE_ARGUMENT_ONLY && row->merge[QUEUE_QUORUM] == MERGE_NOT_TAKEN);
        if (!argument_only && bytes_equal(key, setting_policy_key(row)))
            return row;
    }
    return NULL;
}

bool settings_is_own_key(struct bytes key)
{
    for (size_t i = 0; i < setting_row_count; i++)
        if (bytes_equal(key, setting_policy_key(&setting_rows[i])))
            return setting_rows[i].is_own;
    return false;
}
