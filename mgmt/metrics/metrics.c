/* The metrics port: this node's queues, exchanges, connections and channels, summed or one by one. The format wants all
 * samples of a metric together, so there is one scan for each metric. */
#include "broker/routing/delayed_store.h"
#include "mgmt/api/stream_clients.h"
#include "mgmt/definitions/entity.h"
#include "mgmt/metrics/exposition.h"
#include "streams/stream.h"

/* What an object has beside its counters. */
enum object_stat {
    STAT_ONE = COUNTER_COUNT,
    STAT_CONSUMERS,
    STAT_READY_SIZE,
    STAT_UNCONFIRMED,
    STAT_UNCOMMITTED,
    STAT_UNCOMMITTED_ACKS,
    STAT_PREFETCH,
    STAT_SHARED_PREFETCH,
    STAT_CHANNELS,
    STAT_DROPPED,
    STAT_DUPLICATES,
    STAT_WAITING,
    STAT_BLOCKED,
    STAT_PAUSED_GROUPS,
    STAT_SKIPPED,
    STAT_GROUP_LAG,
    STAT_COUNT,
};

static_assert(STAT_COUNT <= 32, "a metric names its figures by the bits of an unsigned");

enum metric_subject { QUEUE, EXCHANGE, CONNECTION, CHANNEL, SUBJECT_COUNT };

struct object_stats {
    uint64_t values[STAT_COUNT];
};

#define OF(name) COUNTERS(COUNT_##name)
#define HAS(name) COUNTERS(STAT_##name)

