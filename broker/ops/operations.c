#include "broker/ops/operations.h"

#include "broker/apply/describe.h"
#include "broker/apply/exclusive.h"
#include "broker/audit/audit.h"
#include "broker/auth/access.h"
#include "broker/model/node_limits.h"
#include "broker/model/state.h"
#include "broker/ops/cluster_admin.h"
#include "broker/ops/redeclaration.h"
#include "broker/ops/tiering_admin.h"
#include "broker/remote/deletion.h"
#include "broker/remote/reply_queue.h"
#include "broker/routing/delayed_store.h"
#include "broker/topology/topology.h"
#include "core/message/table.h"
#include "policy/spelling.h"
#include "streams/groups/consumer_group.h"

static bool nothing_to_do(struct client *client, struct request *request)
{
    request_complete(request, client->broker->loop);
    return true;
}

bool broker_check_new_name(const char *kind, struct bytes name, struct error *err)
{
    if (bytes_start_with(name, RESERVED_PREFIX))
        return error_set(err, ERROR_DENIED, "%s name '%.*s' contains reserved prefix 'amq.*'", kind, BYTES_ARGS(name));
    return bytes_utf8_prefix(name) == name.size || error_set(err, ERROR_INVALID, "%s name is not valid UTF-8", kind);
}

/* Whoever has messages passed on to an exchange must be allowed to read them here and to write them there. */
static bool check_forwarding(struct client *client, enum destination_kind kind, struct bytes name, struct bytes target,
                             struct error *err)
{
    return client_check_access(client, ACCESS_READ, kind, name, err) &&
           client_check_access(client, ACCESS_WRITE, DESTINATION_EXCHANGE, target, err);
}

/* ---- Exchanges ---- */

static bool check_not_default(struct bytes exchange, struct error *err)
{
    return exchange.size > 0 || error_set(err, ERROR_DENIED, "operation not permitted on the default exchange");
}

bool broker_check_exchange_arguments(const struct vhost *vhost, const struct exchange_spec *spec, struct error *err)
{
    struct field alternate;
    if (!exchange_check_declare(spec, err) ||
        !settings_check_version(exchange_type_name(spec->type), exchange_feature_version(spec),
                                vhost->broker->cluster.mesh.feature_version, err))
        return false;
    if (!table_find(spec->arguments, ALTERNATE_EXCHANGE_KEY, &alternate) || alternate.type == FIELD_STRING)
        return true;
    return error_set(err, ERROR_INVALID, "invalid type '%s' for arg '%.*s' in %s", field_type_name(alternate.type),
                     BYTES_ARGS(ALTERNATE_EXCHANGE_KEY), vhost_label(vhost, DESTINATION_EXCHANGE, spec->name).text);
}

static bool check_new_exchange(struct client *client, const struct exchange_spec *spec, struct error *err)
{
    struct field alternate;
    return broker_check_new_name("exchange", spec->name, err) &&
           broker_check_exchange_arguments(client->vhost, spec, err) &&
           node_limits_check_exchange(client->broker, spec, 0, err) &&
           (!table_find(spec->arguments, ALTERNATE_EXCHANGE_KEY, &alternate) ||
            check_forwarding(client, DESTINATION_EXCHANGE, spec->name, alternate.value, err));
}

static bool submit_exchange(struct client *client, const struct exchange_spec *spec, struct request *request)
{
    struct buffer place = {0};
    struct command command = describe_exchange(client->vhost, spec);
    delayed_store_plan(client->broker, spec, &command, &place);
    client_submit(client, command, request);
    buffer_free(&place);
    return true;
}

bool broker_declare_exchange(struct client *client, struct exchange_spec spec, struct bytes type,
                             struct request *request)
{
    struct error *err = &request->err;
    struct name name = name_clean(spec.name);
    spec.name = name_bytes(&name);
    spec.type = exchange_type_find(type, err);
    if (!spec.type || !check_not_default(spec.name, err) ||
        !client_check_access(client, ACCESS_CONFIGURE, DESTINATION_EXCHANGE, spec.name, err))
        return false;
    const struct exchange *current = vhost_find_exchange(client->vhost, spec.name);
    if (current)
        return vhost_check_exchange(client->vhost, current, &spec, err) && nothing_to_do(client, request);
    return check_new_exchange(client, &spec, err) && submit_exchange(client, &spec, request);
}

bool broker_check_exchange(struct client *client, struct bytes name, struct error *err)
{
    struct name clean = name_clean(name);
    name = name_bytes(&clean);
    return check_not_default(name, err) &&
           (vhost_find_exchange(client->vhost, name) || vhost_lacks(client->vhost, DESTINATION_EXCHANGE, name, err));
}

