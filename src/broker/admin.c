#include "broker/admin.h"

#include "broker/describe.h"
#include "message/table.h"

bool admin_lacks(const char *kind, struct bytes name, struct error *err)
{
    return error_set(err, REPLY_NOT_FOUND, "%s '%.*s' does not exist", kind, BYTES_ARGS(name));
}

static bool submit(struct broker *broker, struct command command, struct request *request)
{
    topology_submit(&broker->topology, &command, request);
    return true;
}

static bool check_name(const char *kind, struct bytes name, struct error *err)
{
    if (name.size > 0 && name.size <= UINT8_MAX && bytes_utf8_prefix(name) == name.size)
        return true;
    return error_set(err, REPLY_PRECONDITION_FAILED, "a %s name must be 1 to 255 bytes of UTF-8", kind);
}

static unsigned flags_of(enum put_mode mode)
{
    return mode == PUT_NEW ? FLAG_IF_NEW : mode == PUT_EXISTING ? FLAG_IF_EXISTING : 0;
}

static bool check_default_queue_type(struct bytes description, struct error *err)
{
    enum queue_type type;
    struct bytes name = table_string(description, VHOST_DEFAULT_QUEUE_TYPE);
    return name.size == 0 || queue_type_find(name, &type, err);
}

bool admin_put_vhost(struct broker *broker, struct bytes name, struct bytes description, enum put_mode mode,
                     struct request *request)
{
    struct command command = {
        .kind = COMMAND_PUT_VHOST, .flags = flags_of(mode), .vhost = name, .arguments = description};
    return check_name("vhost", name, &request->err) && check_default_queue_type(description, &request->err) &&
           submit(broker, command, request);
}

bool admin_put_user(struct broker *broker, struct bytes name, struct bytes description, enum put_mode mode,
                    struct request *request)
{
    struct command command = {
        .kind = COMMAND_PUT_USER, .flags = flags_of(mode), .name = name, .arguments = description};
    return check_name("user", name, &request->err) && submit(broker, command, request);
}

bool admin_delete_vhost(struct broker *broker, struct bytes name, struct request *request)
{
    return submit(broker, (struct command){.kind = COMMAND_DELETE_VHOST, .vhost = name}, request);
}

bool admin_delete_user(struct broker *broker, struct bytes name, struct request *request)
{
    return submit(broker, (struct command){.kind = COMMAND_DELETE_USER, .name = name}, request);
}

static struct command permission_command(enum command_kind kind, struct bytes user, struct permission_scope scope)
{
    struct command command = describe_permission(user, scope);
    command.kind = kind;
    return command;
}

bool admin_put_permission(struct broker *broker, struct bytes user, struct permission_scope scope,
                          const struct bytes patterns[ACCESS_COUNT], struct request *request)
{
    if (scope.topic && !check_name("topic exchange", scope.exchange, &request->err))
        return false;
    struct buffer description = {0};
    bool ok = permission_describe(&description, patterns, &request->err);
    struct command command = permission_command(COMMAND_PUT_PERMISSION, user, scope);
    command.arguments = buffer_bytes(&description);
    if (ok)
        submit(broker, command, request);
    buffer_free(&description);
    return ok;
}

bool admin_clear_permission(struct broker *broker, struct bytes user, struct permission_scope scope,
                            struct request *request)
{
    return submit(broker, permission_command(COMMAND_CLEAR_PERMISSION, user, scope), request);
}

static struct command policy_command(enum command_kind kind, struct policy_names names)
{
    unsigned flags = names.kind == POLICY_OPERATOR ? FLAG_OPERATOR : 0;
    return (struct command){.kind = kind, .flags = flags, .vhost = names.vhost, .name = names.name};
}

bool admin_put_policy(struct broker *broker, struct policy_names names, const struct policy_spec *spec,
                      struct request *request)
{
    if (!check_name("policy", names.name, &request->err))
        return false;
    struct buffer description = {0};
    policy_describe(&description, spec);
    struct command command = policy_command(COMMAND_PUT_POLICY, names);
    command.arguments = buffer_bytes(&description);
    /* Checked before it is logged, so that a later release that takes more keys does not bring it to life. */
    struct policy *policy = policy_create(names.kind, names.name, command.arguments, &request->err);
    bool valid = policy != NULL;
    if (valid)
        submit(broker, command, request);
    policy_free(policy);
    buffer_free(&description);
    return valid;
}

bool admin_clear_policy(struct broker *broker, struct policy_names names, struct request *request)
{
    return submit(broker, policy_command(COMMAND_CLEAR_POLICY, names), request);
}
