/* settings.h: the one table of what can be set on a queue, as an argument ("x-" and the key) or by policy.
 * Validation, precedence and the redeclare check all walk that table; no other file spells a key.
 * `label` names the object in error texts, as in "queue 'q' in vhost '/'". */
#pragma once

#include "core/base/buffer.h"
#include "core/base/error.h"
#include "policy/queue_type.h"

/* Durations are in milliseconds. A word is stored as its value in the enum named beside it. */
enum setting {
    SETTING_EXPIRES,
    SETTING_MESSAGE_TTL,
    SETTING_MAX_LENGTH,
    SETTING_MAX_LENGTH_BYTES,
    SETTING_OVERFLOW, /* enum overflow */
    SETTING_DEAD_LETTER_EXCHANGE,
    SETTING_DEAD_LETTER_ROUTING_KEY,
    SETTING_DEAD_LETTER_STRATEGY, /* enum dead_letter_strategy */
    SETTING_DELIVERY_LIMIT,       /* Negative for no limit. */
    SETTING_MAX_PRIORITY,
    SETTING_SINGLE_ACTIVE_CONSUMER,
    SETTING_CONSUMER_TIMEOUT,
    SETTING_MAX_AGE,
    SETTING_SEGMENT_SIZE,
    SETTING_GROUP_SIZE,
    SETTING_TARGET_GROUP_SIZE,
    SETTING_LEADER_LOCATOR, /* enum leader_locator */
    SETTING_RETRY_TYPE,     /* enum retry_type */
    SETTING_RETRY_MIN,
    SETTING_RETRY_MAX,
    SETTING_RETRY_MULTIPLIER, /* In thousandths. */
    SETTING_VISIBILITY_TIMEOUT,
    SETTING_MESSAGE_GROUP_HEADER,
    SETTING_MESSAGE_GROUP_ON_FAILURE, /* enum group_failure */
    SETTING_ISOLATE_FAILURES,
    SETTING_DEDUPLICATION_WINDOW,
    SETTING_DEDUPLICATION_HEADER,
    SETTING_RETENTION_HOLD,
    SETTING_COMPACTION_HEADER,
    SETTING_COMPACTION_GRACE,
    SETTING_MAX_PARKED,
    SETTING_LOCAL_RETENTION_BYTES,
    SETTING_LOCAL_RETENTION_AGE,
    SETTING_COUNT,
};

enum overflow { OVERFLOW_DROP_HEAD, OVERFLOW_REJECT_PUBLISH, OVERFLOW_REJECT_PUBLISH_DLX };
/* The later words are older names for the second. */
enum leader_locator { LOCATOR_CLIENT_LOCAL, LOCATOR_BALANCED };
enum dead_letter_strategy { DEAD_LETTER_AT_MOST_ONCE, DEAD_LETTER_AT_LEAST_ONCE };
enum retry_type { RETRY_DISABLED, RETRY_ALL, RETRY_FAILED, RETRY_RETURNED };
enum group_failure { GROUP_FAILURE_CONTINUE, GROUP_FAILURE_PAUSE };

enum { DEFAULT_DELIVERY_LIMIT = 20 }; /* Applies to quorum queues. */
enum { DEFAULT_MAX_PARKED = 10000 };

/* What a declaration fixes for the life of a queue. */
struct queue_spec {
    struct bytes name;
    enum queue_type type;
    bool durable, exclusive, auto_delete;
    struct bytes arguments;
};

/* The settings in force on one queue. Strings borrow from the tables that they were resolved from. */
struct settings {
    uint64_t present;
    union {
        int64_t integer;
        const uint8_t *string; /* As in a field table, its size comes before it. */
    } values[SETTING_COUNT];
};

/* Returns a copy, to be passed to settings_release(). Most queues have no settings, and those share one copy. */
const struct settings *settings_copy(const struct settings *settings);
/* Accepts NULL. */
void settings_release(const struct settings *settings);