bool broker_delete_exchange(struct client *client, struct bytes name, bool if_unused, struct request *request)
{
    struct error *err = &request->err;
    struct name clean = name_clean(name);
    name = name_bytes(&clean);
    if (!check_not_default(name, err))
        return false;
    if (bytes_start_with(name, RESERVED_PREFIX))
        return error_set(err, ERROR_DENIED, "deletion of system %s not allowed",
                         vhost_label(client->vhost, DESTINATION_EXCHANGE, name).text);
    struct command command = {.kind = COMMAND_DELETE_EXCHANGE,
                              .flags = if_unused ? FLAG_IF_UNUSED : 0,
                              .vhost = client->vhost->name,
                              .exchange.name = name};
    return client_check_access(client, ACCESS_CONFIGURE, DESTINATION_EXCHANGE, name, err) &&
           client_submit(client, command, request);
}

/* ---- Queues ---- */

static struct declared_queue *find_usable_queue(struct client *client, struct bytes name, struct error *err)
{
    struct declared_queue *queue = declared_queue_find(client->vhost, name);
    if (!queue)
        vhost_lacks(client->vhost, DESTINATION_QUEUE, name, err);
    return queue && declared_queue_check_owner(queue, client->id, false, err) ? queue : NULL;
}

bool broker_check_new_queue(const struct broker *broker, const struct policies *policies, const struct queue_spec *spec,
                            const char *label, size_t planned, struct error *err)
{
    if (!settings_check_declare(spec, label, err) ||
        !settings_check_argument_version(spec->arguments, broker->cluster.mesh.feature_version, err) ||
        !tiering_check_queue(broker, policies, spec, label, err) ||
        !node_limits_check_queue(broker, spec, planned, err))
        return false;
    spelling_check_arguments(spec->arguments, label);
    return true;
}

static bool check_new_queue(struct client *client, const struct queue_spec *spec, const char *label, struct error *err)
{
    if (!broker_check_new_queue(client->broker, &client->vhost->policies, spec, label, 0, err) ||
        (client->protocol != PROTOCOL_STREAM && !settings_check_max_age(spec->arguments, false, label, err)))
        return false;
    struct settings settings;
    settings_resolve(&settings, spec);
    return !settings_have(&settings, SETTING_DEAD_LETTER_EXCHANGE) ||
           check_forwarding(client, DESTINATION_QUEUE, spec->name,
                            settings_string(&settings, SETTING_DEAD_LETTER_EXCHANGE), err);
}

/* `replaced` may be NULL. */
static bool submit_queue(struct client *client, const struct queue_spec *spec, const struct declared_queue *replaced,
                         struct request *request)
{
    struct buffer place = {0}, key = {0};
    struct placement placement = placement_choose(client->broker, &client->vhost->policies, spec,
                                                  &(struct placement_plan){.leader = client->preferred_node});
    struct command command = describe_queue(client->vhost, spec, placement, &place);
    if (spec->exclusive)
        exclusive_encode_key(client, replaced, &key);
    command.queue.owner = spec->exclusive ? client->id : 0;
    command.queue.exclusive_key = buffer_bytes(&key);
    client_submit(client, command, request);
    buffer_free(&place);
    buffer_free(&key);
    return true;
}

static bool declare_queue(struct client *client, struct queue_spec spec, bool server_named, struct request *request)
{
    struct error *err = &request->err;
    spec.durable = spec.durable && !spec.exclusive;
    struct label label = vhost_label(client->vhost, DESTINATION_QUEUE, spec.name);
    if ((!server_named && !broker_check_new_name("queue", spec.name, err)) ||
        !client_check_access(client, ACCESS_CONFIGURE, DESTINATION_QUEUE, spec.name, err) ||
        !settings_queue_type(spec.arguments, vhost_type_for_queue(client->broker, client->vhost, &spec), label.text,
                             &spec.type, err))
        return false;
    if (server_named && !settings_check_server_named(spec.type, err))
        return false;

    meters_count_churn(&client->broker->meters, CHURN_QUEUE_DECLARED);
    uint64_t owner = spec.exclusive ? client->id : 0;
    struct declared_queue *queue = declared_queue_find(client->vhost, spec.name);
    if (!queue || (spec.exclusive && exclusive_may_replace(client, queue)))
        return check_new_queue(client, &spec, label.text, err) && submit_queue(client, &spec, queue, request);
    if (!declared_queue_check_owner(queue, owner, true, err) ||
        !settings_check_redeclare(&queue->identity.spec, &spec, label.text, err))
        return false;
    if (declared_queue_is_remote(queue))
        redeclaration_start(client, queue, &spec, request);
    else
        queue_catch_up(queue->handle, request);
    return true;
}

