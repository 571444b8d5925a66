/* What tools ask first: the overview, the version and the feature flags. */
#include <openssl/crypto.h>

#include "mgmt/definitions/entity.h"
#include "mgmt/http/routes.h"
#include "mgmt/listing/rates.h"
#include "mgmt/listing/stale_counts.h"
#include "policy/setting_catalog.h"

/* Clients look for these before they use a feature. They are RabbitMQ's flags for what we have. */
static const char *const feature_flags[] = {
    "classic_queue_type_delivery_support",
    "detailed_queues_endpoint",
    "direct_exchange_routing_v2",
    "drop_unroutable_metric",
    "empty_basic_get_metric",
    "feature_flags_v2",
    "implicit_default_bindings",
    "maintenance_mode_status",
    "message_containers",
    "quorum_queue",
    "quorum_queue_non_voters",
    "rabbit_exchange_type_local_random",
    "stream_filtering",
    "stream_queue",
    "stream_single_active_consumer",
    "user_limits",
    "virtual_host_metadata",
    NULL,
};

json_t *overview_listeners(const struct mgmt *mgmt)
{
    json_t *rows = json_array();
    RING_EACH (endpoint, mgmt->options.endpoints, const struct endpoint)
        json_array_append_new(rows,
                              json_pack("{ss ss ss si sb}", "node", broker_options(mgmt->broker)->node_name, "protocol",
                                        endpoint->protocol, "ip_address", address_host(&endpoint->address).text, "port",
                                        address_port(&endpoint->address), "tls", endpoint->tls != NULL));
    return rows;
}

static json_t *exchange_types(void)
{
    json_t *rows = json_array();
    const struct exchange_type *type;
    for (size_t i = 0; (type = exchange_type_at(i)); i++)
        json_array_append_new(rows, json_pack("{so ss sb}", "name", document_text(exchange_type_name(type)),
                                              "description", "", "enabled", true));
    return rows;
}

static json_t *queue_settings(void)
{
    struct buffer items = {0};
    setting_catalog_describe(&items);
    json_t *rows = array_to_json(buffer_bytes(&items));
    buffer_free(&items);
    return rows;
}

void overview_add_versions(json_t *row, const struct mgmt_options *options)
{
    document_set_string(row, "rabbitmq_version", options->version);
    document_set_string(row, "crypto_lib_version", OpenSSL_version(OPENSSL_VERSION));
    /* Typed clients need these. */
    document_set_string(row, "erlang_version", "0.0");
    document_set_string(row, "erlang_full_version", "none");
}

static json_t *tags_to_json(const struct ring *tags)
{
    json_t *object = json_object();
    struct buffer key = {0};
    for (size_t i = 0; tags && i < tags->count; i++) {
        const struct named_value *tag = ring_at(tags, i);
        document_set_string(object, document_key(&key, bytes_of(tag->name)), tag->value);
    }
    buffer_free(&key);
    return object;
}

static json_t *identity_of(const struct mgmt *mgmt)
{
    struct broker *broker = mgmt->broker;
    json_t *row = json_object();
    document_set_string(row, "product_name", "Leveret");
    document_set_string(row, "product_version", LEVERET_VERSION);
    overview_add_versions(row, &mgmt->options);
    document_set_string(row, "management_version", mgmt->options.version);
    json_object_set_new(row, "cluster_tags", tags_to_json(mgmt->options.cluster_tags));
    json_object_set_new(row, "node_tags", tags_to_json(mgmt->options.node_tags));
    json_object_set_new(row, "contexts", json_array());
    document_set_count(row, "statistics_db_event_queue", 0);
    document_set_text(row, "cluster_name", broker_cluster_name(broker));
    document_set_string(row, "node", broker_options(broker)->node_name);
    document_set_text(row, "default_queue_type", queue_type_name(broker_options(broker)->default_queue_type));
    document_set_string(row, "rates_mode", "basic");
    document_set_flag(row, "disable_stats", false);
    document_set_flag(row, "enable_queue_totals", true);
    document_set_flag(row, "is_op_policy_updating_enabled", !mgmt->options.web.locks_operator_policies);
    json_object_set_new(row, "exchange_types", exchange_types());
    json_object_set_new(row, "queue_settings", queue_settings());
    json_object_set_new(row, "sample_retention_policies",
                        json_pack("{s[iii] s[ii] s[]}", "global", 600, METER_HISTORY, METER_LONG_HISTORY, "basic", 600,
                                  METER_HISTORY, "detailed"));
    return row;
}

