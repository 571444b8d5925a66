#include <unistd.h>

#include "broker/topology/proposals.h"
#include "server/services/service.h"

static bool prepare(struct server *server, struct error *err)
{
    const struct config *config = server->config;
    struct stream_server_options options = {
        .login = server_login_options(config),
        .frame_max = (uint32_t)config->stream.frame_max,
        .heartbeat = (uint32_t)config->stream.heartbeat,
        .max_message_size = (uint64_t)config->max_message_size,
    };
    stream_server_init(&server->streams, server->broker, &options);
    return true;
}

static void accept_link(void *streams, struct link *link)
{
    stream_server_accept(streams, link);
}

static void list_ports(struct server *server, struct ring *ports)
{
    const struct stream_config *config = &server->config->stream;
    if (!server_runs_plugin(server, PLUGIN_STREAM))
        return;
    ports_want(ports, &config->tcp_listeners,
               (struct port_kind){"stream", "stream", NULL, &server->streams, accept_link, .socket = &config->socket});
    ports_want(ports, &config->tls_listeners,
               (struct port_kind){"stream TLS", "stream/ssl", &server->tls[TLS_FOR_CLIENTS], &server->streams,
                                  accept_link, .socket = &config->socket});
}

static uint16_t advertised_port(const struct server *server, int64_t configured, const char *protocol)
{
    const struct port *port = ports_find(server, protocol);
    return configured || !port ? (uint16_t)configured : address_port(&port->bound);
}

static void advertise(struct server *server)
{
    const struct stream_config *config = &server->config->stream;
    char machine[HOST_NAME_MAX + 1] = "localhost";
    gethostname(machine, HOST_NAME_MAX);
    const char *host = config->host ? config->host : machine;
    /* The machine's name need not lead to the one address that a default listener may have. */
    struct address first = address_of(&config->tcp_listeners.addresses[0]);
    struct address_text first_host = address_host(&first);
    bool advertises_address = !config->host && config->has_default_listeners && !address_is_any(&first);
    struct stream_endpoint plain = {bytes_of(advertises_address ? first_host.text : host),
                                    advertised_port(server, config->port, "stream")};
    struct stream_endpoint secure = {bytes_of(config->tls_host ? config->tls_host : host),
                                     advertised_port(server, config->tls_port, "stream/ssl")};
    nodes_advertise(server->broker, plain, secure);
}

static struct connection_set *connections(struct server *server)
{
    return &server->streams.set;
}

const struct service stream_service = {prepare, list_ports, advertise, connections, NULL};
