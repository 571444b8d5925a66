/* Checking, starting, following and finishing a migration. */
#include "bridges/migration/migration.h"

#include <inttypes.h>
#include <unistd.h>

#include "broker/ops/admin.h"
#include "mgmt/http/routes.h"
#include "mgmt/plugins.h"

enum { ROWS_MAX = 1000, LOW_DELIVERY_LIMIT = 3 };

/* ---- The report ---- */

static void add_once(json_t *sentences, json_t *sentence)
{
    bool is_new = json_array_size(sentences) < ROWS_MAX;
    for (size_t i = 0; is_new && i < json_array_size(sentences); i++)
        is_new = !json_equal(json_array_get(sentences, i), sentence);
    if (is_new)
        json_array_append(sentences, sentence);
    json_decref(sentence);
}

static void add_count(json_t *object, const char *key, uint64_t count)
{
    document_set_count(object, key, old_count(object, key) + count);
}

static bool has_low_limit(const json_t *limit)
{
    return json_is_integer(limit) && json_integer_value(limit) >= 0 && json_integer_value(limit) < LOW_DELIVERY_LIMIT;
}

static void check_address(const struct old_broker *old, enum uri_protocol protocol, json_t *report)
{
    struct ring uris = RING_OF(struct uri);
    struct error err;
    if (old_broker_add_uri(old, protocol, BYTES("/"), &uris, &err))
        document_set_text(report, protocol == URI_AMQP ? "amqp_url" : "stream_url",
                          RING_AT(&uris, struct uri, 0).shown);
    else
        add_once(json_object_get(report, "obstacles"), json_string(err.text));
    uris_free(&uris);
}

static bool may_read(const struct old_broker *old, const json_t *queue)
{
    json_t *permission;
    size_t i;
    json_array_foreach (json_object_get(old->answers[OLD_DEFINITIONS], "permissions"), i, permission)
        if (bytes_equal(old_text(permission, "user"), old->url.user) &&
            bytes_equal(old_text(permission, "vhost"), old_text(queue, "vhost")))
            return old_text(permission, "read").size > 0;
    return false;
}

static void report_queue(const struct old_broker *old, json_t *queue, json_t *report)
{
    const char *reason = old_queue_why_left(old, queue);
    json_t *moves = json_object_get(report, "will_move"), *left_alone = json_object_get(report, "left_alone");
    json_t *warnings = json_object_get(report, "warnings");
    if (reason && json_array_size(left_alone) < ROWS_MAX)
        json_array_append_new(left_alone, json_pack("{sO? sO? sI ss}", "vhost", json_object_get(queue, "vhost"), "name",
                                                    json_object_get(queue, "name"), "left",
                                                    (json_int_t)old_count(queue, "messages"), "reason", reason));
    if (reason)
        return;
    add_count(moves, old_queue_is_stream(queue) ? "streams" : "queues", 1);
    add_count(moves, "messages", old_count(queue, "messages"));
    add_count(moves, "bytes", old_count(queue, "message_bytes"));
    if (!may_read(old, queue))
        add_once(warnings, json_sprintf("the old broker's definitions give this login no right to read vhost '%.*s'",
                                        BYTES_ARGS(old_text(queue, "vhost"))));
    if (has_low_limit(document_find(queue, BYTES("arguments.x-delivery-limit"))) ||
        has_low_limit(document_find(queue, BYTES("effective_policy_definition.delivery-limit"))))
        add_once(warnings,
                 json_sprintf("queue '%.*s' has so low a delivery limit that one lost connection can use it up",
                              BYTES_ARGS(old_text(queue, "name"))));
}

static void report_plugins(const struct old_broker *old, json_t *report)
{
    json_t *lacks = json_object_get(report, "lacks");
    json_t *row, *plugin;
    size_t i, j;
    json_array_foreach (old->answers[OLD_NODES], i, row) {
        json_array_foreach (json_object_get(row, "enabled_plugins"), j, plugin) {
            int index = plugin_find(document_bytes(plugin));
            if (index < 0 || plugin_rows[index].support != PLUGIN_BUILT_IN)
                add_once(lacks, json_sprintf("the plugin %.*s is enabled", BYTES_ARGS(document_bytes(plugin))));
            if (index == PLUGIN_MQTT || index == PLUGIN_WEB_MQTT)
                add_once(json_object_get(report, "warnings"), json_string("the retained messages of MQTT do not move"));
        }
    }
}

