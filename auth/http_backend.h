/* http_backend.h: the back end that asks an HTTP service, with the requests of RabbitMQ's plugin.
 * Threading: loop thread only. Failure: no cause quotes a URL or an answer, since either may hold a password. */
#pragma once

#include "auth/backend.h"
#include "core/net/reactor.h"

/* The settings are the auth_http keys, and are borrowed. Returns NULL on failure. */
struct auth_backend *http_backend_open(struct reactor *reactor, const struct ring *settings, struct error *err);
/* Fills the identity of a login that the answer allows, and otherwise `cause`. */
enum verdict http_backend_read_answer(struct auth_call *call, int status, struct bytes body, struct error *cause);
