#include <unistd.h>

#include "server/services/service.h"

static void accept_link(void *stomp, struct link *link)
{
    stomp_server_accept(stomp, link);
}

static bool prepare(struct server *server, struct error *err)
{
    const struct stomp_config *config = &server->config->stomp;
    struct stomp_options options = {
        .login = server_login_options(server->config),
        .vhost = config->vhost,
        .topic_exchange = config->topic_exchange,
        .logs_in_by_certificate = config->logs_in_by_certificate,
        .uses_http_login = config->uses_http_login,
        .connects_implicitly = config->connects_implicitly,
        .hides_server = config->hides_server,
        .requeues_nacks = config->requeues_nacks,
        .frame_size_max = (uint32_t)config->frame_size_max,
        .max_message_size = (uint64_t)server->config->max_message_size,
        .consumer_timeout = (uint64_t)server->config->consumer_timeout,
    };
    gethostname(options.host_name, sizeof options.host_name - 1);
    options.login.timeout = (uint64_t)config->login_timeout;
    if (config->user) {
        options.login.anonymous_user = config->user;
        options.login.anonymous_password = config->password;
    }
    stomp_server_init(&server->stomp, server->broker, &options);
    websocket_service_open(server, WEB_STOMP, accept_link, &server->stomp);
    return true;
}

static void list_ports(struct server *server, struct ring *ports)
{
    const struct stomp_config *config = &server->config->stomp;
    websocket_service_list_ports(server, WEB_STOMP, ports);
    if (!server_runs_plugin(server, PLUGIN_STOMP))
        return;
    ports_want(ports, &config->tcp_listeners,
               (struct port_kind){"STOMP", "stomp", NULL, &server->stomp, accept_link, .socket = &config->socket});
    ports_want(ports, &config->tls_listeners,
               (struct port_kind){"STOMP TLS", "stomp/ssl", &server->tls[TLS_FOR_CLIENTS], &server->stomp, accept_link,
                                  .socket = &config->socket});
}

static struct connection_set *connections(struct server *server)
{
    return &server->stomp.set;
}

static void close_service(struct server *server)
{
    websocket_server_close(&server->websockets[WEB_STOMP]);
    stomp_server_close(&server->stomp);
}

const struct service stomp_service = {prepare, list_ports, NULL, connections, close_service};
