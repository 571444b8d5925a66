/* The listening sockets of all services, and their certificates. */
#include "core/base/logger.h"
#include "server/services/service.h"

void ports_add(struct server *server, int descriptor, struct port_kind kind)
{
    struct port port = {0};
    if (kind.accept)
        port.links = listener_open(&server->reactor, descriptor, kind.tls, kind.accept, kind.context);
    else
        port.http = http_open(&server->reactor, descriptor,
                              (struct http_options){kind.tls, kind.body_limit, kind.handle, kind.context});
    RING_PUSH(&server->ports, struct port) = port;
}

bool ports_open(struct server *server, const struct listeners *wanted, struct port_kind kind, struct error *err)
{
    for (size_t i = 0; i < wanted->count; i++) {
        int descriptor = listener_bind(address_of(&wanted->addresses[i]), err);
        if (descriptor < 0)
            return false;
        struct address address = address_of_local(descriptor);
        ports_add(server, descriptor, kind);
        RING_PUSH(&server->endpoints, struct endpoint) =
            (struct endpoint){kind.label, kind.protocol, address, kind.tls};
    }
    return true;
}

void ports_announce(const struct server *server)
{
    RING_EACH (endpoint, &server->endpoints, const struct endpoint)
        logger_info("started %s listener on %s", endpoint->label, address_format(&endpoint->address).text);
}

void ports_close(struct server *server)
{
    for (struct port *port; (port = ring_first(&server->ports)); ring_pop(&server->ports)) {
        if (port->links)
            listener_close(port->links);
        else
            http_close(port->http);
    }
    ring_free(&server->ports);
    ring_free(&server->endpoints);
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
    };
    return tls_context_open(&server->tls[use], &server->tls_options[use], err);
}

bool ports_open_tls(struct server *server, struct error *err)
{
    const struct config *config = server->config;
    return (config->tls_listeners.count + config->stream.tls_listeners.count == 0 ||
            open_context(server, TLS_FOR_CLIENTS, &config->tls, "ssl_options", err)) &&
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
