#include "policy/settings.h"

#include "core/base/logger.h"
#include "policy/equivalence.h"
#include "policy/setting_table.h"

struct bytes settings_argument(enum setting setting)
{
    const struct setting_row *row = setting_rows;
    while (row->slot != setting)
        row++;
    return bytes_of(row->argument);
}

struct bytes queue_type_name(enum queue_type type)
{
    return bytes_of(setting_queue_type_row->words[type]);
}

bool queue_type_find(struct bytes name, enum queue_type *type, struct error *err)
{
    for (*type = 0; *type < QUEUE_TYPE_COUNT; ++*type)
        if (bytes_equal(name, queue_type_name(*type)))
            return true;
    return error_set(err, ERROR_INVALID, "unknown queue type '%.*s'", BYTES_ARGS(name));
}

static bool read_argument(const struct setting_row *row, struct field field, int64_t *value, const char *label,
                          struct error *err)
{
    if (setting_read(row, field, value, err))
        return true;
    return error_set(err, ERROR_INVALID, "invalid arg '%s' for %s: %s", row->argument, label, err->text);
}

bool settings_queue_type(struct bytes arguments, enum queue_type fallback, const char *label, enum queue_type *type,
                         struct error *err)
{
    struct field field;
    int64_t word = fallback;
    /* Some releases of RabbitMQ export "undefined" for a type that was not given, and all read it so. */
    bool given = setting_find(setting_queue_type_row, arguments, &field) &&
                 !(field.type == FIELD_STRING && bytes_equal(field.value, BYTES("undefined")));
    if (given && !read_argument(setting_queue_type_row, field, &word, label, err))
        return false;
    *type = (enum queue_type)word;
    return true;
}

bool settings_check_server_named(enum queue_type type, struct error *err)
{
    if (!queue_traits(type).is_replicated)
        return true;
    return error_set(err, ERROR_INVALID, "Cannot declare a server-named queue for type rabbit_%.*s_queue",
                     BYTES_ARGS(queue_type_name(type)));
}

static bool check_values(const struct queue_spec *spec, const char *label, struct error *err)
{
    for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++) {
        struct field field;
        int64_t value;
        if (row == setting_queue_type_row || row->lenient || row->merge[spec->type] == MERGE_NOT_TAKEN ||
            !setting_find(row, spec->arguments, &field))
            continue;
        if (row->check && !row->check(row, field, spec->arguments, label, err))
            return false;
        if (!read_argument(row, field, &value, label, err))
            return false;
    }
    return true;
}

static bool is_refused(const struct setting_row *row, enum queue_type type)
{
    bool compared =
        row->compare_order[QUEUE_CLASSIC] || row->compare_order[QUEUE_QUORUM] || row->compare_order[QUEUE_STREAM];
    return compared && row->merge[type] == MERGE_NOT_TAKEN;
}

/* Of several arguments that belong to other types, RabbitMQ names the first in key order. */
static bool check_keys(const struct queue_spec *spec, const char *label, struct error *err)
{
    const char *refused = NULL;
    for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++) {
        struct field field;
        if (is_refused(row, spec->type) && table_find(spec->arguments, bytes_of(row->argument), &field) &&
            (!refused || strcmp(row->argument, refused) < 0))
            refused = row->argument;
    }
    if (!refused)
        return true;
    return error_set(err, ERROR_INVALID, "invalid arg '%s' for %s of queue type rabbit_%.*s_queue", refused, label,
                     BYTES_ARGS(queue_type_name(spec->type)));
}

static bool check_flags(const struct queue_spec *spec, const char *label, struct error *err)
{
    if (!queue_traits(spec->type).is_replicated || (spec->durable && !spec->exclusive && !spec->auto_delete))
        return true;
    const char *property = spec->exclusive ? "exclusive-owner" : "non-durable";
    if (spec->auto_delete)
        property = "auto-delete";
    return error_set(err, ERROR_INVALID, "invalid property '%s' for %s", property, label);
}

bool settings_check_declare(const struct queue_spec *spec, const char *label, struct error *err)
{
    return check_values(spec, label, err) && check_keys(spec, label, err) && check_flags(spec, label, err);
}

bool settings_check_version(struct bytes feature, unsigned since, unsigned version, struct error *err)
{
    return version >= since ||
           error_set(err, ERROR_INVALID,
                     "'%.*s' needs cluster feature version %u, and the cluster has %u; upgrade all nodes first",
                     BYTES_ARGS(feature), since, version);
}

