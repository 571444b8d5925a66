/* The WebSocket ports of the protocols that have them. Each is part of its protocol's service. */
#include "server/services/service.h"

static const struct websocket_kind {
    enum plugin plugin;
    const char *subprotocols;
    const char *labels[2], *protocols[2]; /* Without TLS, and with it. */
} kinds[WEB_PROTOCOL_COUNT] = {
    [WEB_MQTT] = {PLUGIN_WEB_MQTT, "mqtt mqttv3.1", {"Web MQTT", "Web MQTT TLS"}, {"http/web-mqtt", "https/web-mqtt"}},
    [WEB_STOMP] = {PLUGIN_WEB_STOMP,
                   "v12.stomp v11.stomp v10.stomp",
                   {"Web STOMP", "Web STOMP TLS"},
                   {"http/web-stomp", "https/web-stomp"}},
    [WEB_AMQP] = {PLUGIN_WEB_AMQP, "amqp", {"Web AMQP", "Web AMQP TLS"}, {"http/web-amqp", "https/web-amqp"}},
};

void websocket_service_open(struct server *server, enum web_protocol protocol, listener_callback *accept, void *context)
{
    const struct websocket_config *config = &server->config->websockets[protocol];
    server->websockets[protocol] = (struct websocket_server){
        .loop = &server->reactor.loop,
        .options = {.path = config->path,
                    .subprotocols = kinds[protocol].subprotocols,
                    .requires_subprotocol = protocol != WEB_STOMP,
                    .takes_text = protocol == WEB_STOMP,
                    .sends_text = config->sends_text,
                    .origins = &config->origins,
                    .timeout = (uint64_t)server->config->handshake_timeout},
        .accept = accept,
        .context = context,
    };
    websocket_server_init(&server->websockets[protocol]);
}

static void accept_link(void *websockets, struct link *link)
{
    websocket_server_accept(websockets, link);
}

void websocket_service_list_ports(struct server *server, enum web_protocol protocol, struct ring *ports)
{
    const struct websocket_config *config = &server->config->websockets[protocol];
    for (int is_tls = 0; is_tls <= 1 && server_runs_plugin(server, kinds[protocol].plugin); is_tls++) {
        struct listeners listeners = config_web_listeners(&config->web, is_tls);
        ports_want(ports, &listeners,
                   (struct port_kind){kinds[protocol].labels[is_tls], kinds[protocol].protocols[is_tls],
                                      is_tls ? &server->tls[TLS_FOR_WEBSOCKETS + protocol] : NULL,
                                      &server->websockets[protocol], accept_link, .socket = &config->socket});
    }
}