static bool is_this_cluster(const struct old_broker *old)
{
    struct bytes own = bytes_of(broker_options(old->bridges->broker)->node_name);
    json_t *node;
    size_t i;
    json_array_foreach (old->answers[OLD_NODES], i, node) {
        uint64_t pid;
        if (bytes_equal(old_text(node, "name"), own) && bytes_to_u64(old_text(node, "os_pid"), &pid) &&
            pid == (uint64_t)getpid())
            return true;
    }
    return false;
}

static json_t *make_report(const struct old_broker *old)
{
    static const char *const counted[] = {"vhosts", "users", "exchanges", "bindings", "policies", "parameters"};
    json_t *definitions = old->answers[OLD_DEFINITIONS], *queue;
    json_t *report = mgmt_import_migrated(old->bridges->broker, json_deep_copy(definitions), NULL);
    json_t *moves = json_pack("{si si si si}", "queues", 0, "streams", 0, "messages", 0, "bytes", 0);
    report = report ? report : json_pack("{s[] s[s]}", "warnings", "unsupported", "the definitions are malformed");
    json_object_update_new(report,
                           json_pack("{so s[] s[] s[]}", "will_move", moves, "left_alone", "lacks", "obstacles"));
    document_set_text(report, "source", old->url.shown);
    document_set_text(report, "version", old_text(old->answers[OLD_OVERVIEW], "rabbitmq_version"));
    for (size_t i = 0; i < LENGTH(counted); i++)
        document_set_count(moves, counted[i], json_array_size(json_object_get(definitions, counted[i])));
    size_t index;
    json_array_foreach (old->answers[OLD_QUEUES], index, queue)
        report_queue(old, queue, report);
    report_plugins(old, report);
    check_address(old, URI_AMQP, report);
    if (old_count(moves, "streams"))
        check_address(old, URI_STREAM, report);
    if (is_this_cluster(old))
        add_once(json_object_get(report, "obstacles"), json_string("the address is this cluster's own"));
    return report;
}

/* ---- Checking and starting ---- */

static void close_old_broker(void *old)
{
    old_broker_close(old);
}

static void read_old_broker(struct api_call *call, api_handler *then)
{
    struct old_broker *old = api_attach(call, sizeof *old, close_old_broker);
    old_broker_open(old, call->view.mgmt->options.bridges, &call->in);
    if (!call->in.failed)
        old_broker_read(old, MIGRATION_CHECK_RESOURCES, &call->request);
    api_await(call, !call->in.failed, STATUS_OK, then);
}

static void reply_with_report(struct api_call *call)
{
    api_reply(call, STATUS_OK, make_report(call->state));
}

void api_check_migration(struct api_call *call)
{
    read_old_broker(call, reply_with_report);
}

static void reply_with_body(struct api_call *call)
{
    api_reply(call, STATUS_OK, json_incref(call->body));
}

/* A binding or a policy that is left out could lose messages later, so the operator must agree to that. */
static bool check_report(struct api_call *call, const json_t *report)
{
    const char *obstacle = json_string_value(json_array_get(json_object_get(report, "obstacles"), 0));
    const char *unsupported = json_string_value(json_array_get(json_object_get(report, "unsupported"), 0));
    if (obstacle)
        return error_set(&call->request.err, ERROR_INVALID, "%s", obstacle);
    return !unsupported || fields_boolean(&call->in, "skip_unsupported", false) ||
           error_set(&call->request.err, ERROR_INVALID, "without --skip-unsupported, this is in the way: %s",
                     unsupported);
}

static void start(struct api_call *call)
{
    json_t *report = make_report(call->state);
    bool started = check_report(call, report) && migration_start(call->state, &call->request);
    json_decref(call->body);
    call->body = report;
    api_await(call, started, STATUS_OK, reply_with_body);
}

void api_start_migration(struct api_call *call)
{
    read_old_broker(call, start);
}

/* ---- The rest ---- */

void api_finish_migration(struct api_call *call)
{
    api_await(call, migration_request_finish(call->broker, &call->request), STATUS_NO_CONTENT, NULL);
}

void api_cancel_migration(struct api_call *call)
{
    struct definition definition = migration_find(call->broker);
    if (definition.parameter)
        api_await(call, definition_remove(call->broker, definition, &call->request), STATUS_NO_CONTENT, NULL);
    else
        api_reply_not_found(call);
}

static void offer(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    workers_offer(scan, "migration");
}

static const struct row_source sources[] = {{offer, ONCE, PART_NONE}, {0}};

const struct collection migration_rows = {.sources = sources, .render = worker_render};
