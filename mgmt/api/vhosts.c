/* Vhosts and their limits. */
#include "broker/ops/mqtt_operations.h"
#include "broker/routing/tracer.h"
#include "mgmt/definitions/entity.h"
#include "mgmt/http/routes.h"
#include "mgmt/listing/rates.h"
#include "mgmt/listing/stale_counts.h"

/* ---- Rows ---- */

static json_t *definition_of(const struct vhost *vhost)
{
    json_t *metadata = json_object(), *row = json_object();
    document_set_text(metadata, "description", table_string(vhost->description, VHOST_DESCRIPTION));
    json_object_set_new(metadata, "tags", document_words(table_string(vhost->description, VHOST_TAGS), ','));
    document_set_text(metadata, "default_queue_type", queue_type_name(vhost_default_queue_type(vhost->broker, vhost)));
    if (vhost_is_protected(vhost))
        document_set_flag(metadata, "protected_from_deletion", true);
    document_set_text(row, "name", vhost->name);
    json_object_update(row, metadata);
    json_object_set_new(row, "metadata", metadata);
    return row;
}

static json_t *render_definition(const struct view *view, const struct row_key *key)
{
    const struct vhost *vhost = vhost_find(view_broker(view), key->parts[0]);
    return vhost ? definition_of(vhost) : NULL;
}

/* A vhost runs wherever its node does. */
static json_t *states_of_nodes(struct broker *broker)
{
    json_t *states = json_object();
    LIST_EACH (node, broker_nodes(broker), struct cluster_node, in_broker)
        if (!node_is_forgotten(node))
            json_object_set_new(
                states, node_name(broker, node->id),
                json_string(mesh_is_up(&broker_cluster(broker)->mesh, node->id) ? "running" : "nodedown"));
    return states;
}

static void add_mqtt_store(json_t *row, const struct vhost *vhost)
{
    struct mqtt_store_counts counts = broker_mqtt_counts(vhost);
    document_set_count(row, "mqtt_retained_messages", counts.retained);
    document_set_count(row, "mqtt_retained_bytes", counts.retained_size);
    document_set_count(row, "mqtt_sessions", counts.sessions);
    document_set_count(row, "mqtt_session_bytes", counts.session_size);
    json_object_set_new(row, "mqtt_store", queue_summary(vhost->mqtt_store));
}

static json_t *render_vhost(const struct view *view, const struct row_key *key)
{
    const struct vhost *vhost = vhost_find(view_broker(view), key->parts[0]);
    if (!vhost)
        return NULL;
    json_t *row = definition_of(vhost);
    document_set_flag(row, "protected_from_deletion", vhost_is_protected(vhost));
    document_set_flag(row, "tracing", vhost->tracer);
    json_object_set_new(row, "cluster_state", states_of_nodes(vhost->broker));
    rates_add_lengths(row, view, METERED(vhost->meter));
    rates_add_bytes(row, view, METERED(vhost->meter));
    rates_add_messages(row, view, METERED(vhost->meter), RATES_OF_CLIENTS);
    if (vhost->mqtt_store)
        add_mqtt_store(row, vhost);
    stale_mark_totals(row, view, vhost);
    return row;
}

static void complete_vhost(json_t *row, const struct listing *listing, const struct row_key *key)
{
    const struct vhost *vhost = vhost_find(view_broker(listing->scan.view), key->parts[0]);
    stale_complete_totals(row, listing, vhost);
    if (vhost && vhost->mqtt_store)
        stale_complete_mqtt_store(row, listing, vhost->mqtt_store);
}

static json_t *render_limits(const struct view *view, const struct row_key *key)
{
    const struct vhost *vhost = vhost_find(view_broker(view), key->parts[0]);
    return vhost ? limits_row("vhost", vhost->name, vhost->description, vhost_limits) : NULL;
}

static void offer_vhost(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    if (view_sees_vhost(scan->view, item->key, ROLE_MONITORING))
        listing_offer(scan, ROW_KEY(item->key));
}

static const struct row_source vhosts[] = {{offer_vhost, IN_BROKER(TABLE_VHOSTS), PART_VHOST}, {0}};

const struct collection vhost_rows = {
    .sources = vhosts, .render = render_vhost, .complete = complete_vhost, .has_totals = true};
const struct collection vhost_definition_rows = {.sources = vhosts, .render = render_definition};
const struct collection vhost_limit_rows = {.sources = vhosts, .render = render_limits};

/* ---- Changes ---- */

bool vhost_read(struct fields *in, struct buffer *space)
{
    if (fields_get(in, "description"))
        table_add_string(space, VHOST_DESCRIPTION, fields_string(in, "description", ""));
    if (fields_get(in, "tags")) {
        struct buffer tags = {0};
        table_add_string(space, VHOST_TAGS, fields_words(in, "tags", ',', &tags));
        buffer_free(&tags);
    }
    /* Some releases of RabbitMQ export "undefined" for a type that was not given, and rabbitmqadmin has its own key. */
    const char *key = fields_get(in, "defaultqueuetype") ? "defaultqueuetype" : "default_queue_type";
    struct bytes type = fields_name(in, key, "undefined");
    if (!bytes_equal(type, BYTES("undefined")))
        table_add_string(space, VHOST_DEFAULT_QUEUE_TYPE, type);
    if (fields_get(in, "protected_from_deletion"))
        table_add_boolean(space, VHOST_PROTECTED, fields_boolean(in, "protected_from_deletion", false));
    return !in->failed;
}

static void finish_put(struct api_call *call)
{
    struct vhost *vhost = vhost_find(call->broker, api_part(call, PART_VHOST));
    if (vhost && fields_get(&call->in, "tracing"))
        tracer_set(vhost, fields_boolean(&call->in, "tracing", false));
    if (call->status != STATUS_CREATED || !call->client.principal || !principal_is_internal(call->client.principal)) {
        api_reply(call, call->status, NULL);
        return;
    }
    struct permission_scope scope = {.vhost = api_part(call, PART_VHOST)};
    api_await(call, admin_put_permission(call->broker, call->view.user, scope, FULL_ACCESS, &call->request),
              STATUS_CREATED, NULL);
}

static void change_vhost(struct api_call *call, bool was_read, enum put_mode mode)
{
    struct bytes name = api_part(call, PART_VHOST);
    fields_boolean(&call->in, "tracing", false);
    bool started = was_read && !call->in.failed &&
                   admin_put_vhost(call->broker, name, buffer_bytes(&call->scratch), mode, &call->request);
    api_await(call, started, status_of_put(vhost_find(call->broker, name)), finish_put);
}

void api_put_vhost(struct api_call *call)
{
    bool exists = vhost_find(call->broker, api_part(call, PART_VHOST)) != NULL;
    change_vhost(call, api_may_put(call, "vhost", exists) && vhost_read(&call->in, &call->scratch),
                 call->http->method == HTTP_PUT ? PUT_ALWAYS : PUT_EXISTING);
}

void api_protect_vhost(struct api_call *call)
{
    table_add_boolean(&call->scratch, VHOST_PROTECTED, call->http->method == HTTP_POST);
    change_vhost(call, true, PUT_EXISTING);
}

void api_set_vhost_limit(struct api_call *call)
{
    change_vhost(call, limit_read(call, vhost_limits), PUT_EXISTING);
}

void api_delete_vhost(struct api_call *call)
{
    api_await(call, admin_delete_vhost(call->broker, api_part(call, PART_VHOST), &call->request), STATUS_NO_CONTENT,
              NULL);
}
