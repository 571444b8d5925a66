/* Queues. Their keys are the vhost and the name. */

#include "mgmt/definitions/entity.h"
#include "mgmt/http/routes.h"
#include "mgmt/listing/rates.h"
#include "mgmt/listing/stale_counts.h"
#include "queues/mqtt/mqtt_store.h"
#include "streams/stream.h"

static struct declared_queue *find(const struct broker *broker, struct bytes vhost_name, struct bytes name)
{
    const struct vhost *vhost = vhost_find(broker, vhost_name);
    return vhost ? declared_queue_find(vhost, name) : NULL;
}

/* ---- Rows ---- */

static json_t *definition_of(const struct declared_queue *queue)
{
    const struct queue_spec *spec = &queue->identity.spec;
    json_t *row = json_object(), *arguments = table_to_json(spec->arguments);
    /* As RabbitMQ does, so that a vhost's default cannot change the type at an import. */
    document_set_text(arguments, "x-queue-type", queue_type_name(spec->type));
    document_set_text(row, "name", spec->name);
    document_set_text(row, "vhost", queue->vhost->name);
    document_set_flag(row, "durable", spec->durable);
    document_set_flag(row, "auto_delete", spec->auto_delete);
    json_object_set_new_nocheck(row, "arguments", arguments);
    return row;
}

static json_t *render_definition(const struct view *view, const struct row_key *key)
{
    const struct declared_queue *queue = find(view_broker(view), key->parts[0], key->parts[1]);
    return queue && !queue->owner ? definition_of(queue) : NULL;
}

uint64_t queue_serving_node(struct broker *broker, const struct declared_queue *queue)
{
    if (declared_queue_is_served_here(queue))
        return nodes_own_id(broker);
    uint64_t node = !traits_of(&queue->identity).is_replicated ? queue->home : queue->leader;
    return node && mesh_is_up(&broker_cluster(broker)->mesh, node) ? node : 0;
}

static void add_placement(json_t *row, struct broker *broker, const struct declared_queue *queue)
{
    uint64_t serving = queue_serving_node(broker, queue);
    bool is_classic = !traits_of(&queue->identity).is_replicated;
    document_set_string(row, "node", node_name(broker, serving ? serving : queue->home));
    json_object_set_new(
        row, "pid",
        json_sprintf("<%s.1.%" PRIu64 ".0>", node_name(broker, serving ? serving : queue->home), queue->identity.id));
    const char *served = queue->identity.is_paused ? "paused" : "running", *unserved = is_classic ? "down" : "minority";
    document_set_string(row, "state", serving ? served : unserved);
    if (is_classic)
        return;
    struct members members = placement_of(queue).members;
    json_t *all = json_array(), *online = json_array();
    for (size_t i = 0; i < members.count; i++) {
        uint64_t node = member_node(members.ids[i]);
        json_array_append_new(all, document_text(bytes_of(node_name(broker, node))));
        if (mesh_is_up(&broker_cluster(broker)->mesh, node))
            json_array_append(online, json_array_get(all, i));
    }
    json_object_set(row, "leader", serving ? json_object_get(row, "node") : json_null());
    json_object_set_new(row, "members", all);
    json_object_set_new(row, "online", online);
}

json_t *queue_summary(const struct declared_queue *queue)
{
    json_t *row = json_object();
    document_set_text(row, "name", queue->identity.spec.name);
    document_set_text(row, "vhost", queue->vhost->name);
    document_set_text(row, "type", queue_type_name(queue->identity.spec.type));
    add_placement(row, queue->vhost->broker, queue);
    return row;
}

static void add_settings(json_t *row, const struct declared_queue *queue)
{
    policy_match_to_json(row, &queue->policies);
    if (queue->identity.spec.type != QUEUE_QUORUM)
        return;
    int64_t limit = settings_integer(queue->identity.settings, SETTING_DELIVERY_LIMIT, DEFAULT_DELIVERY_LIMIT);
    json_object_set_new(row, "delivery_limit", limit < 0 ? json_string("unlimited") : json_integer(limit));
}

static uint64_t gain_in_last_minute(const struct view *view, const struct meter *meter, enum counter counter,
                                    uint64_t total)
{
    uint64_t before = meter_past_total(broker_meters(view_broker(view)), meter, COUNTERS(counter), 60);
    return total - MIN(before, total);
}

/* A requeue loop shows as redeliveries. A queue that is only stuck ranks below any in which something fails now. */
static void add_failures(json_t *row, const struct view *view, const struct declared_queue *queue,
                         struct queue_counts counts)
{
    uint64_t total = declared_queue_failures(queue);
    uint64_t failed = gain_in_last_minute(view, queue->meter, COUNT_FAILED, total);
    uint64_t redelivered =
        gain_in_last_minute(view, queue->meter, COUNT_REDELIVER, meter_total(queue->meter, COUNTERS(COUNT_REDELIVER)));
    document_set_count(row, "messages_failed", counts.parked + total);
    document_set_count(row, "messages_failed_recently", failed);
    document_set_count(row, "messages_redelivered_recently", redelivered);
    json_object_set_new(row, "failure_score",
                        json_real((double)(failed + redelivered) + (counts.parked || counts.paused_groups ? 0.5 : 0)));
}

