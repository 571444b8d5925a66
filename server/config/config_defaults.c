/* Turns default_limits, default_policies and default_users into the commands that a new vhost gets. */
#include "broker/auth/user.h"
#include "broker/model/name.h"
#include "broker/model/vhost.h"
#include "broker/topology/command.h"
#include "core/base/logger.h"
#include "core/base/size.h"
#include "core/message/table.h"
#include "server/config/config_steps.h"

enum { VALIDATOR_NONE, VALIDATOR_LENGTH, VALIDATOR_PATTERN, VALIDATOR_DEFAULT_LENGTH = 5 };

/* The keys that begin with a family's prefix and one name. */
struct default_group {
    struct config *config;
    const struct ring *values;
    struct bytes name;
    struct buffer table;
    struct error *err;
};

static struct bytes value_of(const struct default_group *group, const char *key, const char *fallback)
{
    const char *value = named_values_find(group->values, "%.*s.%s", BYTES_ARGS(group->name), key);
    return value || fallback ? bytes_of(value ? value : fallback) : (struct bytes){0};
}

static bool add_default(struct default_group *group, struct bytes vhosts, struct command command)
{
    struct pattern *pattern = pattern_compile(vhosts, group->err);
    if (!pattern)
        return false;
    struct buffer encoded = {0};
    command_encode(&command, &encoded);
    RING_PUSH(&group->config->vhost_defaults, struct vhost_default) =
        (struct vhost_default){pattern, buffer_bytes(&encoded)};
    return true;
}

static bool parse_number(struct bytes text, int64_t *value)
{
    bool is_negative = bytes_start_with(text, BYTES("-"));
    bool ok = size_parse(bytes_skip(text, is_negative), KIB, value);
    *value = ok && is_negative ? -*value : *value;
    return ok;
}

/* Milliseconds, or a sum of amounts with units, as in "1h30m". */
static bool parse_duration(struct bytes text, int64_t *value)
{
    static const struct {
        const char *name;
        int64_t length;
    } units[] = {{"ms", 1},       {"s", 1000},      {"m", 60000},      {"h", 3600000},
                 {"d", 86400000}, {"w", 604800000}, {"f", 1209600000}, {"", 1}};
    for (*value = 0; text.size;) {
        size_t digits = 0, unit = 0;
        uint64_t count;
        while (digits < text.size && text.data[digits] >= '0' && text.data[digits] <= '9')
            digits++;
        if (!bytes_to_u64((struct bytes){text.data, digits}, &count) || count > UINT32_MAX || *value > INT64_MAX / 4)
            return false;
        while (!bytes_start_with(bytes_skip(text, digits), bytes_of(units[unit].name)))
            unit++;
        *value += (int64_t)count * units[unit].length;
        text = bytes_skip(text, digits + strlen(units[unit].name));
    }
    return true;
}

/* Adds the key's value to the group's table, if it is set, under the same name with hyphens. */
static bool add_number(struct default_group *group, const char *key, bool (*parse)(struct bytes text, int64_t *value))
{
    struct bytes text = value_of(group, key, NULL);
    int64_t value = 0;
    if (!text.data)
        return true;
    if (!parse(text, &value))
        return error_set(group->err, ERROR_SYNTAX, "%s: expected a number, got '%.*s'", key, BYTES_ARGS(text));
    struct name name = name_clean(bytes_of(strchr(key, '.') ? strchr(key, '.') + 1 : key));
    for (size_t i = 0; i < name.size; i++)
        name.data[i] = name.data[i] == '_' ? '-' : name.data[i];
    table_add_u64(&group->table, name_bytes(&name), FIELD_INT64, (uint64_t)value);
    return true;
}

static bool add_limits(struct default_group *group)
{
    return add_number(group, "max_connections", parse_number) && add_number(group, "max_queues", parse_number) &&
           add_default(group, value_of(group, "pattern", ".*"),
                       (struct command){COMMAND_PUT_VHOST, .description = buffer_bytes(&group->table)});
}

