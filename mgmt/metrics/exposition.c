#include "mgmt/metrics/exposition.h"

#include <sys/resource.h>

#include "broker/model/parameter.h"

static bool is_wanted(const struct exposition *to, const char *families)
{
    for (struct bytes rest = bytes_of(families); rest.size;)
        if (bytes_has_word(to->families, ' ', bytes_take_word(&rest, ' ')))
            return true;
    return !to->families.data;
}

static void add_head(const struct exposition *to, const char *name, const char *type, const char *help)
{
    buffer_format(to->out, "# HELP %s%s %s\n# TYPE %s%s %s\n", to->prefix, name, help, to->prefix, name, type);
}

bool exposition_begin(const struct exposition *to, const char *name, const char *families, const char *help)
{
    const char *last = strrchr(name, '_');
    bool wanted = is_wanted(to, families);
    if (wanted)
        add_head(to, name, last && strcmp(last, "_total") == 0 ? "counter" : "gauge", help);
    return wanted;
}

void exposition_add_label(struct buffer *labels, const char *name, struct bytes value)
{
    buffer_format(labels, "%s%s=\"", labels->size ? "," : "", name);
    while (value.size) {
        size_t plain = 0;
        while (plain < value.size && value.data[plain] != '"' && value.data[plain] != '\\' && value.data[plain] != '\n')
            plain++;
        buffer_add_text(labels, (struct bytes){value.data, plain});
        if (plain < value.size)
            buffer_format(labels, "\\%c", value.data[plain] == '\n' ? 'n' : value.data[plain]);
        value = bytes_skip(value, MIN(plain + 1, value.size));
    }
    buffer_add_u8(labels, '"');
}

void exposition_add_sample(const struct exposition *to, const char *name, struct bytes labels, uint64_t value)
{
    buffer_format(to->out, "%s%s%s", to->prefix, name, labels.size ? "{" : "");
    buffer_add(to->out, labels);
    buffer_format(to->out, "%s %" PRIu64 "\n", labels.size ? "}" : "", value);
}

void exposition_add_single(const struct exposition *to, const char *name, const char *families, const char *help,
                           uint64_t value)
{
    if (exposition_begin(to, name, families, help))
        exposition_add_sample(to, name, BYTES(""), value);
}

/* ---- The node ---- */

/* Dashboards join every series with these two, so they come whatever was asked for. */
static void add_identity(struct buffer *out, const struct mgmt *mgmt, const char *endpoint)
{
    const struct exposition to = {out, "rabbitmq_", {0}};
    struct buffer labels = {0};
    exposition_add_label(&labels, "rabbitmq_version", bytes_of(mgmt->options.version));
    exposition_add_label(&labels, "product_name", BYTES("Leveret"));
    exposition_add_label(&labels, "product_version", BYTES(LEVERET_VERSION));
    exposition_begin(&to, "build_info", "", "The broker's versions");
    exposition_add_sample(&to, "build_info", buffer_bytes(&labels), 1);
    labels.size = 0;
    exposition_add_label(&labels, "rabbitmq_node", bytes_of(broker_options(mgmt->broker)->node_name));
    exposition_add_label(&labels, "rabbitmq_cluster", broker_cluster_name(mgmt->broker));
    exposition_add_label(&labels, "rabbitmq_endpoint", bytes_of(endpoint));
    exposition_begin(&to, "identity_info", "", "The names of the node and its cluster");
    exposition_add_sample(&to, "identity_info", buffer_bytes(&labels), 1);
    buffer_free(&labels);
}

