/* listener.h: accepts connections, while there are descriptors to spare for the store's files. */
#pragma once

#include "base/error.h"
#include "net/link.h"
#include "net/reactor.h"
#include "net/tls_context.h"

struct listener;

typedef void listener_callback(void *context, struct link *link);

/* The IPv6 any-address takes IPv4 too, and IPv4 alone on a machine without IPv6. Returns NULL and fills `err` on
 * failure. `tls` is borrowed; NULL for plain text. */
struct listener *listener_open(struct reactor *reactor, struct address address, const struct tls_context *tls,
                               listener_callback *accepted, void *context, struct error *err);
void listener_close(struct listener *listener);
/* With the port that was chosen, if zero was asked for. */
struct address listener_address(const struct listener *listener);
