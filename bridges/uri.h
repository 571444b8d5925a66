/* uri.h: the address of a broker, with its login and RabbitMQ's options. An AMQP URI without a host means this broker.
 * Ownership: a URI owns its strings, which are decoded and end with a NUL. Failure: no error quotes the URI. */
#pragma once

#include "core/json/fields.h"
#include "core/tls/tls_context.h"

enum uri_protocol { URI_AMQP, URI_STREAM, URI_HTTP };

struct uri {
    enum uri_protocol protocol;
    bool is_tls;
    struct bytes user, password; /* With NULL data if it has none. */
    struct bytes host;           /* Without brackets. */
    uint16_t port;
    struct bytes vhost; /* For HTTP, the path without its first slash. */
    struct bytes shown; /* The text without its login and its options, for logs and status. */

    uint32_t heartbeat, frame_max;
    uint64_t connection_timeout; /* Milliseconds. */
    bool logs_in_by_certificate;
    struct tls_options tls;
    const char *server_name; /* The name that the peer's certificate must have, if that is not the host. */
};

/* The URI must be freed after a failure too. */
bool uri_parse(struct uri *uri, struct bytes text, struct error *err);
void uri_free(struct uri *uri);

/* Reads one URI or a list of them into a ring of struct uri. */
void uris_read(struct fields *in, const char *key, enum uri_protocol protocol, struct ring *uris);
/* Adds the AMQP URI of a vhost of this broker. */
void uris_add_local(struct ring *uris, struct bytes vhost);
void uris_free(struct ring *uris);

static inline bool uri_is_local(const struct uri *uri)
{
    return uri->host.size == 0;
}
