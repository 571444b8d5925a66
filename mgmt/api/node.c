/* This node's statistics, and the settings that can be changed while it runs. Those last until it stops. */
#include <sys/resource.h>
#include <unistd.h>

#include "core/base/logger.h"
#include "core/base/size.h"
#include "core/net/listener.h"
#include "mgmt/http/routes.h"
#include "mgmt/listing/rates.h"

/* ---- Rows ---- */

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
    rates_add_churn(row, view);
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
    json_t *row = render(&call->view, ROW_KEY(name));
    add_versions(row, call->broker, name);
    api_reply_row(call, row);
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
