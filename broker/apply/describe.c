#include "broker/apply/describe.h"

#include "broker/apply/apply.h"
#include "broker/model/state.h"
#include "broker/routing/delayed_store.h"
#include "broker/topology/proposals.h"

struct command describe_exchange(const struct vhost *vhost, const struct exchange_spec *spec)
{
    return (struct command){
        .kind = COMMAND_DECLARE_EXCHANGE,
        .flags = (spec->durable ? FLAG_DURABLE : 0U) | (spec->auto_delete ? FLAG_AUTO_DELETE : 0U) |
                 (spec->internal ? FLAG_INTERNAL : 0U),
        .vhost = vhost->name,
        .exchange.name = spec->name,
        .exchange.type = exchange_type_name(spec->type),
        .exchange.arguments = spec->arguments,
    };
}

struct command describe_queue(const struct vhost *vhost, const struct queue_spec *spec, struct placement placement,
                              struct buffer *space)
{
    placement_encode(&placement, space);
    return (struct command){
        .kind = COMMAND_DECLARE_QUEUE,
        .flags = (spec->durable ? FLAG_DURABLE : 0U) | (spec->auto_delete ? FLAG_AUTO_DELETE : 0U),
        .vhost = vhost->name,
        .queue.name = spec->name,
        .queue.type = queue_type_name(spec->type),
        .queue.arguments = spec->arguments,
        .queue.placement = buffer_bytes(space),
    };
}

struct command describe_binding(const struct vhost *vhost, const struct exchange *source,
                                const struct binding_spec *spec)
{
    const struct queue_identity *queue =
        spec->destination->kind == DESTINATION_QUEUE ? &declared_queue_at(spec->destination)->identity : NULL;
    return (struct command){
        .kind = COMMAND_BIND,
        .binding.queue_id = queue ? queue->id : 0,
        .vhost = vhost->name,
        .binding.source = source->spec.name,
        .binding.destination =
            queue ? queue->spec.name : CONTAINER_OF(spec->destination, struct exchange, destination)->spec.name,
        .binding.key = spec->key,
        .binding.arguments = spec->arguments,
    };
}

struct command describe_permission(struct bytes user, struct permission_scope scope)
{
    return (struct command){
        .kind = COMMAND_PUT_PERMISSION,
        .flags = scope.topic ? FLAG_TOPIC : 0,
        .vhost = scope.vhost,
        .permission.user = user,
        .permission.topic_exchange = scope.exchange,
    };
}

struct command parameter_command(enum command_kind kind, struct parameter_names names, struct bytes value)
{
    return (struct command){.kind = kind,
                            .vhost = names.vhost,
                            .parameter.component = names.component,
                            .parameter.name = names.name,
                            .parameter.value = value};
}

static void add(struct buffer *out, struct command command)
{
    command_encode(&command, out);
}

static void add_node(struct buffer *out, const struct cluster_node *node)
{
    uint8_t progress[2 * sizeof(uint64_t)];
    put_u64(put_u64(progress, node->boot), node->sequence);
    add(out, (struct command){
                 COMMAND_PUT_NODE, node->marks,
                 .node = {node->id, node->newest_version, node->name, node->address, {progress, sizeof progress}}});
    add(out, (struct command){COMMAND_PUT_ENDPOINTS, .advertised = {node->id, node->advertised}});
}

static void parameters_encode(const struct hash_table *table, struct bytes vhost, struct buffer *out)
{
    HASH_EACH (parameter, table, struct parameter, by_names) {
        struct parameter_names names = {vhost, parameter->component, parameter->name};
        struct command command = parameter_command(COMMAND_PUT_PARAMETER, names, parameter->value);
        command.parameter.notes = parameter->notes;
        add(out, command);
    }
}

static void add_exchange(struct buffer *out, const struct vhost *vhost, const struct exchange *exchange)
{
    struct buffer place = {0};
    struct command command = describe_exchange(vhost, &exchange->spec);
    delayed_store_describe(exchange, &command, &place);
    add(out, command);
    buffer_free(&place);
}

