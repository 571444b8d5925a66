/* The listening sockets of all services, and their certificates. */
#include "core/base/logger.h"
#include "server/config/config_value.h"
#include "server/services/service.h"

#include <unistd.h>

void ports_want(struct ring *ports, const struct listeners *listeners, struct port_kind kind)
{
    for (size_t i = 0; i < listeners->count; i++)
        RING_PUSH(ports, struct port) = (struct port){kind, .address = listeners->addresses[i]};
}

static struct ring list_wanted(struct server *server)
{
    struct ring wanted = RING_OF(struct port);
    for (const struct service *const *service = services; *service; service++)
        if (!server->listeners_suspended || !(*service)->connections)
            (*service)->list_ports(server, &wanted);
    return wanted;
}

static bool open_port(struct server *server, struct port *port, struct error *err)
{
    const struct port_kind *kind = &port->kind;
    int descriptor = listener_bind(address_of(&port->address), err);
    if (descriptor < 0)
        return false;
    port->bound = address_of_local(descriptor);
    if (kind->accept)
        port->links =
            listener_open(&server->reactor, descriptor,
                          (struct listener_options){kind->tls, kind->socket->proxy_protocol, kind->socket->options},
                          kind->accept, kind->context);
    else
        port->http = http_open(&server->reactor, descriptor,
                               (struct http_options){kind->tls, kind->body_limit, kind->handle, kind->context});
    logger_info("started %s listener on %s", kind->label, address_format(&port->bound).text);
    return true;
}

static bool is_open(const struct port *port)
{
    return port->links || port->http;
}

/* Moves the port into `wanted` if it is listed there, and otherwise closes it. */
static void keep_or_close(struct port *port, struct ring *wanted)
{
    RING_EACH (same, wanted, struct port) {
        if (!is_open(same) && strcmp(same->kind.label, port->kind.label) == 0 &&
            memcmp(&same->address, &port->address, sizeof port->address) == 0) {
            *same = *port;
            return;
        }
    }
    if (port->links)
        listener_close(port->links);
    if (port->http)
        http_close(port->http);
}

static void replace_ports(struct server *server, struct ring wanted)
{
    RING_EACH (port, &server->ports, struct port)
        keep_or_close(port, &wanted);
    ring_free(&server->ports);
    ring_free(&server->endpoints);
    server->ports = wanted;
}

bool ports_update(struct server *server, struct error *err)
{
    replace_ports(server, list_wanted(server));
    if (server->cluster_link.listener)
        RING_PUSH(&server->endpoints, struct endpoint) =
            (struct endpoint){"clustering", server->cluster_link.bound, NULL};
    bool ok = true;
    RING_EACH (port, &server->ports, struct port) {
        ok = ok && (is_open(port) || open_port(server, port, err));
        if (is_open(port))
            RING_PUSH(&server->endpoints, struct endpoint) =
                (struct endpoint){port->kind.protocol, port->bound, port->kind.tls};
    }
    for (const struct service *const *service = services; *service; service++)
        if ((*service)->ports_changed && !server->listeners_suspended)
            (*service)->ports_changed(server);
    return ok;
}

static bool overlap(const struct port *a, const struct port *b)
{
    struct address first = address_of(&a->address), second = address_of(&b->address);
    return address_port(&first) && address_port(&first) == address_port(&second) &&
           (config_host_covers(&a->address, &b->address) || config_host_covers(&b->address, &a->address));
}

static bool check_port(const struct ring *ports, size_t index, struct error *err)
{
    const struct port *port = ring_at(ports, index);
    struct address address = address_of(&port->address);
    for (size_t i = 0; i < index; i++)
        if (overlap(port, ring_at(ports, i)))
            return error_set(err, ERROR_SYNTAX, "the %s and %s listeners both use %s",
                             RING_AT(ports, struct port, i).kind.label, port->kind.label,
                             address_format(&address).text);
    struct sockaddr_storage any_port = port->address;
    config_set_port(&any_port, 0);
    int descriptor = listener_bind(address_of(&any_port), err);
    if (descriptor >= 0)
        close(descriptor);
    return descriptor >= 0;
}

