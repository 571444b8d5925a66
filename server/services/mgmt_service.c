#include "core/base/file.h"
#include "core/base/logger.h"
#include "core/net/control_socket.h"
#include "mgmt/http/document.h"
#include "server/services/service.h"
#include "server/usage.h"

static bool load_definitions(struct server *server, const char *path, struct error *err)
{
    struct request request = {0};
    if (!mgmt_load_definitions(&server->mgmt, path, &request)) {
        *err = request.err;
        return false;
    }
    logger_info("importing the definitions in %s", path);
    return server_await(server, &request, err);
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
        .syncs = &server->disk.syncs,
        .count_descriptors = usage_descriptors,
        .join = cluster_link_join,
        .join_context = server,
    };
    mgmt_init(&server->mgmt, server->broker, &options);
    struct ring paths = RING_OF(char *);
    bool ok = !config->definitions || file_list(&paths, config->definitions, ".json", err);
    for (size_t i = 0; ok && i < paths.count && !server->stopping; i++)
        ok = load_definitions(server, RING_AT(&paths, char *, i), err);
    file_list_free(&paths);
    return ok;
}

static bool open_ports(struct server *server, struct error *err)
{
    const struct config *config = server->config;
    struct mgmt *mgmt = &server->mgmt;
    int control = control_socket_listen(server->data_directory);
    if (control < 0)
        return error_set(err, ERROR_INTERNAL, "cannot listen on %s/" CONTROL_SOCKET_NAME ": %s", server->data_directory,
                         strerror(-control));
    ports_add(server, control,
              (struct port_kind){.handle = mgmt_handle_operator, .body_limit = DOCUMENT_SIZE_MAX, .context = mgmt});
    size_t limit = (size_t)config->max_body_size;
    const struct {
        struct listeners listeners;
        struct port_kind kind;
    } ports[] = {
        {config_web_listeners(&config->api, false), {"HTTP", "http", NULL, NULL, mgmt_handle_api, limit, mgmt}},
        {config_web_listeners(&config->api, true),
         {"HTTPS", "https", &server->tls[TLS_FOR_API], NULL, mgmt_handle_api, limit, mgmt}},
        {config_web_listeners(&config->metrics, false),
         {"metrics", "http/prometheus", NULL, NULL, mgmt_handle_metrics, 0, mgmt}},
        {config_web_listeners(&config->metrics, true),
         {"metrics TLS", "https/prometheus", &server->tls[TLS_FOR_METRICS], NULL, mgmt_handle_metrics, 0, mgmt}},
    };
    for (size_t i = 0; i < LENGTH(ports); i++)
        if (!ports_open(server, &ports[i].listeners, ports[i].kind, err))
            return false;
    return true;
}

static void close_service(struct server *server)
{
    mgmt_close(&server->mgmt);
    control_socket_remove(server->data_directory);
}

const struct service mgmt_service = {.prepare = prepare, .open = open_ports, .close = close_service};