bool broker_declare_queue(struct client *client, struct queue_spec spec, struct name *name, struct request *request)
{
    *name = name_clean(spec.name);
    if (bytes_start_with(name_bytes(name), REPLY_PSEUDO_QUEUE))
        return broker_check_queue(client, name_bytes(name), request);
    bool server_named = name->size == 0;
    if (server_named) {
        *name = client->reserved_name ? *client->reserved_name : name_generate("amq.gen");
        free(client->reserved_name);
        client->reserved_name = NULL;
    }
    spec.name = name_bytes(name);
    bool started = declare_queue(client, spec, server_named, request);
    /* A back end is being asked about this name, so the next try must have the same one. */
    if (!started && server_named && request->err.code == ERROR_PENDING)
        client->reserved_name = memcpy(xmalloc(sizeof *name), name, sizeof *name);
    return started;
}

bool broker_declare_generated_queue(struct client *client, struct queue_spec spec, struct request *request)
{
    return declare_queue(client, spec, true, request);
}

static bool takes_replies(const struct client *client, struct bytes name)
{
    return bytes_equal(name, REPLY_PSEUDO_QUEUE) || reply_queue_find(client->vhost, name);
}

bool broker_check_queue(struct client *client, struct bytes name, struct request *request)
{
    if (takes_replies(client, name))
        return nothing_to_do(client, request);
    struct declared_queue *queue = find_usable_queue(client, name, &request->err);
    if (queue)
        queue_catch_up(queue->handle, request);
    return queue != NULL;
}

struct queue_counts broker_count_queue(struct client *client, struct bytes name)
{
    if (takes_replies(client, name))
        return (struct queue_counts){.consumers = 1};
    struct declared_queue *queue = declared_queue_find(client->vhost, name);
    struct queue_counts counts = queue ? queue_count(queue->handle) : (struct queue_counts){0};
    if (queue && traits_of(&queue->identity).keeps_consumed)
        counts.consumers = 0;
    return counts;
}

bool broker_delete_queue(struct client *client, struct bytes name, struct delete_conditions conditions,
                         struct request *request)
{
    struct error *err = &request->err;
    struct name clean = name_clean(name);
    if (!client_check_access(client, ACCESS_CONFIGURE, DESTINATION_QUEUE, name_bytes(&clean), err))
        return false;
    struct declared_queue *queue = declared_queue_find(client->vhost, name_bytes(&clean));
    if (!queue) {
        /* Its deletion may be pending, and the answer must mean that the queue has gone for good. */
        topology_catch_up(client->broker->topology, request);
        return true;
    }
    request->actor = client->principal;
    return declared_queue_check_owner(queue, client->id, false, err) &&
           deletion_start(client->broker, queue, conditions, request);
}

static struct declared_queue *find_readable_queue(struct client *client, struct bytes name, struct error *err)
{
    if (!client_check_access(client, ACCESS_READ, DESTINATION_QUEUE, name, err))
        return NULL;
    return find_usable_queue(client, name, err);
}

static struct audit_event event_on(const struct declared_queue *queue, const char *key)
{
    struct audit_event event = {.key = key, .is_logged = true};
    audit_add_names(&event, queue->vhost->name, queue->identity.spec.name);
    return event;
}

bool broker_purge_queue(struct client *client, struct bytes name, struct request *request)
{
    struct declared_queue *queue = find_readable_queue(client, name, &request->err);
    if (!queue)
        return false;
    struct query *call = audit_begin_call(client->broker, client->principal, event_on(queue, "queue.purged"), request);
    queue_purge(queue->handle, &call->request);
    return true;
}

static bool check_controllable(const struct declared_queue *queue, struct bytes operation, struct error *err)
{
    if (traits_of(&queue->identity).keeps_consumed)
        return error_set(err, ERROR_INVALID, "%s is a stream, and does not support %.*s", queue->identity.label,
                         BYTES_ARGS(operation));
    return settings_check_version(operation, FEATURE_VERSION_2, queue->vhost->broker->cluster.mesh.feature_version,
                                  err);
}

bool broker_delete_message(struct client *client, struct bytes name, struct bytes id, struct request *request)
{
    struct error *err = &request->err;
    struct declared_queue *queue = find_readable_queue(client, name, err);
    uint64_t offset;
    if (!queue || !check_controllable(queue, BYTES("deleting a message"), err))
        return false;
    if (!message_id_parse(id, queue->identity.id, &offset))
        return error_set(err, ERROR_NOT_FOUND, "'%.*s' is no id of a message in %s", BYTES_ARGS(id),
                         queue->identity.label);
    struct audit_event event = event_on(queue, "queue.message.deleted");
    audit_add_text(&event, "id", id);
    struct query *query = audit_begin_call(client->broker, client->principal, event, request);
    query->kind = QUERY_REMOVE;
    buffer_add_varint(&query->question, offset);
    queue_ask(queue->handle, query);
    return true;
}