static const struct metric {
    enum metric_subject subject;
    unsigned stats;
    const char *name, *families, *help;
} metrics[] = {
    {QUEUE, COUNTERS_HELD, "queue_messages", "queue_coarse_metrics", "Messages ready or unacknowledged"},
    {QUEUE, OF(READY), "queue_messages_ready", "queue_coarse_metrics", "Messages ready"},
    {QUEUE, OF(UNACKED), "queue_messages_unacked", "queue_coarse_metrics", "Messages unacknowledged"},
    {QUEUE, HAS(CONSUMERS), "queue_consumers", "queue_consumer_count queue_metrics", "Consumers"},
    {QUEUE, HAS(READY_SIZE), "queue_messages_ready_bytes", "queue_metrics", "The bodies of the ready messages"},
    {QUEUE, OF(PUBLISH), "queue_messages_published_total", "queue_exchange_metrics", "Messages published"},
    {QUEUE, OF(DELIVER), "queue_messages_delivered_ack_total", "queue_delivery_metrics",
     "Deliveries to be acknowledged"},
    {QUEUE, OF(DELIVER_NO_ACK), "queue_messages_delivered_total", "queue_delivery_metrics", "Other deliveries"},
    {QUEUE, OF(GET), "queue_get_ack_total", "queue_delivery_metrics", "Gets to be acknowledged"},
    {QUEUE, OF(GET_NO_ACK), "queue_get_total", "queue_delivery_metrics", "Other gets"},
    {QUEUE, OF(GET_EMPTY), "queue_get_empty_total", "queue_delivery_metrics", "Gets that found no message"},
    {QUEUE, OF(REDELIVER), "queue_messages_redelivered_total", "queue_delivery_metrics", "Redeliveries"},
    {QUEUE, OF(ACK), "queue_messages_acked_total", "queue_delivery_metrics", "Acknowledgements"},
    {QUEUE, HAS(DROPPED), "queue_messages_dropped_total", "queue_metrics", "Messages that left and went nowhere"},
    {QUEUE, HAS(DUPLICATES), "queue_messages_deduplicated_total", "queue_metrics", "Duplicates that were dropped"},
    {QUEUE, HAS(WAITING), "queue_messages_delayed", "queue_metrics", "Messages that wait for their next attempt"},
    {QUEUE, HAS(BLOCKED), "queue_messages_blocked", "queue_metrics", "Messages behind an earlier one of their group"},
    {QUEUE, HAS(PAUSED_GROUPS), "queue_paused_groups", "queue_metrics", "Message groups that are paused"},
    {QUEUE, HAS(SKIPPED), "queue_messages_skipped_total", "queue_metrics", "Messages that retention took from readers"},
    {QUEUE, HAS(GROUP_LAG), "queue_group_lag", "queue_metrics", "The lags of a stream's consumer groups, added up"},
    {EXCHANGE, OF(PUBLISH), "exchange_messages_published_total", "exchange_metrics", "Messages published"},
    {EXCHANGE, OF(RETURN_UNROUTABLE), "exchange_messages_unroutable_returned_total", "exchange_metrics",
     "Unroutable messages returned"},
    {EXCHANGE, OF(DROP_UNROUTABLE), "exchange_messages_unroutable_dropped_total", "exchange_metrics",
     "Unroutable messages dropped"},
    {EXCHANGE, HAS(WAITING), "exchange_messages_delayed", "exchange_metrics", "Messages that wait for their x-delay"},
    {CONNECTION, OF(BYTES_RECEIVED), "connection_incoming_bytes_total", "connection_coarse_metrics", "Bytes received"},
    {CONNECTION, OF(BYTES_SENT), "connection_outgoing_bytes_total", "connection_coarse_metrics", "Bytes sent"},
    {CONNECTION, HAS(CHANNELS), "connection_channels", "connection_metrics", "Channels"},
    {CHANNEL, HAS(CONSUMERS), "channel_consumers", "channel_metrics", "Consumers"},
    {CHANNEL, OF(UNACKED), "channel_messages_unacked", "channel_metrics", "Deliveries unacknowledged"},
    {CHANNEL, HAS(UNCONFIRMED), "channel_messages_unconfirmed", "channel_metrics", "Publishes unconfirmed"},
    {CHANNEL, HAS(UNCOMMITTED), "channel_messages_uncommitted", "channel_metrics", "Publishes in a transaction"},
    {CHANNEL, HAS(UNCOMMITTED_ACKS), "channel_acks_uncommitted", "channel_metrics", "Settlements in a transaction"},
    {CHANNEL, HAS(PREFETCH), "consumer_prefetch", "channel_metrics", "The prefetch of each consumer"},
    {CHANNEL, HAS(SHARED_PREFETCH), "channel_prefetch", "channel_metrics", "The prefetch of all consumers together"},
    {CHANNEL, OF(PUBLISH), "channel_messages_published_total", "channel_exchange_metrics", "Messages published"},
    {CHANNEL, OF(CONFIRM), "channel_messages_confirmed_total", "channel_exchange_metrics", "Messages confirmed"},
    {CHANNEL, OF(RETURN_UNROUTABLE), "channel_messages_unroutable_returned_total", "channel_exchange_metrics",
     "Unroutable messages returned"},
    {CHANNEL, OF(DROP_UNROUTABLE), "channel_messages_unroutable_dropped_total", "channel_exchange_metrics",
     "Unroutable messages dropped"},
    {CHANNEL, OF(DELIVER), "channel_messages_delivered_ack_total", "channel_queue_metrics",
     "Deliveries to be acknowledged"},
    {CHANNEL, OF(DELIVER_NO_ACK), "channel_messages_delivered_total", "channel_queue_metrics", "Other deliveries"},
    {CHANNEL, OF(GET), "channel_get_ack_total", "channel_queue_metrics", "Gets to be acknowledged"},
    {CHANNEL, OF(GET_NO_ACK), "channel_get_total", "channel_queue_metrics", "Other gets"},
    {CHANNEL, OF(GET_EMPTY), "channel_get_empty_total", "channel_queue_metrics", "Gets that found no message"},
    {CHANNEL, OF(REDELIVER), "channel_messages_redelivered_total", "channel_queue_metrics", "Redeliveries"},
    {CHANNEL, OF(ACK), "channel_messages_acked_total", "channel_queue_metrics", "Acknowledgements"},
};

