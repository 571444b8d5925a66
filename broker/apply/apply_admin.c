/* What the commands of admin.h do. */
#include "broker/apply/apply.h"
#include "broker/auth/client.h"
#include "broker/model/epoch_claim.h"
#include "broker/model/name.h"
#include "broker/model/parameter.h"
#include "broker/model/policy_update.h"
#include "broker/model/state.h"
#include "broker/model/stream_gate.h"
#include "core/message/table.h"

static bool check_mode(const struct command *command, const char *kind, struct bytes name, bool exists,
                       struct error *err)
{
    if (exists && (command->flags & FLAG_IF_NEW))
        return error_set(err, ERROR_EXISTS, "%s '%.*s' already exists", kind, BYTES_ARGS(name));
    return exists || !(command->flags & FLAG_IF_EXISTING) || name_not_found(kind, name, err);
}

/* Disconnects the clients in the vhost, or those of the user. The other argument is NULL. */
static void close_clients(struct broker *broker, const struct vhost *vhost, const struct user *user)
{
    struct error reason;
    struct bytes name = vhost ? vhost->name : user->name;
    error_format(&reason, ERROR_FORCED_CLOSE, "%s '%.*s' is deleted", vhost ? "vhost" : "user", BYTES_ARGS(name));
    HASH_EACH (client, &broker->clients, struct client, by_id)
        if (vhost ? client->vhost == vhost : client->principal->user_id == user->id)
            client->force_close(client, &reason);
}

bool apply_put_vhost(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    if (!check_mode(command, "vhost", command->vhost, vhost != NULL, err))
        return false;
    if (vhost && vhost_is_being_deleted(vhost) && command->sender.node)
        return error_set(err, ERROR_UNAVAILABLE, "vhost '%.*s' is being deleted", BYTES_ARGS(command->vhost));
    if (!vhost)
        vhost = vhost_create(broker, command->vhost);
    table_update(&vhost->description, command->description);
    quota_configure(vhost);
    broker->has_marked_vhosts |= vhost_is_being_deleted(vhost);
    return true;
}

bool apply_delete_vhost(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    if ((command->flags & FLAG_IF_BEGUN) && !vhost_is_being_deleted(vhost))
        return true;
    if (vhost_is_protected(vhost))
        return error_set(err, ERROR_CONFLICT,
                         "Refusing to delete virtual host '%.*s' because it is protected from deletion",
                         BYTES_ARGS(command->vhost));
    close_clients(broker, vhost, NULL);
    HASH_EACH (user, &broker->users, struct user, by_name) {
        permission_clear(user, (struct permission_scope){.vhost = vhost->name});
        permission_clear(user, (struct permission_scope){.vhost = vhost->name, .topic = true});
    }
    if (!(command->flags & FLAG_BEGIN)) {
        vhost_destroy(broker, vhost, true);
        return true;
    }
    struct buffer mark = {0};
    table_add_u64(&mark, VHOST_DELETING, FIELD_INT64, 1);
    table_update(&vhost->description, buffer_bytes(&mark));
    buffer_free(&mark);
    broker->has_marked_vhosts = true;
    return true;
}

static void recheck_clients(struct broker *broker, const struct user *user)
{
    if (user->connection_count == 0)
        return;
    HASH_EACH (client, &broker->clients, struct client, by_id) {
        if (client->principal->user_id != user->id || !principal_is_internal(client->principal))
            continue;
        principal_refresh(client->principal, user);
        if (client->vhost && client->recheck_permissions)
            client->recheck_permissions(client);
    }
}

static uint64_t id_of_new_user(const struct broker *broker, const struct command *command)
{
    if (command->user.id)
        return command->user.id;
    if (!cluster_supports(&broker->cluster, FEATURE_VERSION_2))
        return user_id_from_name(command->user.name);
    /* No two commands have the same boot and sequence, and a boot is random. */
    return command->sender.boot + command->sender.sequence;
}

