/* transport.h: a buffered connection over TCP or TLS, for one thread. It reads while it writes, so a broker that
 * waits for its own output to drain cannot deadlock it. */
#pragma once

#include <openssl/ssl.h>

#include "base/buffer.h"
#include "options.h"

struct transport {
    int socket;
    SSL *tls;
    struct buffer in, out; /* The owner takes from the first and adds to the second. */
    size_t sent;           /* Of `out`. */
};

/* Needs transport_close() even if it fails. */
bool transport_open(struct transport *transport, const struct options *options, struct error *err);
/* Writes and reads once. If neither gets anywhere, waits up to `wait_ns` and tries again. */
bool transport_exchange(struct transport *transport, uint64_t wait_ns, struct error *err);
void transport_close(struct transport *transport);
