/* Runtime parameters, whose keys are the vhost, component and name; all but the name are empty for a global one.
 * As in RabbitMQ, a vhost's limits and its operator policies can be reached as parameters too. */
#include "bridges/definition.h"
#include "core/base/logger.h"
#include "mgmt/definitions/entity.h"
#include "mgmt/http/routes.h"

static bool is_cluster_name(struct parameter_names names)
{
    return names.vhost.size == 0 && bytes_equal(names.name, PARAMETER_CLUSTER_NAME);
}

static bool is_limits(struct parameter_names names)
{
    return bytes_equal(names.component, COMPONENT_VHOST_LIMITS);
}

static bool is_operator_policy(struct parameter_names names)
{
    return bytes_equal(names.component, COMPONENT_OPERATOR_POLICY);
}

/* ---- Rows ---- */

/* Returns NULL if there is no such parameter. */
static json_t *find_value(const struct broker *broker, struct parameter_names names)
{
    const struct vhost *vhost = vhost_find(broker, names.vhost);
    if (vhost && is_limits(names)) {
        json_t *limits = limits_to_json(vhost->description, vhost_limits);
        if (json_object_size(limits))
            return limits;
        json_decref(limits);
        return NULL;
    }
    if (vhost && is_operator_policy(names)) {
        const struct policy *policy =
            HASH_FIND(&vhost->policies.tables[POLICY_OPERATOR], names.name, struct policy, by_name);
        return policy ? policy_to_json(policy) : NULL;
    }
    const struct parameter *parameter = parameter_find(broker, names);
    struct error unused;
    if (!parameter)
        return NULL;
    return is_cluster_name(names) ? document_text(parameter->value) : document_parse(parameter->value, &unused);
}

static bool is_inactive(const struct broker *broker, struct parameter_names names)
{
    const struct bridge_kind *kind = bridge_kind_of(names);
    return !kind || (kind->plan && definition_why_stopped((struct definition){NULL, parameter_find(broker, names)}));
}

static json_t *render(const struct view *view, const struct row_key *key)
{
    struct parameter_names names = {key->parts[0], key->parts[1], key->parts[2]};
    json_t *value = find_value(view_broker(view), names);
    if (!value)
        return NULL;
    json_t *row = json_pack("{so so}", "name", document_text(names.name), "value", value);
    if (names.vhost.size == 0)
        return row;
    document_set_text(row, "vhost", names.vhost);
    document_set_text(row, "component", names.component);
    if (!is_limits(names) && !is_operator_policy(names) && is_inactive(view_broker(view), names))
        document_set_string(row, "state", "inactive");
    return row;
}

static void offer(struct table_scan *scan, struct parameter_names names)
{
    if (view_selects(scan->view, PART_COMPONENT, names.component) && view_selects(scan->view, PART_NAME, names.name))
        listing_offer(scan, ROW_KEY(names.vhost, names.component, names.name));
}

static void offer_stored(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    const struct parameter *parameter = CONTAINER_OF(item, struct parameter, by_names);
    if (vhost || parameter->component.size == 0)
        offer(scan, (struct parameter_names){vhost ? vhost->name : BYTES(""), parameter->component, parameter->name});
}

static void offer_operator_policy(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    offer(scan, (struct parameter_names){vhost->name, COMPONENT_OPERATOR_POLICY, item->key});
}

static void offer_limits(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    if (view_sees_vhost(scan->view, item->key, ROLE_ADMINISTRATOR))
        offer(scan, (struct parameter_names){item->key, COMPONENT_VHOST_LIMITS, BYTES("limits")});
}

static const struct row_source in_vhosts[] = {
    {offer_stored, IN_VHOST(parameters), PART_NONE},
    {offer_operator_policy, IN_VHOST(policies.tables[POLICY_OPERATOR]), PART_NAME},
    {offer_limits, IN_BROKER(TABLE_VHOSTS), PART_VHOST},
    {0},
};
static const struct row_source global[] = {{offer_stored, IN_BROKER(TABLE_PARAMETERS), PART_NONE}, {0}};

const struct collection parameter_rows = {.sources = in_vhosts, .render = render, .name_part = 2};
const struct collection global_parameter_rows = {.sources = global, .render = render, .name_part = 2};

