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

/* `port` holds what is configured, or zero, and gets what to advertise. */
static bool open_kind(struct server *server, const struct listeners *wanted, struct port_kind kind, uint16_t *port,
                      struct error *err)
{
    size_t first = server->endpoints.count;
    if (!ports_open(server, wanted, kind, err))
        return false;
    if (*port == 0 && wanted->count > 0)
        *port = address_port(&RING_AT(&server->endpoints, const struct endpoint, first).address);
    return true;
}

static bool open_ports(struct server *server, struct error *err)
{
    const struct stream_config *config = &server->config->stream;
    char machine[HOST_NAME_MAX + 1] = "localhost";
    gethostname(machine, HOST_NAME_MAX);
    const char *host = config->host ? config->host : machine;
    /* The machine's name need not lead to the one address that a default listener may have. */
    struct address first = address_of(&config->tcp_listeners.addresses[0]);
    struct address_text first_host = address_host(&first);
    bool advertises_address = !config->host && config->has_default_listeners && !address_is_any(&first);
    struct stream_endpoint plain = {bytes_of(advertises_address ? first_host.text : host), (uint16_t)config->port};
    struct stream_endpoint secure = {bytes_of(config->tls_host ? config->tls_host : host), (uint16_t)config->tls_port};
    struct port_kind plain_kind = {"stream", "stream", NULL, accept_link, .context = &server->streams};
    struct port_kind secure_kind = {"stream TLS", "stream/ssl", &server->tls[TLS_FOR_CLIENTS], accept_link,
                                    .context = &server->streams};
    if (!open_kind(server, &config->tcp_listeners, plain_kind, &plain.port, err) ||
        !open_kind(server, &config->tls_listeners, secure_kind, &secure.port, err))
        return false;
    /* Once this node says that it is up, the others must be able to send clients to it. */
    struct request known = {0};
    nodes_advertise(server->broker, plain, secure);
    topology_catch_up(broker_topology(server->broker), &known);
    return server_await(server, &known, err);
}

static struct connection_set *connections(struct server *server)
{
    return &server->streams.set;
}

const struct service stream_service = {prepare, open_ports, connections, NULL};
