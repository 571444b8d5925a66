#include "broker/nodes/defaults.h"

#include "broker/auth/user.h"
#include "broker/model/state.h"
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

/* Of the sets of limits that match, only the first applies. */
bool defaults_next_for_vhost(const struct broker *broker, struct bytes vhost, size_t *at, struct command *command)
{
    const struct ring *defaults = broker->options.vhost_defaults;
    bool is_first = *at == 0;
    for (size_t i = *at ? *at - 1 : 0; defaults && i < defaults->count; i++) {
        const struct vhost_default *rule = ring_at(defaults, i);
        struct scanner in = scanner_of(rule->command);
        if (!pattern_matches(rule->vhosts, vhost) || !command_decode(command, &in) ||
            (command->kind == COMMAND_PUT_VHOST && !is_first) ||
            (command->kind == COMMAND_PUT_USER && user_find(broker, command->user.name)))
            continue;
        bool must_create = is_first && command->kind != COMMAND_PUT_VHOST;
        if (must_create)
            *command = (struct command){.kind = COMMAND_PUT_VHOST};
        command->vhost = vhost;
        *at = i + (must_create ? 1 : 2);
        return true;
    }
    return false;
}

bool defaults_submit_for_vhost(struct broker *broker, struct bytes vhost)
{
    size_t at = 0;
    for (struct command command; defaults_next_for_vhost(broker, vhost, &at, &command);)
        topology_submit(broker, command, NULL);
    return at > 0;
}

void defaults_submit(struct broker *broker)
{
    const struct broker_options *options = &broker->options;
    if (options->starts_empty)
        return;
    struct bytes vhost = bytes_of(options->default_vhost), user = bytes_of(options->default_user);
    struct buffer account = {0}, permission = {0};
    struct error checked_before;
    user_describe_password(&account, bytes_of(options->default_password), &options->passwords);
    defaults_submit_for_vhost(broker, vhost);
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
