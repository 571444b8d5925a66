#include "broker/broker.h"
#include "broker/ops/admin.h"
#include "core/base/file.h"
#include "core/base/logger.h"
#include "core/json/document.h"
#include "server/services/service.h"
#include "server/usage.h"

#include <openssl/sha.h>

bool server_import(struct server *server, const struct ring *paths, struct error *err)
{
    RING_EACH (path, paths, char *) {
        struct request request = {0};
        if (!mgmt_load_definitions(&server->mgmt, *path, &request))
            return error_set(err, request.err.code, "%s", request.err.text);
        logger_info("importing the definitions in %s", *path);
        if (!server_await(server, &request, err) || server->stopping)
            return server->stopping;
    }
    return true;
}

/* Appends a JSON string with the SHA-256 of all the files. */
static bool hash_files(const struct ring *paths, struct buffer *out, struct error *err)
{
    uint8_t digest[SHA256_DIGEST_LENGTH] = {0};
    bool ok = true;
    RING_EACH (path, paths, char *) {
        struct buffer text = {0};
        ok = ok && file_read(&text, *path, DOCUMENT_SIZE_MAX, err);
        buffer_add(&text, (struct bytes){digest, sizeof digest});
        SHA256(text.data, text.size, digest);
        buffer_free(&text);
    }
    buffer_add_u8(out, '"');
    for (size_t i = 0; i < sizeof digest; i++)
        buffer_format(out, "%02x", digest[i]);
    buffer_add_u8(out, '"');
    return ok;
}

static bool import_if_changed(struct server *server, const struct ring *paths, struct error *err)
{
    struct parameter_names names = {.name = PARAMETER_DEFINITIONS_HASH};
    const struct parameter *last = parameter_find(server->broker, names);
    struct buffer hash = {0};
    struct request request = {0};
    bool ok = hash_files(paths, &hash, err);
    if (ok && last && bytes_equal(last->value, buffer_bytes(&hash)))
        logger_info("the definitions have not changed since they were last imported");
    else if (ok)
        ok = server_import(server, paths, err) &&
             (server->stopping ||
              (admin_put_parameter(server->broker, names, buffer_bytes(&hash), BYTES(""), &request) &&
               server_await(server, &request, err)));
    buffer_free(&hash);
    return ok;
}

bool server_load_definitions(struct server *server, struct error *err)
{
    const struct config *config = server->config;
    if (!config->definitions)
        return true;
    /* Queues that are declared now would lack members on the nodes that are still to join. */
    if (nodes_count(server->broker) < broker_options(server->broker)->target_size) {
        logger_info("the definitions are left to the node with which the cluster reaches its target size");
        return true;
    }
    struct ring paths = RING_OF(char *);
    bool ok = file_list(&paths, config->definitions, ".json", err) &&
              (config->skips_unchanged_definitions ? import_if_changed : server_import)(server, &paths, err);
    file_list_free(&paths);
    return ok;
}

static bool prepare(struct server *server, struct error *err)
{
    const struct config *config = server->config;
    struct mgmt_options options = {
        .version = config->version,
        .data_directory = server->data_directory,
        .path_prefix = config->path_prefix ? config->path_prefix : "",
        .max_message_size = (uint64_t)config->max_message_size,
        .metrics_per_object = config->metrics_per_object,
        .metrics_name_objects_remotely = config->metrics_are_configured,
        .endpoints = &server->endpoints,
        .reactor = &server->reactor,
        .bridges = &server->bridges.bridges,
        .syncs = &server->disk.syncs,
        .count_descriptors = usage_descriptors,
        .join = cluster_link_join,
        .handle_forwarded = control_handle,
        .context = server,
        .web = config->web,
        .config_files = &config->files,
        .sign_on = &server->sign_on,
        .log_file = config->log.file,
        .plugins = &server->plugins,
        .cluster_tags = &config->cluster_tags,
        .node_tags = &config->node_tags,
    };
    mgmt_init(&server->mgmt, server->broker, &options);
    return true;
}

static void list_ports(struct server *server, struct ring *ports)
{
    const struct config *config = server->config;
    struct mgmt *mgmt = &server->mgmt;
    size_t limit = (size_t)config->max_body_size;
    const struct {
        enum plugin plugin;
        const struct web_config *web;
        struct port_kind kind;
    } kinds[] = {
        {PLUGIN_MANAGEMENT, &config->api, {"HTTP", "http", NULL, mgmt, .handle = mgmt_handle_api, limit}},
        {PLUGIN_MANAGEMENT,
         &config->api,
         {"HTTPS", "https", &server->tls[TLS_FOR_API], mgmt, .handle = mgmt_handle_api, limit}},
        {PLUGIN_PROMETHEUS,
         &config->metrics,
         {"metrics", "http/prometheus", NULL, mgmt, .handle = mgmt_handle_metrics}},
        {PLUGIN_PROMETHEUS,
         &config->metrics,
         {"metrics TLS", "https/prometheus", &server->tls[TLS_FOR_METRICS], mgmt, .handle = mgmt_handle_metrics}},
    };
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        struct listeners listeners = config_web_listeners(kinds[i].web, kinds[i].kind.tls != NULL);
        if (server_runs_plugin(server, kinds[i].plugin))
            ports_want(ports, &listeners, kinds[i].kind);
    }
}

static void close_service(struct server *server)
{
    mgmt_close(&server->mgmt);
}

const struct service mgmt_service = {prepare, list_ports, .close = close_service};
