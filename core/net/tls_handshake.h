/* tls_handshake.h: TLS handshakes on worker threads, since each takes a millisecond or more and thousands may come at
 * once. A step is handed to a thread whenever the descriptor is ready. Only a few are with the threads at a time; the
 * others wait on the loop, one for each connection at most, where they cost nothing if their connection ends first.
 * Ownership: `tls` and its descriptor are borrowed, and the owner must not use `tls` or close the descriptor meanwhile.
 * Threading: loop thread only.
 * Failure: it is logged, with the peer's address and the cause. */
#pragma once

#include "core/net/reactor.h"
#include "core/tls/tls.h"

struct handshake;

typedef void handshake_callback(void *owner, bool established);

/* `ended` runs once, later, and the handshake then frees itself. An `urgent` handshake goes before others. */
struct handshake *handshake_start(struct reactor *reactor, struct tls *tls, bool urgent, handshake_callback *ended,
                                  void *owner);
/* `ended` does not run. Instead `release` gets `argument`, now or as soon as no thread uses `tls` any more. */
void handshake_cancel(struct handshake *handshake, void (*release)(void *argument), void *argument);
/* For the reactor, once all handshakes have ended or been cancelled. Accepts NULL. */
void handshake_pool_close(struct handshake_pool *pool);