bool apply_put_user(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    if (!check_mode(command, "user", command->user.name, user_find(broker, command->user.name) != NULL, err))
        return false;
    user_put(broker, command->user.name, id_of_new_user(broker, command), command->user.description);
    recheck_clients(broker, user_find(broker, command->user.name));
    return true;
}

static struct user *find_user(const struct broker *broker, const struct command *command, struct error *err)
{
    struct user *user = user_find(broker, command_subject(command));
    if (!user)
        name_not_found("user", command_subject(command), err);
    return user;
}

bool apply_delete_user(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct user *user = find_user(broker, command, err);
    if (!user)
        return false;
    close_clients(broker, NULL, user);
    user_destroy(broker, user);
    return true;
}

static struct permission_scope scope_of(const struct command *command)
{
    return (struct permission_scope){command->vhost, command->flags & FLAG_TOPIC, command->permission.topic_exchange};
}

bool apply_put_permission(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct user *user = find_user(broker, command, err);
    if (vhost_is_being_deleted(vhost))
        return name_not_found("vhost", command->vhost, err);
    if (!user || !permission_put(user, scope_of(command), command->permission.description, err))
        return false;
    recheck_clients(broker, user);
    return true;
}

bool apply_clear_permission(struct broker *broker, struct vhost *vhost, const struct command *command,
                            struct error *err)
{
    struct user *user = find_user(broker, command, err);
    if (!user)
        return false;
    permission_clear(user, scope_of(command));
    recheck_clients(broker, user);
    return true;
}

static enum policy_kind kind_of(const struct command *command)
{
    return command->flags & FLAG_OPERATOR ? POLICY_OPERATOR : POLICY_PLAIN;
}

bool apply_put_policy(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct policy *policy = policy_create(kind_of(command), command->policy.name, command->policy.description, err);
    if (!policy)
        return false;
    struct policy *old = policies_take(&vhost->policies, kind_of(command), command->policy.name);
    policies_add(&vhost->policies, kind_of(command), policy);
    policy_update_begin(vhost, old);
    return true;
}

bool apply_clear_policy(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct policy *old = policies_take(&vhost->policies, kind_of(command), command->policy.name);
    if (!old)
        return name_not_found("policy", command->policy.name, err);
    policy_update_begin(vhost, old);
    return true;
}

bool apply_parameter(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    if (!vhost && command->vhost.size)
        return name_not_found("vhost", command->vhost, err);
    struct hash_table *table = vhost ? &vhost->parameters : &broker->parameters;
    struct parameter_names names = {command->vhost, command->parameter.component, command->parameter.name};
    struct parameter *parameter = parameter_find(broker, names);
    bool is_conditional = command->flags & FLAG_IF_EXISTING;
    if (is_conditional && !(parameter && bytes_crc32(0, parameter->value) == command->parameter.checksum))
        return error_set(err, ERROR_NOT_FOUND, "the parameter has been changed or removed meanwhile");
    if (broker->parameter_watcher)
        loop_defer(broker->loop, broker->parameter_watcher);
    bool moves_gates = stream_gate_is_in_notes(command->parameter.notes) ||
                       (parameter && (command->kind == COMMAND_CLEAR_PARAMETER || broker->merging) &&
                        stream_gate_is_in_notes(parameter->notes));
    if (command->kind == COMMAND_CLEAR_PARAMETER) {
        parameter_clear(table, names.component, names.name);
        if (moves_gates)
            stream_gate_update_all(broker);
        return true;
    }
    if (!is_conditional)
        parameter = parameter_put(table, names.component, names.name, command->parameter.value);
    /* A snapshot has all the notes. */
    if (broker->merging)
        parameter->notes.size = 0;
    table_update(&parameter->notes, command->parameter.notes);
    if (moves_gates)
        stream_gate_update_all(broker);
    epoch_claim_notify_stream(broker, parameter);
    return true;
}