struct scrape {
    struct exposition to;
    const char *endpoint;
    bool per_object;
    struct buffer families, labels;
    struct ring vhosts, queues; /* Holds struct bytes: the names that were asked for, if any. */
    struct table_scan scan;
    struct object_stats sums[SUBJECT_COUNT];
    const struct metric *metric; /* The metric whose samples the scan writes; NULL while it adds up. */
};

/* ---- Objects ---- */

static struct scrape *scrape_of(struct table_scan *scan)
{
    return CONTAINER_OF(scan, struct scrape, scan);
}

static struct object_stats stats_of(const struct meter *meter)
{
    struct object_stats stats = {.values[STAT_ONE] = 1};
    if (meter)
        memcpy(stats.values, meter->counts, sizeof meter->counts);
    return stats;
}

/* Returns whether a sample is to be written, with the labels that the caller adds. */
static bool take(struct scrape *scrape, enum metric_subject subject, const struct object_stats *stats)
{
    for (size_t i = 0; !scrape->metric && i < STAT_COUNT; i++)
        scrape->sums[subject].values[i] += stats->values[i];
    scrape->labels.size = 0;
    return scrape->metric != NULL;
}

static void write_sample(struct scrape *scrape, const struct object_stats *stats)
{
    exposition_add_sample(&scrape->to, scrape->metric->name, buffer_bytes(&scrape->labels),
                          counts_sum(stats->values, scrape->metric->stats));
}

static bool is_asked_for(const struct ring *names, struct bytes name)
{
    for (size_t i = 0; i < names->count; i++)
        if (bytes_equal(name, RING_AT(names, struct bytes, i)))
            return true;
    return names->count == 0;
}

static void take_named(struct scrape *scrape, enum metric_subject subject, struct bytes vhost, struct bytes name,
                       const struct object_stats *stats)
{
    if (!is_asked_for(&scrape->vhosts, vhost) || !take(scrape, subject, stats))
        return;
    exposition_add_label(&scrape->labels, "vhost", vhost);
    exposition_add_label(&scrape->labels, subject == QUEUE ? "queue" : "exchange", name);
    write_sample(scrape, stats);
}

static uint64_t count_dropped(const struct loss_counts *losses)
{
    return losses ? counts_sum(losses->dropped, COUNTERS(DEATH_REASON_COUNT) - 1) : 0;
}

/* Only the serving node knows a queue's gauges. A zero from another would make an unavailable queue seem empty. */
static bool is_unknown_here(const struct metric *metric, const struct declared_queue *queue)
{
    const unsigned levels = COUNTERS_HELD | HAS(CONSUMERS) | HAS(READY_SIZE) | HAS(WAITING) | HAS(BLOCKED) |
                            HAS(PAUSED_GROUPS) | HAS(GROUP_LAG);
    return metric && (metric->stats & levels) && !(declared_queue_is_served_here(queue) && queue->local->replica);
}

static void visit_queue(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    const struct declared_queue *queue = CONTAINER_OF(item, struct declared_queue, by_name);
    if (!queue->handle || !is_asked_for(&scrape_of(scan)->queues, item->key) ||
        is_unknown_here(scrape_of(scan)->metric, queue))
        return;
    struct object_stats stats = stats_of(queue->meter);
    struct queue_counts counts = declared_queue_own_counts(queue);
    stats.values[COUNT_READY] = counts.ready;
    stats.values[COUNT_UNACKED] = counts.unacked;
    stats.values[STAT_CONSUMERS] = counts.consumers;
    stats.values[STAT_READY_SIZE] = counts.ready_size;
    stats.values[STAT_WAITING] = counts.waiting;
    stats.values[STAT_BLOCKED] = counts.blocked;
    stats.values[STAT_PAUSED_GROUPS] = counts.paused_groups;
    const struct loss_counts *losses = queue->local ? queue->local->losses : NULL;
    stats.values[STAT_DROPPED] = count_dropped(losses);
    stats.values[STAT_DUPLICATES] = losses ? losses->duplicates : 0;
    stats.values[STAT_SKIPPED] = losses ? losses->skipped : 0;
    const struct metric *metric = scrape_of(scan)->metric;
    if (declared_queue_is_served_here(queue) && (!metric || metric->stats == HAS(GROUP_LAG)))
        stats.values[STAT_GROUP_LAG] = stream_group_lag(queue->local);
    take_named(scrape_of(scan), QUEUE, vhost->name, item->key, &stats);
}

