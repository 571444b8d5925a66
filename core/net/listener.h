/* listener.h: accepts connections, while there are descriptors to spare for the store's files. */
#pragma once

#include "core/net/link.h"
#include "core/net/reactor.h"
#include "core/net/tls_context.h"

enum { ACCEPTS_PER_TURN = 64 }; /* The limit applies to each port. */

struct listener;

typedef void listener_callback(void *context, struct link *link);

/* Returns a listening descriptor, or a negative number with `err` filled. The IPv6 any-address takes IPv4 too, and IPv4
 * alone on a machine without IPv6. */
int listener_bind(struct address address, struct error *err);
/* How many connections the process may have, of all kinds. */
size_t listener_socket_limit(void);

/* Takes over the descriptor. `tls` is borrowed; NULL for plain text. */
struct listener *listener_open(struct reactor *reactor, int descriptor, const struct tls_context *tls,
                               listener_callback *accepted, void *context);
void listener_close(struct listener *listener);
