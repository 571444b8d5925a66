#include "broker/audit/command_events.h"

#include "broker/model/epoch_claim.h"
#include "broker/model/nodes.h"
#include "broker/model/state.h"
#include "core/message/table.h"
#include "queues/mqtt/mqtt_store.h"

/* Of the objects that go with a deleted one, at most so many have events of their own. */
enum { DEPENDENTS_MAX = 10000 };

/* The result lasts until the next call. */
static struct audit_event *draft(struct command_events *events, const char *key, bool is_logged)
{
    struct audit_event *event = ring_push(&events->drafts);
    *event = (struct audit_event){.key = key, .is_logged = is_logged};
    return event;
}

static struct audit_event *draft_named(struct command_events *events, const char *key, bool is_logged,
                                       struct bytes name)
{
    struct audit_event *event = draft(events, key, is_logged);
    if (events->command->vhost.size)
        audit_add_text(event, "vhost", events->command->vhost);
    audit_add_text(event, "name", name);
    return event;
}

static bool wants_dependents(const struct command_events *events)
{
    return audit_is_published(events->broker) && events->drafts.count < DEPENDENTS_MAX;
}

static void add_previous(struct audit_event *event, struct bytes description)
{
    if (description.size)
        audit_add_table(event, "previous", description);
}

static bool is_limit(struct bytes key)
{
    return bytes_start_with(key, BYTES("max-"));
}

/* Adds the limits, or else the other entries, that `given` changes in a description. Returns whether there are any. */
static bool add_changes(struct audit_event *event, struct bytes old, struct bytes given, bool limits)
{
    struct buffer previous = {0};
    struct scanner in = scanner_of(given);
    struct bytes key;
    size_t size = event->details.size;
    for (struct field field, before; table_next(&in, &key, &field);) {
        int64_t number = 0;
        bool had = table_find(old, key, &before), is_none = field_to_integer(field, &number) && number < 0;
        if (is_limit(key) != limits || (had ? field_equal(field, before) : is_none))
            continue;
        table_add(&event->details, key, field);
        if (had)
            table_add(&previous, key, before);
    }
    add_previous(event, buffer_bytes(&previous));
    buffer_free(&previous);
    return event->details.size > size;
}

static void discard_last(struct command_events *events)
{
    buffer_free(&((struct audit_event *)ring_last(&events->drafts))->details);
    events->drafts.count--;
}

/* ---- Bindings, queues and exchanges ---- */

static bool is_durable(struct destination *destination)
{
    return destination->kind == DESTINATION_QUEUE
               ? declared_queue_at(destination)->identity.spec.durable
               : CONTAINER_OF(destination, struct exchange, destination)->spec.durable;
}

static void draft_binding(struct command_events *events, const char *key, bool is_logged, const struct vhost *vhost,
                          const struct exchange *source, const struct binding_spec *spec)
{
    struct destination *to = spec->destination;
    bool is_queue = to->kind == DESTINATION_QUEUE;
    struct audit_event *event = draft(events, key, is_logged);
    audit_add_text(event, "vhost", vhost->name);
    audit_add_text(event, "source_name", source->spec.name);
    audit_add_text(event, "source_kind", BYTES("exchange"));
    audit_add_text(event, "destination_name",
                   is_queue ? declared_queue_at(to)->identity.spec.name
                            : CONTAINER_OF(to, struct exchange, destination)->spec.name);
    audit_add_text(event, "destination_kind", is_queue ? BYTES("queue") : BYTES("exchange"));
    audit_add_text(event, "routing_key", spec->key);
    audit_add_table(event, "arguments", spec->arguments);
}

static void draft_bindings_to(struct command_events *events, const struct vhost *vhost, struct destination *destination)
{
    LIST_EACH (binding, &destination->bindings, struct binding, in_destination) {
        if (!wants_dependents(events))
            return;
        draft_binding(events, "binding.deleted", false, vhost, binding->source, &binding->spec);
    }
}

static void draft_bind_or_unbind(struct command_events *events)
{
    bool binds = events->command->kind == COMMAND_BIND;
    if (binds && !audit_is_published(events->broker))
        return;
    const struct exchange *source = vhost_find_exchange(events->vhost, events->command->binding.source);
    struct binding_spec spec = command_binding(events->vhost, events->command);
    if (!source || !spec.destination || binds == (exchange_find_binding(source, &spec) != NULL))
        return;
    bool is_logged = !binds && source->spec.durable && is_durable(spec.destination);
    draft_binding(events, binds ? "binding.created" : "binding.deleted", is_logged, events->vhost, source, &spec);
}