/* The setting's key as a queue argument, with its "x-". */
struct bytes settings_argument(enum setting setting);
/* Whether it is a policy key that only Leveret has. */
bool settings_is_own_key(struct bytes key);
struct bytes queue_type_name(enum queue_type type);
bool queue_type_find(struct bytes name, enum queue_type *type, struct error *err);
/* Reads x-queue-type, and gives `fallback` without it. */
bool settings_queue_type(struct bytes arguments, enum queue_type fallback, const char *label, enum queue_type *type,
                         struct error *err);
/* Whether the broker may choose the name of a queue of this type. */
bool settings_check_server_named(enum queue_type type, struct error *err);
/* Whether a new queue may be declared so: the arguments' types and values, and what its queue type refuses. */
bool settings_check_declare(const struct queue_spec *spec, const char *label, struct error *err);
/* Whether the cluster's feature version has all that a new queue's arguments, or a new policy's definition, ask for.
 * Only the node that submits a command may check this, because the others may not know the version yet. */
bool settings_check_argument_version(struct bytes arguments, unsigned version, struct error *err);
bool settings_check_policy_version(struct bytes definition, unsigned version, struct error *err);
/* Refuses a maximum age of zero, which RabbitMQ takes only from the stream protocol. `label` is for arguments. */
bool settings_check_max_age(struct bytes table, bool is_policy, const char *label, struct error *err);
/* Whether `feature`, which is named in the error, may be used. It came with the feature version `since`. */
bool settings_check_version(struct bytes feature, unsigned since, unsigned version, struct error *err);
/* Whether declaring `wanted` may succeed when `current` exists. Exclusive ownership is the caller's to check. */
bool settings_check_redeclare(const struct queue_spec *current, const struct queue_spec *wanted, const char *label,
                              struct error *err);
/* Uses the arguments alone; policy.h adds the policies. `spec` must have passed settings_check_declare(). */
void settings_resolve(struct settings *settings, const struct queue_spec *spec);

/* These two append to a queue's arguments. */
void settings_add_queue_type(struct buffer *arguments, enum queue_type type);
/* Takes a setting as the stream protocol gives it: by its policy key, such as "max-length-bytes", and as text. A key
 * that streams lack is logged and left out. The value's range is checked by settings_check_declare(). */
bool settings_add_stream_argument(struct buffer *arguments, struct bytes key, struct bytes text, struct error *err);

static inline bool settings_have(const struct settings *settings, enum setting setting)
{
    return settings->present >> setting & 1;
}

static inline int64_t settings_integer(const struct settings *settings, enum setting setting, int64_t fallback)
{
    return settings_have(settings, setting) ? settings->values[setting].integer : fallback;
}

static inline bool settings_ask_for_tiering(const struct settings *settings)
{
    return settings_have(settings, SETTING_LOCAL_RETENTION_BYTES) ||
           settings_have(settings, SETTING_LOCAL_RETENTION_AGE);
}

/* A retry delay that is given without a type applies to all requeues. */
static inline enum retry_type settings_retry_type(const struct settings *settings)
{
    bool has_delay = settings_have(settings, SETTING_RETRY_MIN) || settings_have(settings, SETTING_RETRY_MAX) ||
                     settings_have(settings, SETTING_RETRY_MULTIPLIER);
    return (enum retry_type)settings_integer(settings, SETTING_RETRY_TYPE, has_delay ? RETRY_ALL : RETRY_DISABLED);
}

/* Returns NULL data if the setting is not set. */
static inline struct bytes settings_string(const struct settings *settings, enum setting setting)
{
    if (!settings_have(settings, setting))
        return (struct bytes){0};
    const uint8_t *string = settings->values[setting].string;
    return (struct bytes){string, load_u32(string - sizeof(uint32_t))};
}

/* Reads an interval such as "7D" or "10m" as milliseconds. Takes zero, and gives INT64_MAX for anything longer. */
bool settings_parse_interval(struct bytes text, int64_t *milliseconds);