static void visit_exchange(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    const struct exchange *exchange = CONTAINER_OF(item, struct exchange, by_name);
    if (exchange->delayed_store && is_unknown_here(scrape_of(scan)->metric, delayed_store_of(exchange)))
        return;
    struct object_stats stats = stats_of(exchange->meter);
    if (exchange->delayed_store)
        stats.values[STAT_WAITING] = declared_queue_own_counts(delayed_store_of(exchange)).waiting;
    take_named(scrape_of(scan), EXCHANGE, vhost->name, item->key, &stats);
}

/* RabbitMQ calls the label "channel" for a connection too. */
static void take_client(struct scrape *scrape, const struct client *client, uint16_t channel,
                        const struct object_stats *stats)
{
    if (!is_asked_for(&scrape->vhosts, client->vhost->name) || !take(scrape, channel ? CHANNEL : CONNECTION, stats))
        return;
    exposition_add_label(&scrape->labels, "channel", bytes_of(client_pid(client, channel).text));
    write_sample(scrape, stats);
}

static void visit_connection(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    const struct client *client = CONTAINER_OF(item, struct client, by_id);
    if (!client_is_connection(client))
        return;
    struct connection_report report;
    client->reporter->connection(client, &report);
    struct object_stats stats = stats_of(NULL);
    stats.values[COUNT_BYTES_RECEIVED] = report.link->bytes_received;
    stats.values[COUNT_BYTES_SENT] = report.link->bytes_sent;
    stats.values[STAT_CHANNELS] = report.channel_count;
    take_client(scrape_of(scan), client, 0, &stats);
}

static void visit_channels(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    const struct client *client = CONTAINER_OF(item, struct client, by_id);
    struct channel_report report = {0};
    while (client_has_channels(client) && client->reporter->channel(client, report.number + 1U, &report)) {
        struct object_stats stats = stats_of(report.meter);
        stats.values[COUNT_UNACKED] = report.unacked;
        stats.values[STAT_CONSUMERS] = report.consumer_count;
        stats.values[STAT_UNCONFIRMED] = report.unconfirmed;
        stats.values[STAT_UNCOMMITTED] = report.uncommitted;
        stats.values[STAT_UNCOMMITTED_ACKS] = report.uncommitted_acks;
        stats.values[STAT_PREFETCH] = report.prefetch;
        stats.values[STAT_SHARED_PREFETCH] = report.shared_prefetch;
        take_client(scrape_of(scan), client, report.number, &stats);
    }
}

static const struct row_source sources[SUBJECT_COUNT][2] = {
    [QUEUE] = {{visit_queue, IN_VHOST(queues), PART_NONE}},
    [EXCHANGE] = {{visit_exchange, IN_VHOST(exchanges), PART_NONE}},
    [CONNECTION] = {{visit_connection, IN_BROKER(TABLE_CLIENTS), PART_NONE}},
    [CHANNEL] = {{visit_channels, IN_BROKER(TABLE_CLIENTS), PART_NONE}},
};

static const struct row_source sources_to_add_up[] = {
    {visit_exchange, IN_VHOST(exchanges), PART_NONE},
    {visit_queue, IN_VHOST(queues), PART_NONE},
    {visit_connection, IN_BROKER(TABLE_CLIENTS), PART_NONE},
    {visit_channels, IN_BROKER(TABLE_CLIENTS), PART_NONE},
    {0},
};

