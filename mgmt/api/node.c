/* This node's statistics, and the settings that can be changed while it runs. Those last until it stops. */
#include <sys/resource.h>
#include <unistd.h>

#include "core/base/logger.h"
#include "core/base/size.h"
#include "core/net/listener.h"
#include "mgmt/definitions/entity.h"
#include "mgmt/http/routes.h"
#include "mgmt/listing/rates.h"
#include "mgmt/plugins.h"
#include "queues/cache.h"

/* ---- Rows ---- */

/* Typed clients need all of RabbitMQ's categories. Leveret tells only cached messages from the rest. */
static json_t *describe_memory(struct broker *broker)
{
    struct bytes unused =
        BYTES("connection_readers connection_writers connection_channels connection_other "
              "stream_queue_procs stream_queue_replica_reader_procs stream_queue_coordinator_procs quorum_queue_procs "
              "quorum_queue_dlx_procs queue_procs plugins metadata_store other_proc metrics mgmt_db quorum_ets mnesia "
              "metadata_store_ets other_ets msg_index code atom allocated_unused reserved_unallocated");
    json_int_t used = (json_int_t)broker_alarms(broker)->usage.memory_used;
    json_int_t cached = MIN((json_int_t)broker_queue_host(broker)->cache->used, used);
    json_t *memory = json_pack("{ss sI sI s{sI sI sI}}", "strategy", "rss", "binary", cached, "other_system",
                               used - cached, "total", "rss", used, "allocated", used, "erlang", used);
    while (unused.size) {
        struct bytes name = bytes_take_word(&unused, ' ');
        json_object_setn_new(memory, (const char *)name.data, name.size, json_integer(0));
    }
    return memory;
}

static json_t *list_auth_attempts(struct broker *broker)
{
    json_t *rows = json_array();
    for (enum protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
        const struct protocol_counts *counts = &broker_meters(broker)->by_protocol[protocol];
        json_int_t accepted = (json_int_t)counts->logins, refused = (json_int_t)counts->refused_logins;
        if (accepted + refused)
            json_array_append_new(rows, json_pack("{ss sI sI sI}", "protocol", protocol_label(protocol),
                                                  "auth_attempts", accepted + refused, "auth_attempts_failed", refused,
                                                  "auth_attempts_succeeded", accepted));
    }
    return rows;
}

static void add_setup(json_t *row, const struct mgmt_options *options)
{
    json_t *plugins = json_array(), *files = json_array();
    for (int i = 0; options->plugins && plugin_rows[i].name; i++)
        if (*options->plugins & PLUGIN_BIT(i))
            json_array_append_new(plugins, json_string(plugin_rows[i].name));
    for (size_t i = 0; options->config_files && i < options->config_files->count; i++)
        json_array_append_new(files, document_text(bytes_of(RING_AT(options->config_files, char *, i))));
    json_object_set_new(row, "enabled_plugins", plugins);
    json_object_set_new(row, "config_files", files);
    json_object_set_new(row, "log_files",
                        json_pack("[o]", document_text(bytes_of(options->log_file ? options->log_file : "<stderr>"))));
    overview_add_versions(row, options);
    /* Typed clients need these, which describe Erlang's runtime. */
    json_object_update_new(row, json_pack("{si si si s[] s[] s[]}", "run_queue", 0, "proc_used", 0, "proc_total",
                                          1 << 20, "applications", "contexts", "cluster_links"));
}

static void add_stats(json_t *row, const struct view *view)
{
    struct broker *broker = view_broker(view);
    const struct mgmt_options *options = &view->mgmt->options;
    const struct alarms *alarms = broker_alarms(broker);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    json_object_set_new(row, "os_pid", json_sprintf("%d", getpid()));
    document_set_string(row, "db_dir", options->data_directory);
    document_set_count(row, "uptime", broker_loop(broker)->now - view->mgmt->started_at);
    document_set_count(row, "processors", (uint64_t)sysconf(_SC_NPROCESSORS_ONLN));
    document_set_count(row, "fd_used", options->count_descriptors());
    document_set_count(row, "fd_total", files.rlim_cur);
    document_set_count(row, "sockets_used", options->reactor->socket_count);
    document_set_count(row, "sockets_total", listener_socket_limit());
    document_set_count(row, "mem_used", alarms->usage.memory_used);
    document_set_count(row, "mem_limit", alarms_limit(alarms, alarms->options.memory_high));
    document_set_flag(row, "mem_alarm", alarms->own & ALARM_MEMORY);
    document_set_string(row, "mem_calculation_strategy", "rss");
    document_set_count(row, "disk_free", alarms->usage.disk_free);
    document_set_count(row, "disk_free_limit", alarms_limit(alarms, alarms->options.disk_low));
    document_set_flag(row, "disk_free_alarm", alarms->own & ALARM_DISK);
    document_set_count(row, "io_sync_count", histogram_count(options->syncs));
    json_object_set_new(row, "io_sync_avg_time",
                        json_real(options->syncs ? (double)options->syncs->total / 1000 /
                                                       (double)MAX(histogram_count(options->syncs), 1)
                                                 : 0));
    rates_add_churn(row, view);
    add_setup(row, options);
    if (!view->in_detail)
        return;
    json_object_set_new(row, "memory", describe_memory(broker));
    json_object_set_new(row, "auth_attempts", list_auth_attempts(broker));
    json_object_set_new(row, "listeners", overview_listeners(view->mgmt));
}