static void add_queue_type(struct audit_event *event, struct bytes type)
{
    size_t text = table_begin(&event->details, BYTES("type"), FIELD_STRING);
    buffer_format(&event->details, "rabbit_%.*s_queue", BYTES_ARGS(type));
    buffer_end_long(&event->details, text);
}

static void add_declaration(struct audit_event *event, unsigned flags, struct bytes arguments)
{
    audit_add_flag(event, "durable", flags & FLAG_DURABLE);
    audit_add_flag(event, "auto_delete", flags & FLAG_AUTO_DELETE);
    audit_add_table(event, "arguments", arguments);
}

static void draft_new_queue(struct command_events *events)
{
    const struct command *command = events->command;
    if (!audit_is_published(events->broker) || hash_find(&events->vhost->queues, command->queue.name) ||
        bytes_equal(command->queue.name, MQTT_STORE_NAME))
        return;
    struct audit_event *event = draft_named(events, "queue.created", false, command->queue.name);
    add_queue_type(event, command->queue.type);
    add_declaration(event, command->flags, command->queue.arguments);
    audit_add_flag(event, "exclusive", command->queue.owner);
}

/* Returns false if this node cannot tell. The answer to a fence has just brought a proxy's counts up to date. */
static bool count_messages(const struct declared_queue *queue, bool was_fenced, uint64_t *count)
{
    struct queue *counted = was_fenced && !declared_queue_is_served_here(queue) ? queue->handle : queue->local;
    struct queue_counts counts = counted ? queue_count(counted) : (struct queue_counts){0};
    *count = counts.ready + counts.unacked + counts.parked + counts.dead_letters;
    return counted != NULL;
}

static void draft_queue_deletion(struct command_events *events, struct declared_queue *queue, bool is_logged,
                                 bool was_fenced)
{
    if (!is_logged && !audit_is_published(events->broker))
        return;
    draft_bindings_to(events, queue->vhost, &queue->destination);
    struct audit_event *event = draft(events, "queue.deleted", is_logged);
    uint64_t count;
    audit_add_names(event, queue->vhost->name, queue->identity.spec.name);
    add_queue_type(event, queue_type_name(queue->identity.spec.type));
    if (count_messages(queue, was_fenced, &count))
        audit_add_count(event, "messages", count);
}

static void draft_deleted_queue(struct command_events *events)
{
    const struct command *command = events->command;
    struct declared_queue *queue = declared_queue_by_id(events->broker, command->deletion.queue_id);
    if (queue && !((command->flags & FLAG_IF_UNPROTECTED) && vhost_is_protected(queue->vhost)))
        draft_queue_deletion(events, queue, queue->identity.spec.durable && !vhost_is_being_deleted(queue->vhost),
                             command->deletion.fence);
}

static void draft_pause(struct command_events *events)
{
    const struct declared_queue *queue = declared_queue_by_id(events->broker, events->command->paused_queue_id);
    bool pauses = events->command->kind == COMMAND_PAUSE_QUEUE;
    if (queue && queue->identity.is_paused != pauses)
        audit_add_names(draft(events, pauses ? "queue.paused" : "queue.resumed", true), queue->vhost->name,
                        queue->identity.spec.name);
}

static void draft_new_exchange(struct command_events *events)
{
    const struct command *command = events->command;
    if (!audit_is_published(events->broker) || vhost_find_exchange(events->vhost, command->exchange.name))
        return;
    struct audit_event *event = draft_named(events, "exchange.created", false, command->exchange.name);
    audit_add_text(event, "type", command->exchange.type);
    add_declaration(event, command->flags, command->exchange.arguments);
    audit_add_flag(event, "internal", command->flags & FLAG_INTERNAL);
}

static void draft_exchange_deletion(struct command_events *events, const struct vhost *vhost, struct exchange *exchange)
{
    draft_bindings_to(events, vhost, &exchange->destination);
    LIST_EACH (binding, &exchange->bindings, struct binding, in_source) {
        if (!wants_dependents(events))
            break;
        draft_binding(events, "binding.deleted", false, vhost, exchange, &binding->spec);
    }
    struct audit_event *event = draft(events, "exchange.deleted", exchange->spec.durable);
    uint64_t count;
    audit_add_names(event, vhost->name, exchange->spec.name);
    audit_add_count(event, "bindings", exchange->by_identity.count - exchange->retired_count);
    if (exchange->delayed_store && count_messages(delayed_store_of(exchange), false, &count))
        audit_add_count(event, "messages", count);
}

static void draft_deleted_exchange(struct command_events *events)
{
    struct exchange *exchange = vhost_find_exchange(events->vhost, events->command->exchange.name);
    if (exchange)
        draft_exchange_deletion(events, events->vhost, exchange);
}

