/* The metrics of the node itself, and of its place in the cluster. */
#include "bridges/federation/federation.h"
#include "bridges/mirror/mirror.h"
#include "broker/model/nodes.h"
#include "broker/model/parameter.h"
#include "broker/ops/mqtt_operations.h"
#include "broker/topology/topology.h"
#include "core/net/io_threads.h"
#include "core/net/listener.h"
#include "mgmt/metrics/exposition.h"
#include "store/check/losses.h"
#include "store/check/scrubber.h"
#include "streams/tiering/tiering.h"
#include <sys/resource.h>

/* Dashboards join every series with these two, so they come whatever was asked for. */
static void add_identity(struct buffer *out, const struct mgmt *mgmt, const char *endpoint)
{
    const struct exposition to = {out, "rabbitmq_", {0}};
    struct buffer labels = {0};
    exposition_add_label(&labels, "rabbitmq_version", bytes_of(mgmt->options.version));
    exposition_add_label(&labels, "erlang_version", BYTES("none"));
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
        {"alarms_file_descriptor_limit", "", "1 while connections wait for a free descriptor",
         mgmt->options.reactor->socket_count >= listener_socket_limit()},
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

static void add_peers(const struct exposition *to, struct broker *broker)
{
    enum { LINK_UP = 3 };
    const struct exposition unprefixed = {to->out, "", {0}};
    struct buffer labels = {0};
    uint64_t unreachable = 0;
    exposition_begin(&unprefixed, "erlang_vm_dist_node_state", "",
                     "3 for each node with a link, under the name that alert rules use");
    LIST_EACH (node, broker_nodes(broker), struct cluster_node, in_broker) {
        if (node_is_forgotten(node) || node->id == nodes_own_id(broker))
            continue;
        labels.size = 0;
        exposition_add_label(&labels, "peer", node->name);
        if (mesh_is_up(&broker_cluster(broker)->mesh, node->id))
            exposition_add_sample(&unprefixed, "erlang_vm_dist_node_state", buffer_bytes(&labels), LINK_UP);
        else
            unreachable++;
    }
    buffer_free(&labels);
    exposition_add_single(to, "unreachable_cluster_peers_count", "", "Nodes of the cluster that this one cannot reach",
                          unreachable);
}

static void add_losses(const struct exposition *to, const struct exposition *own, struct broker *broker)
{
    const struct loss_counts *losses = &broker_queue_host(broker)->losses;
    char text[80];
    for (enum death_reason reason = DEATH_NONE + 1; reason < DEATH_REASON_COUNT; reason++) {
        snprintf(text, sizeof text, "global_messages_dead_lettered_%s_total", death_reason_name(reason));
        uint64_t of_qos0 = reason == DEATH_MAXLEN ? broker_meters(broker)->volatile_drops : 0;
        exposition_add_single(to, text, "",
                              "Messages that left a queue so, whether or not a dead-letter exchange took them",
                              losses->dead_lettered[reason] + losses->dropped[reason] - of_qos0);
        if (reason == DEATH_MAXLEN)
            exposition_add_sample(to, text, BYTES(QOS0_QUEUE_TYPE ",dead_letter_strategy=\"disabled\""), of_qos0);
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

static void add_mqtt_stores(const struct exposition *own, struct broker *broker)
{
    uint64_t retained = 0, sessions = 0, largest = 0;
    HASH_EACH (vhost, broker_table(broker, TABLE_VHOSTS), struct vhost, by_name) {
        struct mqtt_store_counts counts = broker_mqtt_counts(vhost);
        retained += counts.retained;
        sessions += counts.sessions;
        largest = MAX(largest, MAX(counts.retained_size, counts.session_size));
    }
    exposition_add_single(own, "mqtt_retained_messages", "", "Retained messages that this node serves", retained);
    exposition_add_single(own, "mqtt_sessions", "", "Stored sessions that this node serves", sessions);
    exposition_add_single(own, "mqtt_store_limit_percent", "", "How near the fullest vhost is to a limit on those",
                          percent_of(largest, MQTT_STORE_SIZE_MAX));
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

static void add_object_store(const struct exposition *own, const struct tiering *tiering)
{
    static const char *const labels[] = {"operation=\"put\"", "operation=\"get\"", "operation=\"list\"",
                                         "operation=\"delete\""};
    const struct object_store *store = tiering->options.store;
    exposition_begin(own, "object_store_requests_total", "", "Requests to the object store, retries included");
    for (size_t i = 0; i < OBJECT_OPERATION_COUNT; i++)
        exposition_add_sample(own, "object_store_requests_total", bytes_of(labels[i]), store->counts.requests[i]);
    exposition_add_single(own, "object_store_failures_total", "", "Requests that failed", store->counts.failures);
    exposition_add_single(own, "object_store_retrying", "", "Requests that are being retried", store->failing);
    exposition_add_single(own, "object_store_uploaded_bytes_total", "", "Bytes written", store->counts.uploaded_size);
    exposition_add_single(own, "object_store_downloaded_bytes_total", "", "Bytes read", store->counts.downloaded_size);
    exposition_add_single(own, "object_store_damaged_reads_total", "", "Reads that met a missing or corrupt object",
                          tiering->cache.damage_count);
    exposition_add_single(own, "object_store_cache_bytes", "", "The memory of the cache of objects",
                          tiering->cache.size);
}

static void add_auth_backends(const struct exposition *own, const struct auth_chain *chain)
{
    static const char *const outcomes[] = {
        [VERDICT_ALLOWED] = "allowed", [VERDICT_DENIED] = "denied", [VERDICT_FAILED] = "failed"};
    char labels[64];
    exposition_begin(own, "auth_backend_calls_total", "", "Logins and questions of access that a back end was asked");
    for (size_t i = 0; i < AUTH_BACKEND_KINDS; i++)
        for (enum verdict verdict = VERDICT_ALLOWED; chain->backends[i] && verdict <= VERDICT_FAILED; verdict++) {
            snprintf(labels, sizeof labels, "backend=\"%s\",outcome=\"%s\"", chain->backends[i]->ops->name,
                     outcomes[verdict]);
            exposition_add_sample(own, "auth_backend_calls_total", bytes_of(labels),
                                  chain->backends[i]->counts[verdict]);
        }
    exposition_add_single(own, "auth_cache_hits_total", "", "Answers that came from the cache", chain->cache.hits);
}

static void add_storage(const struct exposition *own, const struct store *store)
{
    struct scrub_counts counts = scrubber_counts(store);
    exposition_add_single(own, "messages_lost_total", "", "Messages that damage to this node's files has cost",
                          store_lost_count(store));
    exposition_add_single(own, "unacknowledged_losses", "", "Losses that no operator has acknowledged",
                          store_losses(store)->count);
    exposition_add_single(own, "segments_repaired_total", "", "Damaged segments that were replaced", counts.healed);
    exposition_add_single(own, "scrubbed_bytes_total", "", "Bytes that the scrubber has read", counts.bytes);
    exposition_add_single(own, "scrub_waiting_segments", "", "Segments that are due to be scrubbed", counts.waiting);
}

/* `key` is the member of a worker's row that has one of `states`, which ends with NULL. */
static void add_worker_states(const struct exposition *to, const struct bridges *bridges, const char *kind,
                              const char *key, const char *name, const char *const *states)
{
    enum { STATES_MAX = 4 };
    uint64_t counts[STATES_MAX] = {0};
    HASH_EACH (worker, &bridges->workers, struct worker, by_key) {
        json_t *row = strcmp(worker->ops->kind, kind) == 0 ? worker_row(worker) : NULL;
        int state = bytes_find_word(states, document_bytes(json_object_get(row, key)));
        if (state >= 0)
            counts[state]++;
        json_decref(row);
    }
    exposition_add_head(to, name, "gauge", "Those that run on this node, by their status");
    for (size_t i = 0; states[i]; i++) {
        struct buffer labels = {0};
        exposition_add_label(&labels, "status", bytes_of(states[i]));
        exposition_add_sample(to, name, buffer_bytes(&labels), counts[i]);
        buffer_free(&labels);
    }
}

static void add_mirror_lags(const struct exposition *own, const struct bridges *bridges)
{
    exposition_add_head(own, "stream_mirror_lag", "gauge", "Offsets that a mirror on this node has yet to copy");
    HASH_EACH (worker, &bridges->workers, struct worker, by_key) {
        if (strcmp(worker->ops->kind, MIRROR_KIND) != 0)
            continue;
        struct buffer labels = {0};
        exposition_add_label(&labels, "vhost", worker->vhost);
        exposition_add_label(&labels, "mirror", worker->name);
        exposition_add_sample(own, "stream_mirror_lag", buffer_bytes(&labels), mirror_lag(worker));
        buffer_free(&labels);
    }
}

static void add_bridges(const struct exposition *to, const struct exposition *own, const struct bridges *bridges)
{
    static const char *const shovels[] = {"starting", "running", "blocked", "terminated", NULL};
    static const char *const links[] = {"starting", "running", "shutdown", "error", NULL};
    static const char *const mirrors[] = {"starting", "running", "terminated", NULL};
    add_worker_states(to, bridges, "shovel", "state", "shovel_dynamic", shovels);
    add_worker_states(to, bridges, FEDERATION_LINK_KIND, "status", "federation_links", links);
    add_worker_states(own, bridges, MIRROR_KIND, "state", "stream_mirrors", mirrors);
    add_mirror_lags(own, bridges);
    exposition_add_single(own, "bridge_messages_forwarded_total", "", "Messages that bridges have delivered",
                          bridges->forwarded);
}

void exposition_add_node(const struct exposition *to, const struct mgmt *mgmt, const char *endpoint)
{
    struct broker *broker = mgmt->broker;
    add_identity(to->out, mgmt, endpoint);
    add_resources(to, mgmt);
    add_churn(to, broker_meters(broker));
    exposition_add_traffic(to, broker_meters(broker));
    if (to->families.data)
        return;
    const struct exposition own = {to->out, "leveret_", {0}};
    add_peers(to, broker);
    add_bridges(to, &own, mgmt->options.bridges);
    exposition_add_single(&own, "cut_off", "", "1 while this node is out of touch with the cluster's majority",
                          topology_is_cut_off(broker_topology(broker)));
    add_losses(to, &own, broker);
    add_mqtt_stores(&own, broker);
    exposition_add_single(&own, "stream_messages_compacted_total", "", "Messages that compaction removed on this node",
                          broker_queue_host(broker)->compacted);
    add_deduplication(&own, broker);
    if (broker_options(broker)->auth)
        add_auth_backends(&own, broker_options(broker)->auth);
    add_storage(&own, broker_queue_host(broker)->store);
    if (broker_queue_host(broker)->tiering)
        add_object_store(&own, broker_queue_host(broker)->tiering);
    exposition_add_single(&own, "io_thread_sockets", "", "Sockets that I/O threads serve at the moment",
                          io_threads_socket_count(mgmt->options.reactor->io_threads));
    exposition_add_histogram(&own, "disk_sync_seconds", "How long each sync of a file took", mgmt->options.syncs);
    exposition_add_histogram(&own, "loop_lag_seconds", "How long each turn of the event loop kept the next one waiting",
                             &mgmt->options.reactor->turns);
}
