/* What each command does. Its submitter has checked permissions and arguments; what is checked here is only what other
 * commands may have changed since. */
#include "broker/apply/apply.h"
#include "broker/apply/exclusive.h"
#include "broker/audit/command_events.h"
#include "broker/model/name.h"
#include "broker/model/parameter.h"
#include "broker/model/state.h"
#include "broker/remote/fence.h"
#include "broker/routing/delayed_store.h"
#include "queues/mqtt/mqtt_store.h"

static bool put_last_id(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    broker->cluster.last_log_id = command->last_queue_id;
    return true;
}

static bool declare_exchange(struct broker *broker, struct vhost *vhost, const struct command *command,
                             struct error *err)
{
    struct exchange_spec spec = {
        .name = command->exchange.name,
        .type = exchange_type_find(command->exchange.type, err),
        .durable = command->flags & FLAG_DURABLE,
        .auto_delete = command->flags & FLAG_AUTO_DELETE,
        .internal = command->flags & FLAG_INTERNAL,
        .arguments = command->exchange.arguments,
    };
    if (!spec.type)
        return false;
    const struct exchange *current = vhost_find_exchange(vhost, spec.name);
    if (current && !vhost_check_exchange(vhost, current, &spec, err))
        return false;
    if (exchange_delays(&spec))
        return delayed_store_declare(vhost, &spec, command, err);
    if (!current)
        vhost_add_exchange(vhost, &spec);
    return true;
}

static bool delete_exchange(struct broker *broker, struct vhost *vhost, const struct command *command,
                            struct error *err)
{
    struct exchange *exchange = vhost_find_exchange(vhost, command->exchange.name);
    if (!exchange)
        return true;
    if ((command->flags & FLAG_IF_UNUSED) && !list_empty(&exchange->bindings))
        return error_set(err, ERROR_INVALID, "%s in use",
                         vhost_label(vhost, DESTINATION_EXCHANGE, command->exchange.name).text);
    vhost_delete_exchange(vhost, exchange);
    return true;
}

static bool declare_queue(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct queue_spec spec = {
        .name = command->queue.name,
        .durable = command->flags & FLAG_DURABLE,
        .exclusive = command->queue.owner != 0,
        .auto_delete = command->flags & FLAG_AUTO_DELETE,
        .arguments = command->queue.arguments,
    };
    if (!queue_type_find(command->queue.type, &spec.type, err))
        return false;
    struct placement placement;
    if (!placement_decode(&placement, command->queue.placement))
        return error_set(err, ERROR_INTERNAL, "the queue has no place in the cluster");
    bool restored = command->queue.id != 0;
    bool is_hidden = bytes_equal(spec.name, MQTT_STORE_NAME);
    struct declared_queue *queue =
        is_hidden ? vhost->mqtt_store : HASH_FIND(&vhost->queues, spec.name, struct declared_queue, by_name);
    if (queue && !restored && exclusive_replace(queue, command))
        queue = NULL;
    if (queue && !restored)
        return declared_queue_check_owner(queue, command->queue.owner, true, err) &&
               settings_check_redeclare(&queue->identity.spec, &spec, queue->identity.label, err);
    if (!restored &&
        !((is_hidden || vhost_check_queue_limit(vhost, spec.name, 1, err)) && placement_check(broker, &placement, err)))
        return false;
    if (!queue) {
        uint64_t id = declared_queue_take_id(broker, command->queue.id, err);
        if (!id)
            return false;
        queue = declared_queue_create(broker, vhost, &spec, id, restored ? &command->queue.structure : NULL);
    }
    declared_queue_set_arguments(queue, spec.arguments);
    queue->owner = command->queue.owner;
    if (!restored)
        exclusive_note_user(queue, command);
    if (!restored && !broker->recovering && !is_hidden)
        meters_count_churn(&broker->meters, CHURN_QUEUE_CREATED);
    placement_set(broker, queue, &placement);
    if (queue->owner && queue->local)
        client_adopt_queue(broker, queue);
    return true;
}

static bool delete_queue(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct declared_queue *queue = declared_queue_by_id(broker, command->deletion.queue_id);
    if (!queue || ((command->flags & FLAG_IF_UNPROTECTED) && vhost_is_protected(queue->vhost)))
        return true;
    if (command->deletion.fence && command->deletion.fence <= queue->lifted_fence)
        return error_set(err, ERROR_INVALID, "the deletion of %s was interrupted, and has been cancelled",
                         queue->identity.label);
    /* If this node learns of the deletion from a snapshot and did not begin it, the owner did not ask for it. */
    if (broker->merging && queue->owner && queue->local && !queue->delete_pending && !queue->fence)
        exclusive_revoke(queue, "the other nodes deleted it while this one was out of reach");
    else
        declared_queue_destroy(broker, queue, true);
    return true;
}

static bool set_paused(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct declared_queue *queue = declared_queue_by_id(broker, command->paused_queue_id);
    if (!queue)
        return error_set(err, ERROR_NOT_FOUND, "the queue has been deleted");
    queue->identity.is_paused = command->kind == COMMAND_PAUSE_QUEUE;
    if (queue->local)
        queue->local->ops->reconfigure(queue->local);
    return true;
}

static bool put_arguments(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct declared_queue *queue = declared_queue_by_id(broker, command->change.queue_id);
    if (queue)
        declared_queue_set_arguments(queue, command->change.arguments);
    return true;
}