/* ---- Steps ---- */

static enum job_status write_objects(struct api_call *call)
{
    struct scrape *scrape = call->state;
    if (scrape->metric && table_scan_step(&scrape->scan))
        return JOB_AGAIN;
    const struct metric *metric = scrape->metric ? scrape->metric + 1 : metrics;
    while (metric < metrics + LENGTH(metrics) &&
           !exposition_begin(&scrape->to, metric->name, metric->families, metric->help))
        metric++;
    if (metric == metrics + LENGTH(metrics))
        return api_end_output(call);
    scrape->metric = metric;
    table_scan_end(&scrape->scan);
    table_scan_begin(&scrape->scan, &call->view, sources[metric->subject]);
    return JOB_AGAIN;
}

/* A counter must not fall when an object goes, so the sums of those are the node's own. */
static void write_sums(struct scrape *scrape, struct broker *broker)
{
    for (enum counter counter = 0; counter < COUNT_READY; counter++) {
        for (enum metric_subject subject = 0; subject < SUBJECT_COUNT; subject++)
            scrape->sums[subject].values[counter] = subject == QUEUE ? 0 : broker_meters(broker)->node->counts[counter];
        for (enum queue_type type = 0; type < QUEUE_TYPE_COUNT; type++)
            scrape->sums[QUEUE].values[counter] += broker_meters(broker)->by_queue_type[type][counter];
    }
    scrape->sums[QUEUE].values[STAT_DROPPED] = count_dropped(&broker_queue_host(broker)->losses);
    scrape->sums[QUEUE].values[STAT_DUPLICATES] = broker_queue_host(broker)->losses.duplicates;
    scrape->sums[QUEUE].values[STAT_SKIPPED] = broker_queue_host(broker)->losses.skipped;
    for (const struct metric *metric = metrics; metric < metrics + LENGTH(metrics); metric++)
        exposition_add_single(&scrape->to, metric->name, metric->families, metric->help,
                              counts_sum(scrape->sums[metric->subject].values, metric->stats));
}

static void write_lags(struct scrape *scrape, const struct ring *lags)
{
    static const char name[] = "stream_consumer_max_offset_lag";
    if (!exposition_begin(&scrape->to, name, "stream_consumer_metrics", "The greatest lag of a stream consumer"))
        return;
    uint64_t greatest = 0;
    RING_EACH (lag, lags, const struct stream_lag) {
        struct bytes vhost = lag->stream->vhost->name, stream = lag->stream->identity.spec.name;
        greatest = MAX(greatest, lag->lag);
        if (!scrape->per_object || !is_asked_for(&scrape->vhosts, vhost) || !is_asked_for(&scrape->queues, stream))
            continue;
        scrape->labels.size = 0;
        exposition_add_label(&scrape->labels, "vhost", vhost);
        exposition_add_label(&scrape->labels, "queue", stream);
        exposition_add_sample(&scrape->to, name, buffer_bytes(&scrape->labels), lag->lag);
    }
    if (!scrape->per_object)
        exposition_add_sample(&scrape->to, name, BYTES(""), greatest);
}

/* Returns the number of consumers. */
static uint64_t write_stream_clients(struct scrape *scrape, struct broker *broker)
{
    const struct exposition *to = &scrape->to, own = {to->out, "leveret_", to->families};
    struct stream_client_counts counts = stream_clients_count(broker);
    exposition_add_single(&own, "stream_connections", "", "Connections of the stream protocol", counts.connections);
    if (exposition_begin(to, "global_publishers", "", "Publishers"))
        exposition_add_sample(to, "global_publishers", BYTES("protocol=\"stream\""), counts.publishers);
    if (exposition_begin(to, "global_consumers", "", "Consumers"))
        exposition_add_sample(to, "global_consumers", BYTES("protocol=\"stream\""), counts.consumers);
    write_lags(scrape, &counts.lags);
    ring_free(&counts.lags);
    return counts.consumers;
}