uint64_t queue_limit_percent(const struct declared_queue *queue, struct queue_counts counts)
{
    const struct settings *settings = queue->identity.settings;
    if (queue->identity.spec.type == QUEUE_STREAM)
        return stream_limit_percent(queue->local);
    if (settings_integer(settings, SETTING_OVERFLOW, OVERFLOW_DROP_HEAD) != OVERFLOW_DROP_HEAD)
        return 0;
    return MAX(
        percent_of(counts.ready, (uint64_t)settings_integer(settings, SETTING_MAX_LENGTH, INT64_MAX)),
        percent_of(counts.ready_size, (uint64_t)settings_integer(settings, SETTING_MAX_LENGTH_BYTES, INT64_MAX)));
}

static void add_counts(json_t *row, const struct view *view, struct declared_queue *queue, struct queue_counts counts)
{
    declared_queue_watch_length(queue);
    rates_add_lengths(row, view, METERED(queue->meter));
    /* The meter's counts may be seconds old. */
    document_set_count(row, "messages", counts.ready + counts.unacked);
    document_set_count(row, "messages_ready", counts.ready);
    document_set_count(row, "messages_unacknowledged", counts.unacked);
    document_set_count(row, "message_bytes_ready", counts.ready_size);
    document_set_count(row, "messages_dlx", counts.dead_letters);
    document_set_count(row, "messages_parked", counts.parked);
    const struct loss_counts *losses = queue->local ? queue->local->losses : NULL;
    document_set_count(row, "messages_deduplicated", losses ? losses->duplicates : 0);
    add_failures(row, view, queue, counts);
    document_set_count(row, "messages_backlog", queue->identity.spec.type == QUEUE_STREAM ? 0 : counts.ready);
    document_set_count(row, "limit_percent",
                       declared_queue_is_served_here(queue) ? queue_limit_percent(queue, counts) : 0);
    document_set_count(row, "messages_delayed", counts.waiting);
    document_set_count(row, "messages_blocked", counts.blocked);
    document_set_count(row, "paused_groups", counts.paused_groups);
    document_set_count(row, "consumers", counts.consumers);
    rates_add_messages(row, view, METERED(queue->meter), RATES_OF_QUEUE);
}

static void add_details(json_t *row, const struct broker *broker, const struct declared_queue *queue,
                        struct queue_counts counts)
{
    enum { IDLE_TIME = 2000 };
    struct queue_details details = declared_queue_own_details(queue, true);
    document_set_count(row, "message_bytes", counts.ready_size + details.unacked_size);
    document_set_count(row, "message_bytes_unacknowledged", details.unacked_size);
    document_set_count(row, "messages_persistent", details.persistent);
    document_set_count(row, "message_bytes_persistent", details.persistent_size);
    document_set_count(row, "memory", details.memory);
    json_object_set_new(row, "consumer_utilisation", json_real(details.utilisation));
    json_object_set_new(row, "consumer_capacity", json_real(details.utilisation));
    json_object_set_new(row, "head_message_timestamp",
                        details.head_timestamp ? json_integer((json_int_t)MIN(details.head_timestamp, INT64_MAX))
                                               : json_null());
    if (details.used_at && broker_loop(broker)->wall >= details.used_at + IDLE_TIME)
        json_object_set_new(row, "idle_since", document_time(details.used_at));
}

/* Adds zeros unless the stream is served here, as with the counts. */
static void add_extent(json_t *row, const struct broker *broker, const struct declared_queue *queue)
{
    struct stream_extent extent =
        declared_queue_is_served_here(queue) ? stream_extent(queue->local) : (struct stream_extent){0};
    uint64_t now = broker_loop(broker)->wall, oldest = extent.oldest_timestamp;
    document_set_count(row, "first_offset", extent.offsets.first);
    document_set_count(row, "next_offset", extent.offsets.end);
    document_set_count(row, "message_bytes_retained", extent.size);
    document_set_count(row, "segment_size", extent.segment_size);
    document_set_count(row, "oldest_message_timestamp", oldest);
    document_set_count(row, "oldest_message_age_seconds", oldest ? (now - MIN(oldest, now)) / 1000 : 0);
    struct tier_status tier =
        declared_queue_is_served_here(queue) ? stream_tier_status(queue->local) : (struct tier_status){0};
    document_set_flag(row, "tiered", settings_ask_for_tiering(queue->identity.settings));
    document_set_count(row, "local_bytes", extent.local_size);
    document_set_count(row, "local_first_offset", extent.local_first);
    document_set_count(row, "remote_bytes", tier.remote_size);
    document_set_count(row, "remote_next_offset", tier.remote_end);
    document_set_count(row, "remote_inherited_epochs", tier.inherited_count);
    document_set_count(row, "upload_lag", tier.lag);
    document_set_count(row, "upload_lag_seconds", tier.lag_time / 1000);
}