void command_events_note_auto_delete(struct vhost *vhost, struct exchange *exchange)
{
    if (vhost->broker->audit->applying)
        draft_exchange_deletion(vhost->broker->audit->applying, vhost, exchange);
}

/* ---- Vhosts ---- */

static void draft_put_vhost(struct command_events *events)
{
    const struct command *command = events->command;
    struct bytes old = events->vhost ? events->vhost->description : BYTES("");
    struct audit_event *event =
        draft_named(events, events->vhost ? "vhost.updated" : "vhost.created", true, command->vhost);
    if (!add_changes(event, old, command->description, false) && events->vhost)
        discard_last(events);
    if (!add_changes(draft_named(events, "vhost.limits.set", true, BYTES("limits")), old, command->description, true))
        discard_last(events);
}

/* A large vhost counts as deleted once it is marked. Its queues have their events when they go. */
static void draft_deleted_vhost(struct command_events *events)
{
    unsigned flags = events->command->flags;
    /* The command that marked the vhost had the user, and the counts of all that goes. */
    if ((flags & FLAG_IF_BEGUN) || vhost_is_being_deleted(events->vhost))
        return;
    uint64_t messages = 0, uncounted = 0, count;
    HASH_EACH (queue, &events->vhost->queues, struct declared_queue, by_name) {
        uncounted += !count_messages(queue, false, &count);
        messages += count;
        if (!(flags & FLAG_BEGIN) && wants_dependents(events))
            draft_queue_deletion(events, queue, false, false);
    }
    struct audit_event *event = draft_named(events, "vhost.deleted", true, events->vhost->name);
    audit_add_count(event, "queues", events->vhost->queues.count);
    audit_add_count(event, "messages", messages);
    if (uncounted)
        audit_add_count(event, "uncounted_queues", uncounted);
}

static void draft_forced_shrink(struct command_events *events)
{
    const struct declared_queue *queue = declared_queue_by_id(events->broker, events->command->move.queue_id);
    if (!queue || !(events->command->flags & FLAG_FORCE))
        return;
    struct audit_event *event = draft(events, "queue.force_shrunk", true);
    audit_add_names(event, queue->vhost->name, queue->identity.spec.name);
    audit_add_text(event, "node", bytes_of(node_name(events->broker, member_node(events->command->move.member))));
}

/* ---- Users and permissions ---- */

static void add_words(struct audit_event *event, const char *name, struct bytes words)
{
    size_t array = table_begin(&event->details, bytes_of(name), FIELD_ARRAY);
    while (words.size)
        array_add(&event->details, (struct field){FIELD_STRING, bytes_take_word(&words, ' ')});
    buffer_end_long(&event->details, array);
}

static void draft_put_user(struct command_events *events)
{
    struct bytes name = events->command->user.name, given = events->command->user.description;
    const struct user *user = user_find(events->broker, name);
    struct bytes old = user ? user->description : BYTES(""), old_tags = table_string(old, USER_TAGS);
    struct field hash, old_hash, tags;
    if (!user)
        draft_named(events, "user.created", true, name);
    else if (table_find(given, USER_PASSWORD_HASH, &hash) &&
             !(table_find(old, USER_PASSWORD_HASH, &old_hash) && field_equal(hash, old_hash)))
        draft_named(events, hash.value.size ? "user.password.changed" : "user.password.cleared", true, name);
    if (table_find(given, USER_TAGS, &tags)) {
        struct audit_event *event = draft_named(events, "user.tags.set", !bytes_equal(tags.value, old_tags), name);
        add_words(event, "tags", tags.value);
        add_words(event, "previous", old_tags);
    }
    struct audit_event *event = draft_named(events, "user.limits.set", true, BYTES("limits"));
    audit_add_text(event, "username", name);
    if (!add_changes(event, old, given, true))
        discard_last(events);
}

static void draft_deleted_user(struct command_events *events)
{
    draft_named(events, "user.deleted", true, events->command->user.name);
}

static void draft_permission(struct command_events *events)
{
    static const char *const keys[2][2] = {{"permission.deleted", "permission.created"},
                                           {"topic.permission.deleted", "topic.permission.created"}};
    const struct command *command = events->command;
    struct permission_scope scope = {command->vhost, command->flags & FLAG_TOPIC, command->permission.topic_exchange};
    const struct user *user = user_find(events->broker, command->permission.user);
    const struct permission *old = user ? permission_find(user, scope) : NULL;
    bool grants = command->kind == COMMAND_PUT_PERMISSION;
    bool is_same = grants && old && bytes_equal(old->description, command->permission.description);
    struct audit_event *event = draft(events, keys[scope.topic][grants], !is_same);
    audit_add_text(event, "vhost", command->vhost);
    audit_add_text(event, "user", command->permission.user);
    if (scope.exchange.size)
        audit_add_text(event, "exchange", scope.exchange);
    if (grants)
        buffer_add(&event->details, command->permission.description);
    if (old)
        add_previous(event, old->description);
}

