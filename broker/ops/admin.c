#include "broker/ops/admin.h"

#include "broker/apply/describe.h"
#include "broker/audit/audit.h"
#include "broker/model/node_limits.h"
#include "broker/model/quota.h"
#include "broker/model/state.h"
#include "broker/nodes/defaults.h"
#include "broker/ops/tiering_admin.h"
#include "broker/topology/topology.h"
#include "core/message/table.h"

bool admin_check_name(const char *kind, struct bytes name, struct error *err)
{
    if (name.size > 0 && name.size <= UINT8_MAX && bytes_utf8_prefix(name) == name.size)
        return true;
    return error_set(err, ERROR_INVALID, "a %s name must be 1 to 255 bytes of UTF-8", kind);
}

static const unsigned put_flags[] = {[PUT_NEW] = FLAG_IF_NEW, [PUT_EXISTING] = FLAG_IF_EXISTING};

bool admin_check_vhost(const struct broker *broker, struct bytes name, struct bytes description, struct error *err)
{
    enum queue_type type;
    struct bytes type_name = table_string(description, VHOST_DEFAULT_QUEUE_TYPE);
    return admin_check_name("vhost", name, err) && quota_check_version(broker, description, err) &&
           (type_name.size == 0 || queue_type_find(type_name, &type, err));
}

bool admin_put_vhost(struct broker *broker, struct bytes name, struct bytes description, enum put_mode mode,
                     struct request *request)
{
    struct command command = {
        .kind = COMMAND_PUT_VHOST, .flags = put_flags[mode], .vhost = name, .description = description};
    bool is_new = mode != PUT_EXISTING && !vhost_find(broker, name);
    if (!admin_check_vhost(broker, name, description, &request->err) ||
        (is_new && !node_limits_check_vhost(broker, name, 0, &request->err)))
        return false;
    uint64_t first = broker->topology->submitted + 1;
    if (is_new && defaults_submit_for_vhost(broker, name))
        command.flags = 0;
    audit_attribute(broker, first, request->actor);
    return topology_submit(broker, command, request);
}

bool admin_put_user(struct broker *broker, struct bytes name, struct bytes description, enum put_mode mode,
                    struct request *request)
{
    struct command command = {
        .kind = COMMAND_PUT_USER, .flags = put_flags[mode], .user.name = name, .user.description = description};
    return admin_check_name("user", name, &request->err) && topology_submit(broker, command, request);
}

bool admin_delete_user(struct broker *broker, struct bytes name, struct request *request)
{
    return topology_submit(broker, (struct command){.kind = COMMAND_DELETE_USER, .user.name = name}, request);
}

static bool check_pattern_version(const struct broker *broker, struct bytes pattern, struct error *err)
{
    return cluster_supports(&broker->cluster, FEATURE_VERSION_2) || !pattern_needs_pcre1(pattern) ||
           settings_check_version(pattern, FEATURE_VERSION_2, broker->cluster.mesh.feature_version, err);
}

bool admin_prepare_permission(const struct broker *broker, struct bytes user, struct permission_scope scope,
                              const struct bytes patterns[ACCESS_COUNT], struct buffer *space, struct command *command,
                              struct error *err)
{
    if ((scope.topic && !admin_check_name("topic exchange", scope.exchange, err)) ||
        !permission_describe(space, patterns, err))
        return false;
    for (enum access access = 0; access < ACCESS_COUNT; access++)
        if (!check_pattern_version(broker, patterns[access], err))
            return false;
    *command = describe_permission(user, scope);
    command->permission.description = buffer_bytes(space);
    return true;
}

bool admin_put_permission(struct broker *broker, struct bytes user, struct permission_scope scope,
                          const struct bytes patterns[ACCESS_COUNT], struct request *request)
{
    struct buffer space = {0};
    struct command command;
    bool ok = admin_prepare_permission(broker, user, scope, patterns, &space, &command, &request->err) &&
              topology_submit(broker, command, request);
    buffer_free(&space);
    return ok;
}

bool admin_clear_permission(struct broker *broker, struct bytes user, struct permission_scope scope,
                            struct request *request)
{
    struct command command = describe_permission(user, scope);
    command.kind = COMMAND_CLEAR_PERMISSION;
    return topology_submit(broker, command, request);
}

static struct command policy_command(enum command_kind kind, struct policy_names names)
{
    unsigned flags = names.kind == POLICY_OPERATOR ? FLAG_OPERATOR : 0;
    return (struct command){.kind = kind, .flags = flags, .vhost = names.vhost, .policy.name = names.name};
}

bool admin_prepare_policy(const struct broker *broker, struct policy_names names, const struct policy_spec *spec,
                          struct buffer *space, struct command *command, struct error *err)
{
    if (!admin_check_name("policy", names.name, err) || !check_pattern_version(broker, spec->pattern, err) ||
        !settings_check_max_age(spec->definition, true, NULL, err) ||
        !settings_check_policy_version(spec->definition, broker->cluster.mesh.feature_version, err))
        return false;
    policy_describe(space, spec);
    *command = policy_command(COMMAND_PUT_POLICY, names);
    command->policy.description = buffer_bytes(space);
    /* Checked before it is logged, so that a later release that takes more keys does not bring it to life. */
    struct policy *policy = policy_create(names.kind, names.name, command->policy.description, err);
    bool valid = policy && tiering_check_policy(broker, names.vhost, names.kind, policy, err);
    policy_free(policy);
    return valid;
}

bool admin_put_policy(struct broker *broker, struct policy_names names, const struct policy_spec *spec,
                      struct request *request)
{
    struct buffer space = {0};
    struct command command;
    bool ok = admin_prepare_policy(broker, names, spec, &space, &command, &request->err) &&
              topology_submit(broker, command, request);
    buffer_free(&space);
    return ok;
}

bool admin_clear_policy(struct broker *broker, struct policy_names names, struct request *request)
{
    return topology_submit(broker, policy_command(COMMAND_CLEAR_POLICY, names), request);
}

bool admin_check_parameter(struct parameter_names names, struct error *err)
{
    return admin_check_name("parameter", names.name, err) &&
           (names.vhost.size == 0 || admin_check_name("component", names.component, err));
}

bool admin_put_parameter(struct broker *broker, struct parameter_names names, struct bytes value, struct bytes notes,
                         struct request *request)
{
    struct command command = parameter_command(COMMAND_PUT_PARAMETER, names, value);
    command.parameter.notes = notes;
    return admin_check_parameter(names, &request->err) && topology_submit(broker, command, request);
}

bool admin_clear_parameter(struct broker *broker, struct parameter_names names, struct request *request)
{
    return admin_check_parameter(names, &request->err) &&
           topology_submit(broker, parameter_command(COMMAND_CLEAR_PARAMETER, names, BYTES("")), request);
}