static void add_queue(struct buffer *out, const struct declared_queue *queue)
{
    struct buffer place = {0};
    struct command command = describe_queue(queue->vhost, &queue->identity.spec, placement_of(queue), &place);
    command.queue.id = queue->identity.id;
    command.queue.structure = queue->structure;
    command.queue.owner = queue->owner;
    add(out, command);
    buffer_free(&place);
    if (queue->lifted_fence)
        add(out, (struct command){COMMAND_LIFT_FENCE, .deletion = {command.queue.id, queue->lifted_fence}});
    if (queue->identity.is_paused)
        add(out, (struct command){COMMAND_PAUSE_QUEUE, .paused_queue_id = command.queue.id});
    if (queue->owner_user)
        add(out, (struct command){COMMAND_PUT_EXCLUSIVE_USER, .exclusive = {command.queue.id, queue->owner_user}});
}

static void add_vhost(struct buffer *out, const struct vhost *vhost)
{
    add(out, (struct command){.kind = COMMAND_PUT_VHOST, .vhost = vhost->name, .description = vhost->description});
    parameters_encode(&vhost->parameters, vhost->name, out);
    for (enum policy_kind kind = 0; kind < POLICY_KIND_COUNT; kind++)
        HASH_EACH (policy, &vhost->policies.tables[kind], struct policy, by_name)
            add(out, (struct command){.kind = COMMAND_PUT_POLICY,
                                      .flags = kind == POLICY_OPERATOR ? FLAG_OPERATOR : 0,
                                      .vhost = vhost->name,
                                      .policy.name = policy->name,
                                      .policy.description = policy->description});
}

static void add_user(struct buffer *out, const struct user *user)
{
    add(out, (struct command){.kind = COMMAND_PUT_USER,
                              .user.id = user->id,
                              .user.name = user->name,
                              .user.description = user->description});
    HASH_EACH (permission, &user->permissions, struct permission, by_scope) {
        struct command command = describe_permission(user->name, permission->scope);
        command.permission.description = permission->description;
        add(out, command);
    }
}

/* Returns `*link`, and moves it on. */
static struct hash_link *take(const struct hash_table *table, struct hash_link **link)
{
    struct hash_link *taken = *link;
    *link = hash_next(table, taken);
    return taken;
}

static void enter_vhost(struct state_cursor *at, struct vhost *vhost, struct buffer *out)
{
    add_vhost(out, vhost);
    if (vhost->mqtt_store)
        add_queue(out, vhost->mqtt_store);
    at->described = vhost;
    at->exchange = at->source = hash_next(&vhost->exchanges, NULL);
    at->queue = hash_next(&vhost->queues, NULL);
}

static void add_next_binding(struct state_cursor *at, struct buffer *out)
{
    struct binding *binding = at->binding;
    add(out, describe_binding(at->described, binding->source, &binding->spec));
    at->binding =
        list_item_at(&binding->source->bindings, binding->in_source.next, offsetof(struct binding, in_source));
}

static bool add_next(struct state_cursor *at, struct buffer *out)
{
    struct vhost *vhost = at->described;
    if (at->exchange) {
        add_exchange(out, vhost, CONTAINER_OF(take(&vhost->exchanges, &at->exchange), struct exchange, by_name));
    } else if (at->queue) {
        add_queue(out, CONTAINER_OF(take(&vhost->queues, &at->queue), struct declared_queue, by_name));
    } else if (at->binding) {
        add_next_binding(at, out);
    } else if (at->source) {
        struct exchange *source = CONTAINER_OF(take(&vhost->exchanges, &at->source), struct exchange, by_name);
        at->binding = LIST_FIRST(&source->bindings, struct binding, in_source);
    } else if (at->vhost) {
        enter_vhost(at, CONTAINER_OF(take(&at->broker->vhosts, &at->vhost), struct vhost, by_name), out);
    } else if (at->user) {
        add_user(out, CONTAINER_OF(take(&at->broker->users, &at->user), struct user, by_name));
    } else {
        return false;
    }
    return true;
}

struct state_cursor command_begin_state(struct broker *broker, struct buffer *out)
{
    if (cluster_supports(&broker->cluster, FEATURE_VERSION_2))
        add(out,
            (struct command){.kind = COMMAND_RAISE_VERSION, .feature_version = broker->cluster.mesh.feature_version});
    add(out, (struct command){.kind = COMMAND_PUT_LAST_ID, .last_queue_id = broker->cluster.last_log_id});
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        add_node(out, node);
    parameters_encode(&broker->parameters, BYTES(""), out);
    return (struct state_cursor){
        .broker = broker, .vhost = hash_next(&broker->vhosts, NULL), .user = hash_next(&broker->users, NULL)};
}

bool command_continue_state(struct state_cursor *cursor, struct buffer *out, size_t size)
{
    while (out->size < size)
        if (!add_next(cursor, out))
            return true;
    return false;
}