/* ---- Policies and parameters ---- */

static void draft_policy(struct command_events *events)
{
    const struct command *command = events->command;
    bool is_operator = command->flags & FLAG_OPERATOR, sets = command->kind == COMMAND_PUT_POLICY;
    const struct hash_table *table = &events->vhost->policies.tables[is_operator ? POLICY_OPERATOR : POLICY_PLAIN];
    const struct policy *old = HASH_FIND(table, command->policy.name, struct policy, by_name);
    const char *cleared = is_operator ? "operator.policy.cleared" : "policy.cleared";
    bool is_same = sets && old && bytes_equal(old->description, command->policy.description);
    struct audit_event *event = draft_named(events, sets ? "policy.set" : cleared, !is_same, command->policy.name);
    if (is_operator)
        audit_add_flag(event, "operator", true);
    if (sets)
        buffer_add(&event->details, command->policy.description);
    if (old)
        add_previous(event, old->description);
}

/* A value may hold a password, as the URI of a shovel does. */
static void draft_parameter(struct command_events *events)
{
    const struct command *command = events->command;
    struct parameter_names names = {command->vhost, command->parameter.component, command->parameter.name};
    const struct parameter *old = parameter_find(events->broker, names);
    bool sets = command->kind == COMMAND_PUT_PARAMETER;
    if ((sets && (command->flags & FLAG_IF_EXISTING)) ||
        (names.vhost.size == 0 && bytes_equal(names.component, EPOCH_CLAIM_COMPONENT)))
        return;
    bool changes = sets ? !old || !bytes_equal(old->value, command->parameter.value) : old != NULL;
    struct audit_event *event = draft_named(events, sets ? "parameter.set" : "parameter.cleared", changes, names.name);
    audit_add_text(event, "component", names.vhost.size ? names.component : BYTES("global"));
}

/* ---- Commands ---- */

void command_events_draft(struct command_events *events, struct broker *broker, struct vhost *vhost,
                          const struct command *command)
{
    static void (*const drafters[COMMAND_KIND_END])(struct command_events * events) = {
        [COMMAND_PUT_VHOST] = draft_put_vhost,
        [COMMAND_DELETE_VHOST] = draft_deleted_vhost,
        [COMMAND_PUT_USER] = draft_put_user,
        [COMMAND_DELETE_USER] = draft_deleted_user,
        [COMMAND_PUT_PERMISSION] = draft_permission,
        [COMMAND_CLEAR_PERMISSION] = draft_permission,
        [COMMAND_PUT_POLICY] = draft_policy,
        [COMMAND_CLEAR_POLICY] = draft_policy,
        [COMMAND_PUT_PARAMETER] = draft_parameter,
        [COMMAND_CLEAR_PARAMETER] = draft_parameter,
        [COMMAND_DECLARE_EXCHANGE] = draft_new_exchange,
        [COMMAND_DELETE_EXCHANGE] = draft_deleted_exchange,
        [COMMAND_DECLARE_QUEUE] = draft_new_queue,
        [COMMAND_DELETE_QUEUE] = draft_deleted_queue,
        [COMMAND_PAUSE_QUEUE] = draft_pause,
        [COMMAND_RESUME_QUEUE] = draft_pause,
        [COMMAND_MOVE_MEMBER] = draft_forced_shrink,
        [COMMAND_BIND] = draft_bind_or_unbind,
        [COMMAND_UNBIND] = draft_bind_or_unbind,
    };
    *events = (struct command_events){broker, command, vhost, RING_OF(struct audit_event)};
    if (broker->recovering || command->sender.boot != broker->cluster.mesh.self.node.boot || !drafters[command->kind])
        return;
    broker->audit->applying = events;
    drafters[command->kind](events);
}

void command_events_conclude(struct command_events *events, bool applied)
{
    if (events->broker->audit->applying != events)
        return;
    events->broker->audit->applying = NULL;
    const struct principal *actor = audit_actor_of(events->broker, events->command->sender.sequence);
    for (size_t i = 0; i < events->drafts.count; i++) {
        struct audit_event *event = ring_at(&events->drafts, i);
        if (applied)
            audit_emit(events->broker, actor, event);
        buffer_free(&event->details);
    }
    ring_free(&events->drafts);
}