static enum job_status add_up(struct api_call *call)
{
    struct scrape *scrape = call->state;
    const struct exposition *to = &scrape->to;
    if (!to->families.data && table_scan_step(&scrape->scan))
        return JOB_AGAIN;
    exposition_add_node(to, call->view.mgmt, scrape->endpoint);
    exposition_add_single(to, "queues", "", "Queues", scrape->sums[QUEUE].values[STAT_ONE]);
    exposition_add_single(to, "connections", "", "Connections", scrape->sums[CONNECTION].values[STAT_ONE]);
    exposition_add_single(to, "channels", "", "Channels", scrape->sums[CHANNEL].values[STAT_ONE]);
    uint64_t consumers = scrape->sums[CHANNEL].values[STAT_CONSUMERS] + write_stream_clients(scrape, call->broker);
    exposition_add_single(to, "consumers", "", "Consumers", consumers);
    if (!scrape->per_object)
        write_sums(scrape, call->broker);
    call->step = write_objects;
    return scrape->per_object ? JOB_AGAIN : api_end_output(call);
}

static void destroy(void *state)
{
    struct scrape *scrape = state;
    table_scan_end(&scrape->scan);
    buffer_free(&scrape->families);
    buffer_free(&scrape->labels);
    ring_free(&scrape->vhosts);
    ring_free(&scrape->queues);
}

static void read_selection(struct api_call *call, struct scrape *scrape)
{
    struct bytes query = call->http->query, name, value;
    buffer_add_u8(&scrape->families, ' ');
    while (api_next_parameter(call, &query, &name, &value)) {
        if (bytes_equal(name, BYTES("family")))
            buffer_format(&scrape->families, "%.*s ", BYTES_ARGS(value));
        else if (bytes_equal(name, BYTES("vhost")) || bytes_equal(name, BYTES("queue")))
            RING_PUSH(name.data[0] == 'v' ? &scrape->vhosts : &scrape->queues, struct bytes) = value;
    }
    scrape->to.families = buffer_bytes(&scrape->families);
    scrape->endpoint = "detailed";
    scrape->to.prefix = "rabbitmq_detailed_";
}

void mgmt_handle_metrics(void *context, struct http_request *request)
{
    struct mgmt *mgmt = context;
    struct api_call *call = api_begin(mgmt, request);
    bool is_plain = bytes_equal(request->path, BYTES("/metrics")) || bytes_equal(request->path, BYTES("/metrics/"));
    bool is_detailed = bytes_equal(request->path, BYTES("/metrics/detailed"));
    if (request->method != HTTP_GET ||
        !(is_plain || is_detailed || bytes_equal(request->path, BYTES("/metrics/per-object")))) {
        api_reply_not_found(call);
        return;
    }
    bool per_object = !is_plain || mgmt->options.metrics_per_object;
    if (per_object && !mgmt->options.metrics_name_objects_remotely && !address_is_loopback(&request->peer)) {
        api_reply_error(call, STATUS_FORBIDDEN, "forbidden",
                        "metrics that name vhosts and queues go to other machines only if the configuration has a "
                        "prometheus.* key, such as prometheus.tcp.port");
        return;
    }
    struct scrape *scrape = api_attach(call, sizeof *scrape, destroy);
    *scrape = (struct scrape){
        .to = {&call->output, "rabbitmq_", {0}},
        .endpoint = per_object ? "per-object" : "aggregated",
        .per_object = per_object,
        .vhosts = RING_OF(struct bytes),
        .queues = RING_OF(struct bytes),
    };
    call->step = add_up;
    if (is_detailed)
        read_selection(call, scrape);
    call->content_type = "text/plain; version=0.0.4; charset=utf-8";
    /* As in RabbitMQ there is no login, and every vhost shows. */
    call->view.roles = ROLE_ADMINISTRATOR;
    table_scan_begin(&scrape->scan, &call->view, sources_to_add_up);
    api_produce(call);
}
