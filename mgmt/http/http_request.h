/* http_request.h: one HTTP request, whatever has carried it here. It may be answered later, and piece by piece.
 * Ownership: a request belongs to its transport, and lasts until it is answered or `abandoned` has run.
 * Threading: loop thread only. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/loop.h"
#include "core/net/address.h"

/* HEAD is handled as GET, and its answer loses the body. */
enum http_method { HTTP_GET, HTTP_PUT, HTTP_POST, HTTP_PATCH, HTTP_DELETE, HTTP_OPTIONS, HTTP_METHOD_COUNT };

struct http_request;

/* See the functions below. */
struct http_transport {
    const char *(*header)(struct http_request *request, const char *name);
    void (*add_header)(struct http_request *request, const char *name, const char *value);
    void (*reply)(struct http_request *request, int status, struct bytes body);
    bool (*send_part)(struct http_request *request, struct bytes part, struct task *drained);
    void (*abort)(struct http_request *request);
    bool (*has_hung_up)(struct http_request *request); /* May be NULL. */
};

struct http_request {
    const struct http_transport *transport;
    enum http_method method;
    struct bytes path, query; /* Still percent-encoded. */
    struct bytes body;
    struct address peer; /* Meaningless for a Unix socket. */
    /* Set by a handler that answers later. It runs if the client goes first; the request may not be used after it. */
    void (*abandoned)(void *user);
    void *user;
};

static inline const char *http_method_name(enum http_method method)
{
    static const char *const names[HTTP_METHOD_COUNT] = {"GET", "PUT", "POST", "PATCH", "DELETE", "OPTIONS"};
    return names[method];
}

/* Returns NULL if the request lacks the header. */
static inline const char *http_header(struct http_request *request, const char *name)
{
    return request->transport->header(request, name);
}

static inline void http_add_header(struct http_request *request, const char *name, const char *value)
{
    request->transport->add_header(request, name, value);
}

/* Gives the whole answer, or ends one that http_send_part() began. */
static inline void http_reply(struct http_request *request, int status, struct bytes body)
{
    request->transport->reply(request, status, body);
}

/* Sends the next part, which is not empty, of an answer with status 200. `drained` runs when there is room for more.
 * Returns false if the client wants no body; then the caller should end the answer. */
static inline bool http_send_part(struct http_request *request, struct bytes part, struct task *drained)
{
    return request->transport->send_part(request, part, drained);
}

/* Hangs up, so that the client cannot take half an answer for a whole one. `abandoned` does not run. */
static inline void http_abort(struct http_request *request)
{
    request->transport->abort(request);
}

/* Whether the client has closed its connection. A socket is not read while its request is open, so `abandoned` runs
 * only once the answer cannot be written. Ask this before doing what would lose data if nobody read the answer. */
static inline bool http_has_hung_up(struct http_request *request)
{
    return request->transport->has_hung_up && request->transport->has_hung_up(request);
}
