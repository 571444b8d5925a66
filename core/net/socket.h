/* socket.h: a link on a stream socket. All sockets read into one buffer, so an idle one holds no memory for bytes. */
#pragma once

#include "core/net/link.h"
#include "core/net/reactor.h"
#include "core/tls/tls_context.h"

/* Takes over a connected, non-blocking descriptor. The caller sets the link's user before the turn ends. `tls` is NULL
 * for plain text. The user's own time limit for the first frame covers the TLS handshake. */
struct link *socket_open(struct reactor *reactor, int descriptor, const struct tls_context *tls);
/* Frees the sockets that are closed but still sending. */
void socket_abandon_all(struct reactor *reactor);
