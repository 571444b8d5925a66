/* http_server.h: an HTTP/1.1 server on one listening socket, over libevent's evhttp. A request may be answered later,
 * and piece by piece.
 * Ownership: a request belongs to its connection, and lasts until it is answered or `abandoned` has run.
 * Threading: loop thread only.
 * Failure: a malformed or oversized request is refused, with a reason in JSON, before the handler sees it. */
#pragma once

#include "core/base/bytes.h"
#include "core/net/address.h"
#include "core/net/reactor.h"
#include "core/net/tls_context.h"

/* HEAD is handled as GET, and its answer loses the body. */
enum http_method { HTTP_GET, HTTP_PUT, HTTP_POST, HTTP_PATCH, HTTP_DELETE, HTTP_OPTIONS, HTTP_METHOD_COUNT };

struct http_request {
    enum http_method method;
    struct bytes path, query; /* Still percent-encoded. */
    struct bytes body;
    struct address peer; /* Meaningless for a Unix socket. */
    /* Set by a handler that answers later. It runs if the client goes first; the request may not be used after it. */
    void (*abandoned)(void *user);
    void *user;
};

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

const char *http_method_name(enum http_method method);
/* Returns NULL if the request lacks the header. */
const char *http_header(struct http_request *request, const char *name);
void http_add_header(struct http_request *request, const char *name, const char *value);

/* Gives the whole answer, or ends one that http_send_part() began. */
void http_reply(struct http_request *request, int status, struct bytes body);
/* Sends the next part, which is not empty, of an answer with status 200. `drained` runs when there is room for more.
 * Returns false if the client wants no body; then the caller should end the answer. */
bool http_send_part(struct http_request *request, struct bytes part, struct task *drained);
/* Hangs up, so that the client cannot take half an answer for a whole one. `abandoned` does not run. */
void http_abort(struct http_request *request);