static bool check_versions(struct bytes table, bool is_policy, unsigned version, struct error *err)
{
    for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++) {
        struct bytes key = is_policy ? setting_policy_key(row) : bytes_of(row->argument);
        struct field field;
        int64_t value;
        if (MAX(row->since, row->zero_since) <= version || !table_find(table, key, &field))
            continue;
        if (row->since > version || (setting_read(row, field, &value, &(struct error){0}) && value == 0))
            return settings_check_version(key, MAX(row->since, row->zero_since), version, err);
    }
    return true;
}

bool settings_check_max_age(struct bytes table, bool is_policy, const char *label, struct error *err)
{
    const struct setting_row *row = setting_by_policy_key(BYTES("max-age"));
    struct field field;
    int64_t age;
    if (!table_find(table, is_policy ? setting_policy_key(row) : bytes_of(row->argument), &field) ||
        !setting_read(row, field, &age, &(struct error){0}) || age > 0)
        return true;
    if (is_policy)
        return error_set(err, ERROR_INVALID, "'%.*s' is not a valid max age", BYTES_ARGS(field.value));
    return error_set(err, ERROR_INVALID, "invalid arg '%s' for %s: invalid_max_age", row->argument, label);
}

bool settings_check_argument_version(struct bytes arguments, unsigned version, struct error *err)
{
    return check_versions(arguments, false, version, err);
}

bool settings_check_policy_version(struct bytes definition, unsigned version, struct error *err)
{
    return check_versions(definition, true, version, err);
}

static const struct setting_row *row_at_order(enum queue_type type, unsigned compare_order)
{
    for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++)
        if (row->compare_order[type] == compare_order)
            return row;
    return NULL;
}

static bool compare_row(const struct setting_row *row, const struct queue_spec *current,
                        const struct queue_spec *wanted, const char *label, struct error *err)
{
    if (row == setting_queue_type_row)
        return equivalent_word(row->argument, queue_type_name(wanted->type), queue_type_name(current->type), label,
                               err);
    struct field ours, theirs;
    return equivalent_field(bytes_of(row->argument), setting_find(row, wanted->arguments, &theirs) ? &theirs : NULL,
                            setting_find(row, current->arguments, &ours) ? &ours : NULL, label, err);
}

bool settings_check_redeclare(const struct queue_spec *current, const struct queue_spec *wanted, const char *label,
                              struct error *err)
{
    if (!equivalent_flag("durable", wanted->durable, current->durable, label, err) ||
        !equivalent_flag("auto_delete", wanted->auto_delete, current->auto_delete, label, err))
        return false;
    const struct setting_row *row;
    for (unsigned compare_order = 1; (row = row_at_order(current->type, compare_order)); compare_order++)
        if (!compare_row(row, current, wanted, label, err))
            return false;
    return true;
}

void settings_add_queue_type(struct buffer *arguments, enum queue_type type)
{
    table_add_string(arguments, bytes_of(setting_queue_type_row->argument), queue_type_name(type));
}

bool settings_add_stream_argument(struct buffer *arguments, struct bytes key, struct bytes text, struct error *err)
{
    const struct setting_row *row = setting_by_policy_key(key);
    uint64_t number;
    if (!row || !merge_takes_policy(row->merge[QUEUE_STREAM]))
        logger_limited(LOGGER_WARNING, "streams have no argument '%.*s', so it is ignored", BYTES_ARGS(key));
    else if (row->kind == KIND_BOOLEAN && (bytes_equal(text, BYTES("true")) || bytes_equal(text, BYTES("false"))))
        table_add_boolean(arguments, bytes_of(row->argument), bytes_equal(text, BYTES("true")));
    else if (row->kind != KIND_INTEGER)
        table_add_string(arguments, bytes_of(row->argument), text);
    else if (bytes_to_u64(text, &number) && number <= INT64_MAX)
        table_add_u64(arguments, bytes_of(row->argument), FIELD_INT64, number);
    else
        return error_set(err, ERROR_INVALID, "%.*s must be a whole number that is not negative, not '%.*s'",
                         BYTES_ARGS(key), BYTES_ARGS(text));
    return true;
}

const struct settings *settings_copy(const struct settings *settings)
{
    static const struct settings none;
    return settings->present ? memcpy(xmalloc(sizeof *settings), settings, sizeof *settings) : &none;
}

void settings_release(const struct settings *settings)
{
    if (settings && settings->present)
        free((void *)settings);
}
