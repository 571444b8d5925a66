/* dialer.h: makes connections to "host:port", where the host is a name or an address, without blocking.
 * Ownership: `tls` is borrowed. Threading: loop thread only. */
#pragma once

#include "net/link.h"
#include "net/reactor.h"
#include "net/tls_context.h"

struct dialer;

/* `link` is NULL if no connection was made in time. */
typedef void dialer_callback(void *context, void *attempt, struct link *link);

struct dialer *dialer_open(struct reactor *reactor, const struct tls_context *tls, dialer_callback *dialed,
                           void *context);
/* The attempts that are under way end without a call. Takes NULL too. */
void dialer_close(struct dialer *dialer);
/* The callback gets `attempt` back, and does not run inside this call. */
void dialer_dial(struct dialer *dialer, const char *address, void *attempt);