static json_t *render(const struct view *view, const struct row_key *key)
{
    struct broker *broker = view_broker(view);
    const struct cluster_node *node = node_by_name(broker, key->parts[0]);
    if (!node)
        return NULL;
    json_t *row = json_pack("{so ss ss s[]}", "name", document_text(node->name), "type", "disc", "rates_mode", "basic",
                            "partitions");
    document_set_flag(row, "running", mesh_is_up(&broker_cluster(broker)->mesh, node->id));
    document_set_flag(row, "being_drained", node->marks & NODE_DRAINED);
    if (node->id == nodes_own_id(broker))
        add_stats(row, view);
    return row;
}

/* These are added after the rows of all nodes have been merged, because merging adds numbers up. */
static void add_versions(json_t *row, struct broker *broker, struct bytes name)
{
    const struct cluster_node *node = node_by_name(broker, name);
    if (!node)
        return;
    document_set_count(row, "feature_version", broker_cluster(broker)->mesh.feature_version);
    document_set_count(row, "supported_feature_version", node_supported_version(broker, node));
}

static void complete(json_t *row, const struct listing *listing, const struct row_key *key)
{
    add_versions(row, view_broker(listing->scan.view), key->parts[0]);
}

static void offer_node(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    LIST_EACH (node, broker_nodes(view_broker(scan->view)), struct cluster_node, in_broker)
        if (!node_is_forgotten(node) && view_selects(scan->view, PART_NODE, node->name))
            listing_offer(scan, ROW_KEY(node->name));
}

static const struct row_source nodes[] = {{offer_node, ONCE, PART_NONE}, {0}};

const struct collection node_rows = {.sources = nodes, .render = render, .complete = complete};

void api_show_this_node(struct api_call *call)
{
    struct bytes name = bytes_of(broker_options(call->broker)->node_name);
    call->view.in_detail = true;
    json_t *row = render(&call->view, ROW_KEY(name));
    add_versions(row, call->broker, name);
    api_reply_row(call, row);
}

static json_t *pick_memory(json_t *row)
{
    json_t *memory = json_object_get(row, "memory");
    return memory ? json_pack("{sO}", "memory", memory) : json_pack("{ss}", "memory", "not_available");
}

void api_show_memory(struct api_call *call)
{
    call->shape = pick_memory;
    api_show(call);
}

static json_t *pick_auth_attempts(json_t *row)
{
    return json_incref(json_object_get(row, "auth_attempts"));
}

void api_list_auth_attempts(struct api_call *call)
{
    call->shape = pick_auth_attempts;
    api_show(call);
}

/* ---- Changes ---- */

static bool read_watermark(struct fields *in, double share_max, struct watermark *watermark)
{
    const json_t *share = fields_get(in, "relative"), *size = fields_get(in, "absolute");
    int64_t bytes = json_is_integer(size) ? json_integer_value(size) : -1;
    if (share && (size || !json_is_number(share)))
        fields_refuse(in, "relative", "a number, and given without 'absolute'");
    else if (share && (json_number_value(share) < 0 || json_number_value(share) > share_max))
        fields_refuse(in, "relative", share_max > 1 ? "from 0 to 1000" : "from 0 to 1");
    else if (!share && bytes < 0 && !size_parse(document_bytes(size), 1000, &bytes))
        fields_refuse(in, "absolute", "a size, such as 50000000 or \"50MB\"");
    if (!in->failed)
        *watermark = (struct watermark){share != NULL, json_number_value(share), share ? 0 : (uint64_t)bytes};
    return !in->failed;
}

static void set_watermark(struct api_call *call, double share_max, struct watermark *watermark)
{
    if (!read_watermark(&call->in, share_max, watermark)) {
        api_refuse(call);
        return;
    }
    alarms_check(broker_alarms(call->broker));
    api_reply(call, STATUS_NO_CONTENT, NULL);
}

void api_set_memory_watermark(struct api_call *call)
{
    set_watermark(call, 1, &broker_alarms(call->broker)->options.memory_high);
}

void api_set_disk_limit(struct api_call *call)
{
    set_watermark(call, 1000, &broker_alarms(call->broker)->options.disk_low);
}

void api_set_log_level(struct api_call *call)
{
    static const char *const levels[] = {"debug", "info", "warning", "error", "critical", "none", NULL};
    enum logger_level level = (enum logger_level)fields_word(&call->in, "level", levels);
    if (call->in.failed) {
        api_refuse(call);
        return;
    }
    logger_set_level(level);
    api_reply(call, STATUS_NO_CONTENT, NULL);
}
