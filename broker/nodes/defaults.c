/* The vhost and the user that a new cluster starts with. */
#include "broker/auth/user.h"
#include "broker/model/state.h"
#include "broker/nodes/cluster_controller.h"
#include "broker/topology/topology.h"

static bool describe_default_permission(const struct broker_options *options, struct buffer *out, struct error *err)
{
    struct bytes patterns[ACCESS_COUNT] = {bytes_of(options->default_configure), bytes_of(options->default_write),
                                           bytes_of(options->default_read)};
    return permission_describe(out, patterns, err);
}

bool defaults_check(const struct broker *broker, struct error *err)
{
    struct buffer permission = {0};
    bool ok = !list_empty(&broker->nodes) || describe_default_permission(&broker->options, &permission, err);
    buffer_free(&permission);
    return ok;
}

void defaults_submit(struct broker *broker)
{
    const struct broker_options *options = &broker->options;
    if (options->starts_empty)
        return;
    struct bytes vhost = bytes_of(options->default_vhost), user = bytes_of(options->default_user);
    struct buffer account = {0}, permission = {0};
    struct error checked_before;
    user_describe_password(&account, bytes_of(options->default_password));
    user_describe_tags(&account, bytes_of(options->default_tags));
    describe_default_permission(options, &permission, &checked_before);
    struct command commands[] = {
        {.kind = COMMAND_PUT_VHOST, .vhost = vhost},
        {.kind = COMMAND_PUT_USER, .user.name = user, .user.description = buffer_bytes(&account)},
        {.kind = COMMAND_PUT_PERMISSION,
         .vhost = vhost,
         .permission.user = user,
         .permission.description = buffer_bytes(&permission)},
    };
    for (size_t i = 0; i < LENGTH(commands); i++)
        topology_submit(broker, commands[i], NULL);
    buffer_free(&account);
    buffer_free(&permission);
}