/* ---- Changes ---- */

/* The name goes into the first frame of every connection, which has little room. */
static bool read_cluster_name(struct fields *in, const char *key, struct buffer *space)
{
    buffer_add(space, fields_name(in, key, FIELD_REQUIRED));
    return !in->failed;
}

bool parameter_read(struct fields *in, struct parameter_names names, struct buffer *space)
{
    if (is_cluster_name(names))
        return read_cluster_name(in, "value", space);
    if (fields_require(in, "value"))
        document_write(space, fields_get(in, "value"));
    return !in->failed;
}

static struct parameter_names names_of(const struct api_call *call)
{
    return (struct parameter_names){api_part(call, PART_VHOST), api_part(call, PART_COMPONENT),
                                    api_part(call, PART_NAME)};
}

static bool exists(const struct api_call *call)
{
    json_t *value = find_value(call->broker, names_of(call));
    bool found = value != NULL;
    json_decref(value);
    return found;
}

/* Otherwise a policymaker could do here what the routes for limits and operator policies refuse. */
static bool check_component(struct api_call *call, struct parameter_names names)
{
    bool allowed = (call->view.roles & ROLE_ADMINISTRATOR) || (!is_limits(names) && !is_operator_policy(names));
    if (!allowed)
        api_reply_error(call, STATUS_UNAUTHORIZED, "not_authorised", "Not administrator user");
    return allowed;
}

static bool set_limits(struct api_call *call, json_t *limits)
{
    return limits_read(limits, vhost_limits, true, &call->scratch, call->in.err) &&
           admin_put_vhost(call->broker, api_part(call, PART_VHOST), buffer_bytes(&call->scratch), PUT_EXISTING,
                           &call->request);
}

static bool store(struct api_call *call, struct parameter_names names)
{
    struct buffer notes = {0};
    struct bytes author;
    bool is_bridge = bridge_kind_of(names);
    bool ok =
        parameter_read(&call->in, names, &call->scratch) &&
        (!is_bridge ||
         (api_find_author(call, &author) &&
          definition_prepare(call->broker, names, fields_get(&call->in, "value"), author, &notes, call->in.err))) &&
        admin_put_parameter(call->broker, names, buffer_bytes(&call->scratch), buffer_bytes(&notes), &call->request);
    buffer_free(&notes);
    if (ok && names.vhost.size && !is_bridge)
        logger_warning("parameter '%.*s' is stored but inactive: Leveret has no component '%.*s'",
                       BYTES_ARGS(names.name), BYTES_ARGS(names.component));
    return ok;
}

void api_put_parameter(struct api_call *call)
{
    struct parameter_names names = names_of(call);
    json_t *value = fields_get(&call->in, "value");
    if (!check_component(call, names))
        return;
    if (!is_operator_policy(names)) {
        bool existed = exists(call);
        api_await(call,
                  api_may_put(call, "parameter", existed) &&
                      (is_limits(names) ? set_limits(call, value) : store(call, names)),
                  status_of_put(existed), NULL);
        return;
    }
    call->in = fields_of(value, call->in.err);
    api_put_policy(call);
}

void api_delete_parameter(struct api_call *call)
{
    struct parameter_names names = names_of(call);
    if (!check_component(call, names))
        return;
    if (!exists(call))
        api_reply_not_found(call);
    else if (is_operator_policy(names))
        api_delete_policy(call);
    else if (is_limits(names))
        api_await(call, set_limits(call, call->body), STATUS_NO_CONTENT, NULL); /* A DELETE's body is empty. */
    else
        api_await(call, admin_clear_parameter(call->broker, names, &call->request), STATUS_NO_CONTENT, NULL);
}

void api_show_cluster_name(struct api_call *call)
{
    api_reply_row(call, json_pack("{so}", "name", document_text(broker_cluster_name(call->broker))));
}

void api_put_cluster_name(struct api_call *call)
{
    struct parameter_names names = {.name = PARAMETER_CLUSTER_NAME};
    bool started = read_cluster_name(&call->in, "name", &call->scratch) &&
                   admin_put_parameter(call->broker, names, buffer_bytes(&call->scratch), BYTES(""), &call->request);
    api_await(call, started, STATUS_NO_CONTENT, NULL);
}
