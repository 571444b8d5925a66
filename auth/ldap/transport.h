/* transport.h: a socket to an LDAP server, perhaps with TLS, on which every wait has a deadline and can be interrupted.
 * libldap does all its I/O through this, so its own TLS library and the TLS settings of ldap.conf play no part.
 * Threading: it blocks, so it is for one worker thread at a time.
 * Failure: the first one is kept in `fault`, and every later operation fails. */
#pragma once

#include "core/base/buffer.h"
#include "core/tls/tls_context.h"

enum { LDAP_INPUT_MAX = 4 * MIB }; /* Of all answers in one exchange. */

struct ldap_transport {
    int descriptor; /* -1 while there is none. */
    int interrupt;  /* A descriptor that ends every wait once it is readable, or -1. */
    SSL *tls;
    uint64_t timeout, deadline; /* Milliseconds. */
    size_t input_size;
    bool has_timed_out;
    struct error fault;
};

/* Begins an exchange, which may last for `timeout`. */
void ldap_transport_begin(struct ldap_transport *transport, uint64_t timeout);
bool ldap_transport_connect(struct ldap_transport *transport, const char *host, uint16_t port);
bool ldap_transport_start_tls(struct ldap_transport *transport, const struct tls_context *context);
/* Appends exactly that many bytes. */
bool ldap_transport_read(struct ldap_transport *transport, struct buffer *out, size_t size);
/* Returns the number of bytes that it has sent, which is zero only for a failure. */
size_t ldap_transport_write(struct ldap_transport *transport, const void *data, size_t size);
/* Always returns false. */
bool ldap_transport_fail(struct ldap_transport *transport, const char *format, ...) PRINTF_LIKE(2);
/* Does not block. Leaves it ready for another connection. */
void ldap_transport_close(struct ldap_transport *transport);