static void add_resources(const struct exposition *to, const struct mgmt *mgmt)
{
    const struct alarms *alarms = broker_alarms(mgmt->broker);
    const struct loop *loop = broker_loop(mgmt->broker);
    uint64_t uptime = loop->now - mgmt->started_at;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    const struct {
        const char *name, *family, *help;
        uint64_t value;
    } gauges[] = {
        {"process_resident_memory_bytes", "node_coarse_metrics", "Memory in use", alarms->usage.memory_used},
        {"process_open_fds", "node_coarse_metrics", "Open files and sockets", mgmt->options.count_descriptors()},
        {"disk_space_available_bytes", "node_coarse_metrics", "Free disk space", alarms->usage.disk_free},
        {"process_max_fds", "node_metrics", "The limit on open files", files.rlim_cur},
        {"resident_memory_limit_bytes", "node_metrics", "Where the memory alarm is raised",
         alarms_limit(alarms, alarms->options.memory_high)},
        {"disk_space_available_limit_bytes", "node_metrics", "Where the disk alarm is raised",
         alarms_limit(alarms, alarms->options.disk_low)},
        {"erlang_uptime_seconds", "node_metrics", "Time since the start, under the name that dashboards use",
         uptime / 1000},
        {"process_start_time_seconds", "", "When the node started", (loop->wall - uptime) / 1000},
        {"alarms_memory_used_watermark", "", "1 while the memory alarm is raised", (alarms->own & ALARM_MEMORY) != 0},
        {"alarms_free_disk_space_watermark", "", "1 while the disk alarm is raised", (alarms->own & ALARM_DISK) != 0},
    };
    for (size_t i = 0; i < LENGTH(gauges); i++)
        exposition_add_single(to, gauges[i].name, gauges[i].family, gauges[i].help, gauges[i].value);
}

static void add_churn(const struct exposition *to, const struct meters *meters)
{
    /* In the order of enum churn. */
    static const char *const metrics[][2] = {
        {"connections_opened_total", "Connections opened"},  {"connections_closed_total", "Connections closed"},
        {"channels_opened_total", "Channels opened"},        {"channels_closed_total", "Channels closed"},
        {"queues_declared_total", "Declarations of queues"}, {"queues_created_total", "Queues created"},
        {"queues_deleted_total", "Queues deleted"},
    };
    for (unsigned churn = 0; churn < LENGTH(metrics); churn++)
        exposition_add_single(to, metrics[churn][0], "connection_churn_metrics", metrics[churn][1],
                              meter_total(meters->churn, COUNTERS(churn)));
}

static void add_traffic(const struct exposition *to, const struct meters *meters)
{
    static const struct {
        const char *name, *help;
        unsigned counters;
        bool by_queue_type;
    } metrics[] = {
        {"received", "Messages received from publishers", COUNTERS(COUNT_PUBLISH), false},
        {"confirmed", "Messages confirmed to publishers", COUNTERS(COUNT_CONFIRM), false},
        {"unroutable_returned", "Messages returned for want of a queue", COUNTERS(COUNT_RETURN_UNROUTABLE), false},
        {"unroutable_dropped", "Messages dropped for want of a queue", COUNTERS(COUNT_DROP_UNROUTABLE), false},
        {"routed", "Messages given to queues", COUNTERS(COUNT_PUBLISH), true},
        {"delivered", "Deliveries of all kinds", COUNTERS_DELIVERED, true},
        {"delivered_consume_manual_ack", "Deliveries to consumers that acknowledge", COUNTERS(COUNT_DELIVER), true},
        {"delivered_consume_auto_ack", "Deliveries to consumers that do not", COUNTERS(COUNT_DELIVER_NO_ACK), true},
        {"delivered_get_manual_ack", "Gets that are to be acknowledged", COUNTERS(COUNT_GET), true},
        {"delivered_get_auto_ack", "Gets that are not", COUNTERS(COUNT_GET_NO_ACK), true},
        {"get_empty", "Gets that found no message", COUNTERS(COUNT_GET_EMPTY), true},
        {"redelivered", "Deliveries marked as redelivered", COUNTERS(COUNT_REDELIVER), true},
        {"acknowledged", "Deliveries acknowledged", COUNTERS(COUNT_ACK), true},
    };
    for (size_t i = 0; i < LENGTH(metrics); i++) {
        char name[80], labels[80] = "protocol=\"amqp091\"";
        snprintf(name, sizeof name, "global_messages_%s_total", metrics[i].name);
        exposition_begin(to, name, "", metrics[i].help);
        if (!metrics[i].by_queue_type)
            exposition_add_sample(to, name, bytes_of(labels), meter_total(meters->node, metrics[i].counters));
        for (enum queue_type type = 0; metrics[i].by_queue_type && type < QUEUE_TYPE_COUNT; type++) {
            snprintf(labels, sizeof labels, "protocol=\"amqp091\",queue_type=\"rabbit_%.*s_queue\"",
                     BYTES_ARGS(queue_type_name(type)));
            exposition_add_sample(to, name, bytes_of(labels),
                                  counts_sum(meters->by_queue_type[type], metrics[i].counters));
        }
    }
}