bool ports_check(struct server *server, struct error *err)
{
    const struct cluster_config *cluster = &server->config->cluster;
    struct ring wanted = list_wanted(server);
    if (cluster_link_has_secret(cluster))
        RING_PUSH(&wanted, struct port) =
            (struct port){.kind.label = "cluster", .address = cluster->listen.addresses[cluster->listen.count - 1]};
    bool ok = true;
    for (size_t i = 0; ok && i < wanted.count; i++)
        ok = check_port(&wanted, i, err);
    ring_free(&wanted);
    return ok;
}

const struct port *ports_find(const struct server *server, const char *protocol)
{
    RING_EACH (port, &server->ports, const struct port)
        if (is_open(port) && strcmp(port->kind.protocol, protocol) == 0)
            return port;
    return NULL;
}

void ports_close(struct server *server)
{
    replace_ports(server, RING_OF(struct port));
}

/* ---- TLS ---- */

static bool open_context(struct server *server, enum tls_use use, const struct tls_config *config, const char *prefix,
                         struct error *err)
{
    server->tls_options[use] = (struct tls_options){
        .key_prefix = prefix,
        .certificate_file = config->certfile,
        .key_file = config->keyfile,
        .authority_file = config->cacertfile,
        .password = config->password,
        .ciphers = config->ciphers,
        .versions = (unsigned)config->versions,
        .depth = (int)config->depth,
        .verify_peer = config->verify_peer,
        .require_certificate = config->fail_if_no_peer_cert,
        .honor_cipher_order = config->honor_cipher_order,
        .revocation = (enum revocation_check)config->crl_check,
        .crl_directories = &config->crl_directories,
    };
    return tls_context_open(&server->tls[use], &server->tls_options[use], err);
}

bool ports_open_tls(struct server *server, struct error *err)
{
    const struct config *config = server->config;
    for (enum web_protocol protocol = 0; protocol < WEB_PROTOCOL_COUNT; protocol++) {
        static const char *const prefixes[] = {"web_mqtt.ssl", "web_stomp.ssl", "web_amqp.ssl"};
        const struct web_config *web = &config->websockets[protocol].web;
        if (web->tls_port >= 0 &&
            !open_context(server, (enum tls_use)(TLS_FOR_WEBSOCKETS + protocol), &web->tls, prefixes[protocol], err))
            return false;
    }
    size_t client_port_count = config->tls_listeners.count + config->stream.tls_listeners.count +
                               config->mqtt.tls_listeners.count + config->stomp.tls_listeners.count;
    return (client_port_count == 0 || open_context(server, TLS_FOR_CLIENTS, &config->tls, "ssl_options", err)) &&
           (config->api.tls_port < 0 || open_context(server, TLS_FOR_API, &config->api.tls, "management.ssl", err)) &&
           (config->metrics.tls_port < 0 ||
            open_context(server, TLS_FOR_METRICS, &config->metrics.tls, "prometheus.ssl", err));
}

void ports_reload_tls(struct server *server)
{
    bool any = false, all = true;
    for (struct tls_context *context = server->tls; context < server->tls + TLS_USE_COUNT; context++) {
        struct error err;
        any = any || context->current;
        if (context->current && !tls_context_reload(context, &err)) {
            logger_error("the old TLS certificates stay in use: %s", err.text);
            all = false;
        }
    }
    if (all)
        logger_info(any ? "reloaded the TLS certificates" : "SIGHUP: there are no TLS certificates to reload");
}

void ports_close_tls(struct server *server)
{
    for (size_t i = 0; i < TLS_USE_COUNT; i++)
        tls_context_close(&server->tls[i]);
}
