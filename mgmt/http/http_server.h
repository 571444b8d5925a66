/* http_server.h: an HTTP/1.1 server on one listening socket, over libevent's evhttp.
 * Threading: loop thread only.
 * Failure: a malformed or oversized request is refused, with a reason in JSON, before the handler sees it. */
#pragma once

#include "core/net/reactor.h"
#include "core/tls/tls_context.h"
#include "mgmt/http/http_request.h"

struct http_options {
    const struct tls_context *tls; /* Borrowed; NULL for plain text. */
    size_t body_limit;
    void (*handle)(void *context, struct http_request *request);
    void *context;
};

struct http_server;

/* Takes over the listening descriptor. */
struct http_server *http_open(struct reactor *reactor, int descriptor, struct http_options options);
/* Abandons the requests that are open. */
void http_close(struct http_server *server);
/* Abandons the requests that are open and closes their connections, but goes on listening. */
void http_abort_open_requests(struct http_server *server);
