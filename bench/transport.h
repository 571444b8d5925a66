/* transport.h: a buffered connection over TCP or TLS, for one thread. It reads while it writes, so a broker that
 * waits for its own output to drain cannot deadlock it. */
#pragma once

#include <openssl/ssl.h>

#include "core/base/buffer.h"
#include "target.h"

struct transport {
    int socket;
    SSL *tls;
    struct buffer in, out; /* The owner adds to `out`, and to `taken` what it has used of `in`. */
    size_t taken, sent;
};

/* Needs transport_close() even if it fails. */
bool transport_open(struct transport *transport, const struct target *target, const char *ca_file, struct error *err);
/* Drops what was taken, then writes and reads once. If neither gets anywhere, waits up to `wait_ns` and tries again. */
bool transport_exchange(struct transport *transport, uint64_t wait_ns, struct error *err);
void transport_close(struct transport *transport);

static inline struct bytes transport_unread(const struct transport *transport)
{
    return bytes_skip(buffer_bytes(&transport->in), transport->taken);
}