static void add_consumers(json_t *row, const struct view *view, const struct declared_queue *queue, uint32_t count)
{
    json_t *consumers = json_array(), *exclusive = json_null(), *single = json_null();
    if (count > 0 || declared_queue_is_remote(queue) || queue->identity.spec.type == QUEUE_STREAM)
        consumers_of_queue(consumers, view, queue->handle);
    for (size_t i = 0; i < json_array_size(consumers); i++) {
        const json_t *consumer = json_array_get(consumers, i);
        if (json_is_true(json_object_get(consumer, "exclusive")))
            exclusive = json_object_get(consumer, "consumer_tag");
        if (bytes_equal(document_bytes(json_object_get(consumer, "activity_status")), BYTES("single_active")))
            single = json_object_get(consumer, "consumer_tag");
    }
    json_object_set(row, "exclusive_consumer_tag", exclusive);
    json_object_set(row, "single_active_consumer_tag", single);
    json_object_set_new(row, "consumer_details", consumers);
}

static json_t *render(const struct view *view, const struct row_key *key)
{
    struct broker *broker = view_broker(view);
    struct declared_queue *queue = find(broker, key->parts[0], key->parts[1]);
    if (!queue)
        return NULL;
    json_t *row = definition_of(queue);
    struct queue_counts counts = declared_queue_own_counts(queue);
    document_set_text(row, "type", queue_type_name(queue->identity.spec.type));
    document_set_flag(row, "exclusive", queue->owner);
    if (queue->owner)
        json_object_set_new(row, "owner_pid_details", connection_summary(broker, queue->owner));
    add_placement(row, broker, queue);
    add_settings(row, queue);
    add_counts(row, view, queue, counts);
    if (queue->identity.spec.type == QUEUE_STREAM)
        add_extent(row, broker, queue);
    else
        add_details(row, broker, queue, counts);
    if (traits_of(&queue->identity).is_replicated)
        document_set_count(row, "replica_lag", declared_queue_replica_lag(queue));
    if (view->in_detail)
        add_consumers(row, view, queue, counts.consumers);
    stale_mark_queue(row, broker, queue);
    return row;
}

static void complete(json_t *row, const struct listing *listing, const struct row_key *key)
{
    stale_complete_queue(row, listing, find(view_broker(listing->scan.view), key->parts[0], key->parts[1]));
}

static const struct row_source queues[] = {{listing_offer_by_name, IN_VHOST(queues), PART_QUEUE}, {0}};

const struct collection queue_rows = {.sources = queues, .render = render, .complete = complete, .name_part = 1};
const struct collection queue_definition_rows = {.sources = queues, .render = render_definition};

/* ---- Changes ---- */

bool queue_read(struct fields *in, bool durable, struct queue_spec *spec, struct buffer *space)
{
    spec->durable = fields_boolean(in, "durable", durable);
    spec->auto_delete = fields_boolean(in, "auto_delete", false);
    spec->arguments = fields_table(in, "arguments", space);
    return !in->failed;
}

struct declared_queue *api_queue(const struct api_call *call)
{
    return find(call->broker, api_part(call, PART_VHOST), api_part(call, PART_QUEUE));
}

struct declared_queue *queue_or_store(const struct view *view)
{
    const struct vhost *vhost = vhost_find(view_broker(view), view->parts[PART_VHOST]);
    struct bytes name = view->parts[PART_QUEUE];
    return !vhost ? NULL : bytes_equal(name, MQTT_STORE_NAME) ? vhost->mqtt_store : declared_queue_find(vhost, name);
}

static bool read_node(struct api_call *call)
{
    struct bytes name = fields_name(&call->in, "node", "");
    const struct cluster_node *node = node_by_name(call->broker, name);
    if (name.size && !(node && node_is_available(call->broker, node)))
        fields_refuse(&call->in, "node", "a node of the cluster that is running and not drained");
    call->client.preferred_node = node ? node->id : 0;
    return !call->in.failed;
}

void api_put_queue(struct api_call *call)
{
    struct queue_spec spec = {.name = api_part(call, PART_QUEUE)};
    struct name name;
    bool started = admin_check_name("queue", spec.name, call->in.err) &&
                   queue_read(&call->in, false, &spec, &call->scratch) && read_node(call) &&
                   broker_declare_queue(&call->client, spec, &name, &call->request);
    api_await(call, started, status_of_put(api_queue(call)), NULL);
}

static void reply_with_count(struct api_call *call)
{
    char count[24];
    snprintf(count, sizeof count, "%" PRIu64, call->request.count);
    http_add_header(call->http, "X-Message-Count", count);
    api_reply(call, STATUS_NO_CONTENT, NULL);
}

void api_delete_queue(struct api_call *call)
{
    struct delete_conditions conditions = {api_parameter_is_true(call, "if-unused"),
                                           api_parameter_is_true(call, "if-empty")};
    api_await(call, broker_delete_queue(&call->client, api_part(call, PART_QUEUE), conditions, &call->request),
              STATUS_NO_CONTENT, reply_with_count);
}

void api_purge_queue(struct api_call *call)
{
    api_await(call, broker_purge_queue(&call->client, api_part(call, PART_QUEUE), &call->request), STATUS_NO_CONTENT,
              reply_with_count);
}
