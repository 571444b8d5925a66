#include "server/services/service.h"

struct login_options server_login_options(const struct config *config)
{
    return (struct login_options){
        .product = config->product,
        .version = config->version,
        .timeout = (uint64_t)config->handshake_timeout,
        .mechanisms = (unsigned)config->mechanisms,
        .name_field = {(enum certificate_part)config->login_from, (enum alternative_type)config->login_san_type,
                       (size_t)config->login_san_index},
        .anonymous_user = strcmp(config->anonymous_user, "none") == 0 ? NULL : config->anonymous_user,
        .anonymous_password = config->anonymous_password,
    };
}

static void accept_amqp10(void *amqp10, struct link *link)
{
    amqp10_accept(amqp10, link);
}

static bool prepare(struct server *server, struct error *err)
{
    const struct config *config = server->config;
    struct amqp_options options = {
        .login = server_login_options(config),
        .frame_max = (uint32_t)config->frame_max,
        .channel_max = (uint16_t)config->channel_max,
        .heartbeat = (uint16_t)config->heartbeat,
        .max_message_size = (uint64_t)config->max_message_size,
        .consumer_timeout = (uint64_t)config->consumer_timeout,
        .accept_amqp10 = accept_amqp10,
        .amqp10 = &server->amqp10,
    };
    server->amqp10 = (struct amqp10_server){
        .set = &server->amqp.set,
        .default_vhost = config->default_vhost,
        .frame_max = options.frame_max,
        .idle_timeout = options.heartbeat,
        .session_max = (uint32_t)config->session_max,
        .link_max = (uint32_t)config->link_max,
        .permits_address_v1 = config->permits_address_v1,
    };
    amqp_server_init(&server->amqp, server->broker, &options);
    websocket_service_open(server, WEB_AMQP, accept_amqp10, &server->amqp10);
    return true;
}

static void accept_link(void *amqp, struct link *link)
{
    amqp_server_accept(amqp, link);
}

static void list_ports(struct server *server, struct ring *ports)
{
    const struct config *config = server->config;
    websocket_service_list_ports(server, WEB_AMQP, ports);
    if (server->withholds_amqp)
        return;
    ports_want(ports, &config->tls_listeners,
               (struct port_kind){"TLS (SSL)", "amqp/ssl", &server->tls[TLS_FOR_CLIENTS], &server->amqp, accept_link,
                                  .socket = &config->socket});
    ports_want(ports, &config->tcp_listeners,
               (struct port_kind){"TCP", "amqp", NULL, &server->amqp, accept_link, .socket = &config->socket});
}

static struct connection_set *connections(struct server *server)
{
    return &server->amqp.set;
}

static void close_service(struct server *server)
{
    websocket_server_close(&server->websockets[WEB_AMQP]);
}

const struct service amqp_service = {prepare, list_ports, NULL, connections, close_service};
