/* Exchanges. Their keys are the vhost and the name. */
#include "broker/routing/delayed_store.h"
#include "mgmt/definitions/entity.h"
#include "mgmt/http/routes.h"
#include "mgmt/listing/rates.h"
#include "mgmt/listing/stale_counts.h"

static const struct exchange *find(const struct broker *broker, struct bytes vhost_name, struct bytes name)
{
    const struct vhost *vhost = vhost_find(broker, vhost_name);
    return vhost ? vhost_find_exchange(vhost, name) : NULL;
}

/* ---- Rows ---- */

static json_t *definition_of(struct bytes vhost, const struct exchange_spec *spec)
{
    return json_pack("{so so so sb sb sb so}", "name", document_text(spec->name), "vhost", document_text(vhost), "type",
                     document_text(exchange_type_name(spec->type)), "durable", spec->durable, "auto_delete",
                     spec->auto_delete, "internal", spec->internal, "arguments", table_to_json(spec->arguments));
}

/* The exchanges that every vhost has are not part of its definitions. */
static json_t *render_definition(const struct view *view, const struct row_key *key)
{
    struct bytes name = key->parts[1];
    const struct exchange *exchange = find(view_broker(view), key->parts[0], name);
    return exchange && name.size && !bytes_start_with(name, RESERVED_PREFIX)
               ? definition_of(key->parts[0], &exchange->spec)
               : NULL;
}

static json_t *render(const struct view *view, const struct row_key *key)
{
    const struct exchange *exchange = find(view_broker(view), key->parts[0], key->parts[1]);
    if (!exchange)
        return NULL;
    json_t *row = definition_of(key->parts[0], &exchange->spec);
    const struct policies *policies = &vhost_find(view_broker(view), key->parts[0])->policies;
    const struct policy *policy =
        policies_match(policies, POLICY_EXCHANGES, exchange->spec.name).policies[POLICY_PLAIN];
    if (policy)
        document_set_text(row, "policy", policy->name);
    if (exchange->delayed_store) {
        document_set_count(row, "messages_delayed", declared_queue_own_counts(delayed_store_of(exchange)).waiting);
        stale_mark_queue(row, view_broker(view), delayed_store_of(exchange));
    }
    rates_add_messages(row, view, METERED(exchange->meter), RATES_OF_EXCHANGE);
    return row;
}

static void complete(json_t *row, const struct listing *listing, const struct row_key *key)
{
    const struct exchange *exchange = find(view_broker(listing->scan.view), key->parts[0], key->parts[1]);
    if (exchange->delayed_store)
        stale_complete_queue(row, listing, delayed_store_of(exchange));
}

static const struct row_source exchanges[] = {{listing_offer_by_name, IN_VHOST(exchanges), PART_EXCHANGE}, {0}};

const struct collection exchange_rows = {.sources = exchanges, .render = render, .complete = complete, .name_part = 1};
const struct collection exchange_definition_rows = {.sources = exchanges, .render = render_definition};

/* ---- Changes ---- */

bool exchange_read(struct fields *in, bool durable, struct exchange_spec *spec, struct bytes *type,
                   struct buffer *space)
{
    *type = fields_name(in, "type", "direct");
    spec->durable = fields_boolean(in, "durable", durable);
    spec->auto_delete = fields_boolean(in, "auto_delete", false);
    spec->internal = fields_boolean(in, "internal", false);
    spec->arguments = fields_table(in, "arguments", space);
    return !in->failed;
}

bool api_has_exchange(const struct api_call *call)
{
    return find(call->broker, api_part(call, PART_VHOST), api_part(call, PART_EXCHANGE));
}

void api_put_exchange(struct api_call *call)
{
    struct exchange_spec spec = {.name = api_part(call, PART_EXCHANGE)};
    struct bytes type;
    bool started = exchange_read(&call->in, false, &spec, &type, &call->scratch) &&
                   broker_declare_exchange(&call->client, spec, type, &call->request);
    api_await(call, started, status_of_put(api_has_exchange(call)), NULL);
}

void api_delete_exchange(struct api_call *call)
{
    bool if_unused = api_parameter_is_true(call, "if-unused");
    if (api_has_exchange(call))
        api_await(call, broker_delete_exchange(&call->client, api_part(call, PART_EXCHANGE), if_unused, &call->request),
                  STATUS_NO_CONTENT, NULL);
    else
        api_reply_not_found(call);
}
