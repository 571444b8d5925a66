/* listener.h: accepts connections, while there are descriptors to spare for the store's files. */
#pragma once

#include "core/net/link.h"
#include "core/net/reactor.h"
#include "core/tls/tls_context.h"

enum { ACCEPTS_PER_TURN = 64 }; /* The limit applies to each port. */

struct listener;

enum proxy_protocol { PROXY_PROTOCOL_OFF, PROXY_PROTOCOL_OPTIONAL, PROXY_PROTOCOL_REQUIRED };

/* Zeros leave the system's defaults. */
struct socket_options {
    int64_t backlog, send_buffer, receive_buffer, type_of_service, priority;
    int64_t send_timeout; /* Milliseconds for which sent data may stay unacknowledged. */
    bool delays, keeps_alive, avoids_routing, resets_on_close;
};

struct listener_options {
    const struct tls_context *tls; /* Borrowed; NULL for plain text. */
    enum proxy_protocol proxy_protocol;
    struct socket_options socket;
};

typedef void listener_callback(void *context, struct link *link);

/* Returns a listening descriptor, or a negative number with `err` filled. The IPv6 any-address takes IPv4 too, and IPv4
 * alone on a machine without IPv6. */
int listener_bind(struct address address, struct error *err);
/* How many connections the process may have, of all kinds. */
size_t listener_socket_limit(void);

/* Takes over the descriptor. */
struct listener *listener_open(struct reactor *reactor, int descriptor, struct listener_options options,
                               listener_callback *accepted, void *context);
void listener_close(struct listener *listener);
