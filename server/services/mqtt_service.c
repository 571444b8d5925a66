#include "server/services/service.h"

static void accept_link(void *mqtt, struct link *link)
{
    mqtt_server_accept(mqtt, link);
}

static bool prepare(struct server *server, struct error *err)
{
    const struct mqtt_config *config = &server->config->mqtt;
    struct mqtt_options options = {
        .login = server_login_options(server->config),
        .vhost = config->vhost,
        .exchange = config->exchange,
        .allows_anonymous = config->allows_anonymous,
        .logs_in_by_certificate = config->logs_in_by_certificate,
        .disconnects_unauthorized = config->disconnects_unauthorized,
        .is_sparkplug = config->is_sparkplug,
        .has_certificate_id = config->id_from >= 0,
        .id_field = {(enum certificate_part)MAX(config->id_from, 0), (enum alternative_type)config->id_san_type,
                     (size_t)config->id_san_index},
        .queue_type = (enum session_queue_type)config->queue_type,
        .expiry_max = (uint32_t)MIN(config->expiry_max, UINT32_MAX),
        .connect_size_max = (uint32_t)config->connect_size_max,
        .packet_size_max = (uint32_t)config->packet_size_max,
        .prefetch = (uint16_t)config->prefetch,
        .alias_max = (uint16_t)config->alias_max,
        .max_message_size = (uint64_t)server->config->max_message_size,
        .consumer_timeout = (uint64_t)server->config->consumer_timeout,
    };
    options.login.timeout = (uint64_t)config->login_timeout;
    mqtt_server_init(&server->mqtt, server->broker, &options);
    websocket_service_open(server, WEB_MQTT, accept_link, &server->mqtt);
    return true;
}

static void list_ports(struct server *server, struct ring *ports)
{
    const struct mqtt_config *config = &server->config->mqtt;
    websocket_service_list_ports(server, WEB_MQTT, ports);
    if (!server_runs_plugin(server, PLUGIN_MQTT))
        return;
    ports_want(ports, &config->tcp_listeners,
               (struct port_kind){"MQTT", "mqtt", NULL, &server->mqtt, accept_link, .socket = &config->socket});
    ports_want(ports, &config->tls_listeners,
               (struct port_kind){"MQTT TLS", "mqtt/ssl", &server->tls[TLS_FOR_CLIENTS], &server->mqtt, accept_link,
                                  .socket = &config->socket});
}

static struct connection_set *connections(struct server *server)
{
    return &server->mqtt.set;
}

static void close_service(struct server *server)
{
    websocket_server_close(&server->websockets[WEB_MQTT]);
    mqtt_server_close(&server->mqtt);
}

const struct service mqtt_service = {prepare, list_ports, NULL, connections, close_service};