static bool add_policy(struct default_group *group)
{
    static const char *const numbers[] = {"max_length",           "max_length_bytes", "max_in_memory_bytes",
                                          "max_in_memory_length", "delivery_limit",   "classic_queues.queue_version"};
    bool ok = add_number(group, "expires", parse_duration) && add_number(group, "message_ttl", parse_duration);
    for (size_t i = 0; ok && i < LENGTH(numbers); i++)
        ok = add_number(group, numbers[i], parse_number);
    if (value_of(group, "classic_queues.ha_mode", NULL).data)
        logger_warning("the default policy %.*s asks for mirrored queues, which is ignored", BYTES_ARGS(group->name));
    if (!ok || group->table.size == 0)
        return ok;
    struct buffer description = {0};
    policy_describe(&description,
                    &(struct policy_spec){value_of(group, "queue_pattern", ".*"), value_of(group, "apply_to", "all"),
                                          buffer_bytes(&group->table), 0});
    struct command command = {COMMAND_PUT_POLICY, FLAG_OPERATOR, .policy = {group->name, buffer_bytes(&description)}};
    struct policy *policy = policy_create(POLICY_OPERATOR, group->name, command.policy.description, group->err);
    ok = policy && add_default(group, value_of(group, "vhost_pattern", ".*"), command);
    policy_free(policy);
    buffer_free(&description);
    return ok;
}

/* Without a password, the user can log in only once an operator has set one. */
static bool add_user(struct default_group *group)
{
    const struct password_rules *rules = &group->config->passwords;
    struct bytes password = value_of(group, "password", ""), vhosts = value_of(group, "vhost_pattern", ".*");
    struct bytes patterns[ACCESS_COUNT];
    struct buffer tags = {0}, permission = {0};
    for (enum access access = 0; access < ACCESS_COUNT; access++)
        patterns[access] = value_of(group, access_name(access), ".*");
    buffer_add(&tags, value_of(group, "tags", "monitoring"));
    for (size_t i = 0; i < tags.size; i++)
        tags.data[i] = tags.data[i] == ',' ? ' ' : tags.data[i];
    user_describe_tags(&group->table, buffer_bytes(&tags));
    if (password.size)
        user_describe_password(&group->table, password, rules);
    bool ok =
        (!password.size || user_check_new_password(password, rules, group->err)) &&
        permission_describe(&permission, patterns, group->err) &&
        add_default(group, vhosts,
                    (struct command){COMMAND_PUT_USER, FLAG_IF_NEW,
                                     .user = {.name = group->name, .description = buffer_bytes(&group->table)}}) &&
        add_default(group, vhosts,
                    (struct command){COMMAND_PUT_PERMISSION,
                                     .permission = {group->name, .description = buffer_bytes(&permission)}});
    buffer_free(&tags);
    buffer_free(&permission);
    return ok;
}

static bool add_groups(struct config *config, const struct ring *values, const char *prefix,
                       bool (*add)(struct default_group *group), struct error *err)
{
    for (size_t i = 0; i < values->count; i++) {
        struct default_group group = {config, values, named_values_new_group(values, i), .err = err};
        bool ok = group.name.size == 0 ||
                  (group.name.size <= UINT8_MAX ? add(&group) : error_set(err, ERROR_SYNTAX, "the name is too long"));
        buffer_free(&group.table);
        if (!ok)
            return error_set(err, err->code, "%s.%.*s: %s", prefix, BYTES_ARGS(group.name), err->text);
    }
    return true;
}

/* A rule that is given counts even if its back end is not named, so that none is ignored. */
static bool resolve_password_rules(struct config *config, struct error *err)
{
    config->passwords.pattern = config->password_pattern;
    if (config->password_validator == VALIDATOR_LENGTH && config->passwords.min_length == 0)
        config->passwords.min_length = VALIDATOR_DEFAULT_LENGTH;
    return config->password_validator != VALIDATOR_PATTERN || config->password_pattern ||
           error_set(err, ERROR_SYNTAX,
                     "rabbit_credential_validator_password_regexp needs credential_validator.regexp");
}

bool config_resolve_defaults(struct config *config, struct error *err)
{
    return resolve_password_rules(config, err) &&
           add_groups(config, &config->default_limits, "default_limits.vhosts", add_limits, err) &&
           add_groups(config, &config->default_policies, "default_policies.operator", add_policy, err) &&
           add_groups(config, &config->default_users, "default_users", add_user, err);
}

void config_free_defaults(struct config *config)
{
    RING_EACH (rule, &config->vhost_defaults, struct vhost_default) {
        pattern_free(rule->vhosts);
        bytes_free(rule->command);
    }
    ring_free(&config->vhost_defaults);
}