/* A user who may not monitor gets the sums of their own vhosts. */
static void add_totals(json_t *row, const struct view *view)
{
    struct broker *broker = view_broker(view);
    const struct meter **meters = xcalloc(broker_table(broker, TABLE_VHOSTS)->count + 1, sizeof *meters);
    size_t count = 0;
    json_int_t queues = 0, exchanges = 0;
    HASH_EACH (vhost, broker_table(broker, TABLE_VHOSTS), struct vhost, by_name) {
        if (!view_sees_vhost(view, vhost->name, ROLE_MONITORING))
            continue;
        meters[count++] = vhost->meter;
        queues += vhost->queues.count;
        exchanges += vhost->exchanges.count;
    }
    struct metered metered =
        view->roles & ROLE_MONITORING ? METERED(broker_meters(broker)->node) : (struct metered){meters, count};
    json_t *lengths = json_object(), *objects = json_pack("{sI sI}", "queues", queues, "exchanges", exchanges);
    rates_add_messages(row, view, metered, RATES_OF_CLIENTS);
    rates_add_lengths(lengths, view, metered);
    stale_mark_totals(lengths, view, NULL);
    clients_add_totals(objects, view);
    json_object_set_new(row, "queue_totals", lengths);
    json_object_set_new(row, "object_totals", objects);
    free(meters);
}

static json_t *render_overview(const struct view *view, const struct row_key *key)
{
    json_t *row = identity_of(view->mgmt);
    add_totals(row, view);
    if (view->roles & ROLE_MONITORING) {
        json_t *churn = json_object();
        rates_add_churn(churn, view);
        json_object_set_new(row, "churn_rates", churn);
        json_object_set_new(row, "listeners", overview_listeners(view->mgmt));
    }
    return row;
}

static void complete_overview(json_t *row, const struct listing *listing, const struct row_key *key)
{
    stale_complete_totals(json_object_get(row, "queue_totals"), listing, NULL);
}

static void offer_overview(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    listing_offer(scan, ROW_KEY(BYTES("overview")));
}

static const struct row_source overview[] = {{offer_overview, ONCE, PART_NONE}, {0}};

const struct collection overview_rows = {
    .sources = overview, .render = render_overview, .complete = complete_overview, .has_totals = true};

void api_version(struct api_call *call)
{
    api_reply(call, STATUS_OK, document_text(bytes_of(call->view.mgmt->options.version)));
}

/* ---- Feature flags ---- */

static json_t *render_flag(const struct view *view, const struct row_key *key)
{
    return json_pack("{so ss ss ss ss ss}", "name", document_text(key->parts[0]), "state", "enabled", "stability",
                     "required", "provided_by", "rabbit", "desc", "", "doc_url", "");
}

static void offer_flags(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    for (size_t i = 0; feature_flags[i]; i++)
        listing_offer(scan, ROW_KEY(bytes_of(feature_flags[i])));
}

static const struct row_source flags[] = {{offer_flags, ONCE, PART_NONE}, {0}};

const struct collection feature_flag_rows = {.sources = flags, .render = render_flag};

void api_enable_feature_flag(struct api_call *call)
{
    struct bytes name = api_part(call, PART_NAME);
    if (bytes_equal(name, BYTES("all")) || bytes_find_word(feature_flags, name) >= 0)
        api_reply(call, STATUS_NO_CONTENT, NULL);
    else
        api_reply_error(call, STATUS_BAD_REQUEST, "bad_request", "there is no feature flag '%.*s'", BYTES_ARGS(name));
}

/* Leveret has deprecated nothing. */
void api_list_deprecated_features(struct api_call *call)
{
    api_reply(call, STATUS_OK, json_array());
}
