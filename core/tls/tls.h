/* tls.h: one side of a TLS connection, on a non-blocking descriptor.
 * Ownership: the descriptor is borrowed.
 * Threading: one thread at a time; see tls_handshake.h.
 * Failure: a failure is permanent, and every later call reports it again. */
#pragma once

#include "core/base/bytes.h"
#include "core/tls/tls_context.h"

struct tls;

enum tls_status {
    TLS_READY,
    TLS_WANTS_READ, /* Call again when the descriptor is readable. */
    TLS_WANTS_WRITE,
    TLS_ENDED, /* See tls_end_reason(). */
};

/* With a descriptor of -1, the caller of tls_share() sets the real one. */
struct tls *tls_open(const struct tls_context *context, int descriptor);
void tls_free(struct tls *tls);
/* A new reference to OpenSSL's object, for a library that does the reading and writing itself. */
SSL *tls_share(struct tls *tls);
/* Does as much of the handshake as the descriptor allows. Reading and writing may begin after TLS_READY. */
enum tls_status tls_handshake(struct tls *tls);
/* Returns whole records only, so that nothing waits inside while the descriptor looks idle. `room` must hold one,
 * 16 KiB. Bytes can come with any status but TLS_ENDED: an end that follows them leaves the descriptor readable. */
enum tls_status tls_read(struct tls *tls, uint8_t *space, size_t room, size_t *size);
/* Adds to `sent`. What was not taken must be offered again, though it may have moved and grown. */
enum tls_status tls_write(struct tls *tls, struct bytes output, size_t *sent);
/* Sends close_notify, once, if the descriptor takes it. */
void tls_finish(struct tls *tls);

int tls_descriptor(const struct tls *tls);
bool tls_speaks_first(const struct tls *tls);
bool tls_has_sent(const struct tls *tls);
bool tls_has_received(const struct tls *tls);
/* NULL while input can come. */
const char *tls_end_reason(const struct tls *tls);
/* NULL unless the handshake is over and has verified one. It lasts as long as `tls`. */
const X509 *tls_peer_certificate(const struct tls *tls);
/* What the handshake has agreed on, as constant strings. */
const char *tls_version(const struct tls *tls);
const char *tls_cipher(const struct tls *tls);
