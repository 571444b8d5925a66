#include "mgmt/document.h"
#include "net/control_socket.h"
#include "server/service.h"
#include "server/usage.h"

static bool prepare(struct server *server, struct error *err)
{
    const struct config *config = server->config;
    struct mgmt_options options = {
        .version = config->version,
        .data_directory = server->data_directory,
        .path_prefix = config->path_prefix ? config->path_prefix : "",
        .max_message_size = (uint64_t)config->max_message_size,
        .endpoints = &server->endpoints,
        .reactor = &server->reactor,
        .syncs = &server->disk.syncs,
        .count_descriptors = usage_descriptors,
    };
    mgmt_init(&server->mgmt, server->broker, &options);
    (void)err;
    return true;
}

static bool open_ports(struct server *server, struct error *err)
{
    const struct config *config = server->config;
    struct mgmt *mgmt = &server->mgmt;
    int control = control_socket_listen(server->data_directory);
    if (control < 0)
        return error_set(err, REPLY_INTERNAL_ERROR, "cannot listen on %s/" CONTROL_SOCKET_NAME ": %s",
                         server->data_directory, strerror(-control));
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
    };
    for (size_t i = 0; i < LENGTH(ports); i++)
        if (!ports_open(server, &ports[i].listeners, ports[i].kind, err))
            return false;
    return true;
}

static void remove_socket(struct server *server)
{
    control_socket_remove(server->data_directory);
}

const struct service mgmt_service = {.prepare = prepare, .open = open_ports, .close = remove_socket};
