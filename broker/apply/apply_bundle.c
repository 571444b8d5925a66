/* Several commands in one vhost, of which all take effect or none. */
#include "broker/apply/apply.h"
#include "broker/model/state.h"

static bool is_taken(const struct vhost *vhost, enum destination_kind kind, struct bytes name, struct error *err)
{
    if (!hash_find(kind == DESTINATION_QUEUE ? &vhost->queues : &vhost->exchanges, name))
        return false;
    error_format(err, ERROR_EXISTS, "%s already exists", vhost_label(vhost, kind, name).text);
    return true;
}

/* `new_queues` counts those of the parts so far. */
static bool check_part(const struct vhost *vhost, const struct command *part, size_t *new_queues, struct error *err)
{
    struct placement placement;
    switch (part->kind) {
    case COMMAND_DECLARE_EXCHANGE:
        return !is_taken(vhost, DESTINATION_EXCHANGE, part->exchange.name, err);
    case COMMAND_DECLARE_QUEUE:
        if (!placement_decode(&placement, part->queue.placement))
            return error_set(err, ERROR_INTERNAL, "the queue has no place in the cluster");
        return !is_taken(vhost, DESTINATION_QUEUE, part->queue.name, err) &&
               vhost_check_queue_limit(vhost, part->queue.name, ++*new_queues, err) &&
               placement_check(vhost->broker, &placement, err);
    case COMMAND_BIND:
    case COMMAND_DELETE_EXCHANGE:
    case COMMAND_DELETE_QUEUE:
        return true;
    default:
        return error_set(err, ERROR_INTERNAL, "a command of kind %d cannot be bundled", (int)part->kind);
    }
}

bool apply_bundle(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct command part;
    size_t new_queues = 0;
    for (struct scanner in = scanner_of(command->bundle); in.rest.size;) {
        if (!command_decode(&part, &in))
            return error_set(err, ERROR_INTERNAL, "a bundle of commands is malformed");
        if (!check_part(vhost, &part, &new_queues, err))
            return false;
    }
    bool ok = true;
    for (struct scanner in = scanner_of(command->bundle); ok && in.rest.size;) {
        command_decode(&part, &in);
        part.vhost = command->vhost;
        part.sender = command->sender;
        ok = command_apply(broker, &part, err);
    }
    return ok;
}
