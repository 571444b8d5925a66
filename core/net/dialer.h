/* dialer.h: makes connections to "host:port", where the host is a name or an address, without blocking. It tries a
 * name's addresses in turn, from a random one on, since the first that accepts may be the wrong one.
 * Ownership: `tls` is borrowed.
 * Threading: loop thread only. */
#pragma once

#include "core/net/link.h"
#include "core/net/reactor.h"
#include "core/tls/tls_context.h"

struct dialer;

struct dialer_callbacks {
    /* May be NULL. It may reorder the addresses. Returns false to end the attempt without trying any. */
    bool (*resolved)(void *context, void *attempt, struct address *addresses, size_t count);
    /* `link` is NULL if no connection was made in time. `refused` then tells that every address refused it. */
    void (*dialed)(void *context, void *attempt, struct link *link, bool refused);
    void *context;
    unsigned connect_time; /* Seconds for each address. Zero for one. */
};

struct dialer *dialer_open(struct reactor *reactor, const struct tls_context *tls, struct dialer_callbacks callbacks);
/* The attempts that are under way end without a call. Accepts NULL. */
void dialer_close(struct dialer *dialer);
/* The callbacks get `attempt` back, and do not run inside this call. */
void dialer_dial(struct dialer *dialer, const char *address, void *attempt);