static void add_losses(const struct exposition *to, const struct exposition *own, const struct loss_counts *losses)
{
    char text[80];
    for (enum death_reason reason = DEATH_NONE + 1; reason < DEATH_REASON_COUNT; reason++) {
        snprintf(text, sizeof text, "global_messages_dead_lettered_%s_total", death_reason_name(reason));
        exposition_add_single(to, text, "",
                              "Messages that left a queue so, whether or not a dead-letter exchange took them",
                              losses->dead_lettered[reason] + losses->dropped[reason]);
    }
    exposition_begin(own, "messages_dropped_total", "",
                     "Messages that left a queue unconsumed, and that no other took");
    for (enum death_reason reason = DEATH_NONE + 1; reason < DEATH_REASON_COUNT; reason++) {
        snprintf(text, sizeof text, "reason=\"%s\"", death_reason_name(reason));
        exposition_add_sample(own, "messages_dropped_total", bytes_of(text), losses->dropped[reason]);
    }
    exposition_add_single(own, "messages_refused_total", "", "Publishes that a full queue refused", losses->refused);
    exposition_add_single(own, "stream_messages_undecodable_total", "",
                          "Messages of streams that an AMQP reader had to pass over", losses->undecodable);
    exposition_add_single(own, "stream_messages_skipped_total", "",
                          "Messages of streams that retention took from a reader or a group", losses->skipped);
}

static void add_deduplication(const struct exposition *own, struct broker *broker)
{
    exposition_add_single(own, "messages_deduplicated_total", "", "Duplicates that were confirmed and dropped",
                          broker_queue_host(broker)->losses.duplicates);
    exposition_add_single(own, "deduplication_keys", "", "Deduplication keys in memory",
                          broker_cluster(broker)->keys.count);
    exposition_add_single(own, "deduplication_keys_forgotten_total", "",
                          "Keys that a bound on memory removed before their window ended",
                          broker_cluster(broker)->keys.evicted);
}

static void add_histogram(const struct exposition *to, const char *name, const char *help,
                          const struct histogram *histogram)
{
    add_head(to, name, "histogram", help);
    uint64_t count = 0;
    for (size_t i = 0; i <= HISTOGRAM_BOUND_COUNT; i++) {
        char bound[16] = "+Inf";
        if (i < HISTOGRAM_BOUND_COUNT)
            snprintf(bound, sizeof bound, "%g", (double)histogram_bounds[i] / 1e6);
        count += histogram->counts[i];
        buffer_format(to->out, "%s%s_bucket{le=\"%s\"} %" PRIu64 "\n", to->prefix, name, bound, count);
    }
    buffer_format(to->out, "%s%s_sum %.6f\n%s%s_count %" PRIu64 "\n", to->prefix, name, (double)histogram->total / 1e6,
                  to->prefix, name, count);
}

void exposition_add_node(const struct exposition *to, const struct mgmt *mgmt, const char *endpoint)
{
    struct broker *broker = mgmt->broker;
    add_identity(to->out, mgmt, endpoint);
    add_resources(to, mgmt);
    add_churn(to, broker_meters(broker));
    if (to->families.data)
        return;
    const struct exposition own = {to->out, "leveret_", {0}};
    add_traffic(to, broker_meters(broker));
    add_losses(to, &own, &broker_queue_host(broker)->losses);
    exposition_add_single(&own, "stream_messages_compacted_total", "", "Messages that compaction removed on this node",
                          broker_queue_host(broker)->compacted);
    add_deduplication(&own, broker);
    add_histogram(&own, "disk_sync_seconds", "How long each sync of a file took", mgmt->options.syncs);
    add_histogram(&own, "loop_lag_seconds", "How long each turn of the event loop kept the next one waiting",
                  &mgmt->options.reactor->turns);
}