bool broker_pause_queue(struct client *client, struct bytes name, bool pause, struct request *request)
{
    struct error *err = &request->err;
    if (!client_check_access(client, ACCESS_CONFIGURE, DESTINATION_QUEUE, name, err))
        return false;
    const struct declared_queue *queue = find_usable_queue(client, name, err);
    if (!queue || !check_controllable(queue, BYTES("pausing"), err))
        return false;
    struct command command = {pause ? COMMAND_PAUSE_QUEUE : COMMAND_RESUME_QUEUE,
                              .paused_queue_id = queue->identity.id};
    return client_submit(client, command, request);
}

bool broker_attach(struct client *client, struct bytes name, struct consumer *consumer, struct bytes arguments,
                   struct error *err)
{
    struct declared_queue *queue = find_readable_queue(client, name, err);
    struct field target;
    bool forwards = queue && traits_of(&queue->identity).keeps_consumed &&
                    table_string(arguments, GROUP_MODE_KEY).size &&
                    table_find(arguments, settings_argument(SETTING_DEAD_LETTER_EXCHANGE), &target);
    if (forwards && target.type == FIELD_STRING &&
        !check_forwarding(client, DESTINATION_QUEUE, name, target.value, err))
        return false;
    return queue && queue_attach(queue->handle, consumer, arguments, err);
}

/* An operator needs to see what a survivor has before choosing between force_shrink and deletion. */
static bool may_peek_locally(struct broker *broker, const struct declared_queue *queue, const struct query *query)
{
    return query->kind == QUERY_SEARCH && queue->identity.spec.type == QUEUE_QUORUM && queue->local &&
           queue->local->replica && !queue->local->replica->serving && cluster_lacks_nodes_for(broker, queue);
}

bool broker_ask_queue(struct client *client, struct bytes name, struct query *query, struct error *err)
{
    struct declared_queue *queue = find_readable_queue(client, name, err);
    if (queue)
        queue_ask(may_peek_locally(client->broker, queue, query) ? queue->local : queue->handle, query);
    return queue != NULL;
}

/* ---- Bindings ---- */

/* The two ends of a binding; either may be missing. */
struct binding_ends {
    struct name source_name, destination_name;
    struct exchange *source;
    struct binding_spec spec;
};

static bool find_ends(struct client *client, const struct binding_names *names, struct binding_ends *ends,
                      struct error *err)
{
    struct vhost *vhost = client->vhost;
    ends->source_name = name_clean(names->source);
    ends->destination_name = name_clean(names->destination);
    struct bytes source = name_bytes(&ends->source_name), destination = name_bytes(&ends->destination_name);
    if (!client_check_access(client, ACCESS_WRITE, names->kind, destination, err) ||
        (names->kind == DESTINATION_EXCHANGE && !check_not_default(destination, err)) ||
        !check_not_default(source, err) || !client_check_access(client, ACCESS_READ, DESTINATION_EXCHANGE, source, err))
        return false;
    ends->source = vhost_find_exchange(vhost, source);
    if (ends->source && !client_check_topic(client, ACCESS_READ, ends->source, names->key, err))
        return false;
    ends->spec =
        (struct binding_spec){vhost_find_destination(vhost, names->kind, destination), names->key, names->arguments};
    return !ends->source || !ends->spec.destination || names->kind != DESTINATION_QUEUE ||
           declared_queue_check_owner(declared_queue_at(ends->spec.destination), client->id, false, err);
}

bool broker_bind(struct client *client, struct binding_names names, struct request *request)
{
    struct error *err = &request->err;
    struct binding_ends ends;
    if (!find_ends(client, &names, &ends, err))
        return false;
    if (!ends.source)
        return vhost_lacks(client->vhost, DESTINATION_EXCHANGE, name_bytes(&ends.source_name), err);
    if (!ends.spec.destination)
        return vhost_lacks(client->vhost, names.kind, name_bytes(&ends.destination_name), err);
    if (!exchange_check_binding(ends.source, &ends.spec, err))
        return false;
    if (exchange_find_binding(ends.source, &ends.spec))
        return nothing_to_do(client, request);
    return client_submit(client, describe_binding(client->vhost, ends.source, &ends.spec), request);
}

bool broker_unbind(struct client *client, struct binding_names names, struct request *request)
{
    struct binding_ends ends;
    if (!find_ends(client, &names, &ends, &request->err))
        return false;
    if (!ends.source || !ends.spec.destination || !exchange_find_binding(ends.source, &ends.spec))
        return nothing_to_do(client, request);
    struct command command = describe_binding(client->vhost, ends.source, &ends.spec);
    command.kind = COMMAND_UNBIND;
    return client_submit(client, command, request);
}