static bool add_binding(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct exchange *source = vhost_find_exchange(vhost, command->binding.source);
    struct binding_spec spec = command_binding(vhost, command);
    if (!source)
        return vhost_lacks(vhost, DESTINATION_EXCHANGE, command->binding.source, err);
    if (!spec.destination)
        return vhost_lacks(vhost, command->binding.queue_id ? DESTINATION_QUEUE : DESTINATION_EXCHANGE,
                           command->binding.destination, err);
    if (!exchange_check_binding(source, &spec, err))
        return false;
    exchange_bind(source, &spec);
    return true;
}

/* Each node frees the bindings of a deleted exchange in its own time, so those must not count. */
static bool is_bound(const struct declared_queue *queue)
{
    LIST_EACH (binding, &queue->destination.bindings, struct binding, in_destination)
        if (!binding->source->is_deleted)
            return true;
    return false;
}

static bool remove_binding(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct exchange *source = vhost_find_exchange(vhost, command->binding.source);
    struct binding_spec spec = command_binding(vhost, command);
    struct binding *binding = source && spec.destination ? exchange_find_binding(source, &spec) : NULL;
    if (!binding)
        return true;
    vhost_unbind(vhost, binding);
    struct declared_queue *queue =
        command->flags & FLAG_WITH_QUEUE ? declared_queue_by_id(broker, command->binding.queue_id) : NULL;
    if (queue && !is_bound(queue))
        declared_queue_destroy(broker, queue, true);
    return true;
}

static const struct {
    apply_function *apply;
    bool needs_vhost;
} kinds[COMMAND_KIND_END] = {
    [COMMAND_BOOT] = {apply_boot, .needs_vhost = false},
    [COMMAND_PUT_NODE] = {apply_put_node, .needs_vhost = false},
    [COMMAND_MARK_NODE] = {apply_mark_node, .needs_vhost = false},
    [COMMAND_MOVE_MEMBER] = {apply_move_member, .needs_vhost = false},
    [COMMAND_MEMBERS_SETTLED] = {apply_members_settled, .needs_vhost = false},
    [COMMAND_PUT_ENDPOINTS] = {apply_put_endpoints, .needs_vhost = false},
    [COMMAND_RAISE_VERSION] = {apply_raise_version, .needs_vhost = false},
    [COMMAND_LIFT_FENCE] = {apply_lift_fence, .needs_vhost = false},
    [COMMAND_PUT_EXCLUSIVE_USER] = {apply_put_exclusive_user, .needs_vhost = false},
    [COMMAND_BUNDLE] = {apply_bundle, .needs_vhost = true},
    [COMMAND_PUT_LAST_ID] = {put_last_id, .needs_vhost = false},
    [COMMAND_PUT_VHOST] = {apply_put_vhost, .needs_vhost = false},
    [COMMAND_DELETE_VHOST] = {apply_delete_vhost, .needs_vhost = true},
    [COMMAND_PUT_USER] = {apply_put_user, .needs_vhost = false},
    [COMMAND_DELETE_USER] = {apply_delete_user, .needs_vhost = false},
    [COMMAND_PUT_PERMISSION] = {apply_put_permission, .needs_vhost = true},
    [COMMAND_CLEAR_PERMISSION] = {apply_clear_permission, .needs_vhost = true},
    [COMMAND_PUT_POLICY] = {apply_put_policy, .needs_vhost = true},
    [COMMAND_CLEAR_POLICY] = {apply_clear_policy, .needs_vhost = true},
    [COMMAND_DECLARE_EXCHANGE] = {declare_exchange, .needs_vhost = true},
    [COMMAND_DELETE_EXCHANGE] = {delete_exchange, .needs_vhost = true},
    [COMMAND_DECLARE_QUEUE] = {declare_queue, .needs_vhost = true},
    [COMMAND_DELETE_QUEUE] = {delete_queue, .needs_vhost = false},
    [COMMAND_PAUSE_QUEUE] = {set_paused, .needs_vhost = false},
    [COMMAND_RESUME_QUEUE] = {set_paused, .needs_vhost = false},
    [COMMAND_PUT_ARGUMENTS] = {put_arguments, .needs_vhost = false},
    [COMMAND_BIND] = {add_binding, .needs_vhost = true},
    [COMMAND_UNBIND] = {remove_binding, .needs_vhost = true},
    [COMMAND_PUT_PARAMETER] = {apply_parameter, .needs_vhost = false},
    [COMMAND_CLEAR_PARAMETER] = {apply_parameter, .needs_vhost = false},
};

bool command_apply(struct broker *broker, const struct command *command, struct error *err)
{
    struct vhost *vhost = vhost_find(broker, command->vhost);
    /* After a failover, the new leader may finish a deletion just ahead of the node that began it. */
    if (!vhost && command->kind == COMMAND_DELETE_VHOST && (command->flags & FLAG_IF_BEGUN))
        return true;
    if (!vhost && kinds[command->kind].needs_vhost)
        return name_not_found("vhost", command->vhost, err);
    broker->generation++;
    struct command_events events;
    command_events_draft(&events, broker, vhost, command);
    bool applied = kinds[command->kind].apply(broker, vhost, command, err);
    command_events_conclude(&events, applied);
    return applied;
}
