/* http_client.h: HTTP requests, by libcurl on one thread of their own. It verifies certificates, follows no redirect
 * and uses no proxy. Ownership: a fetch lives inside its owner. The options are copied. Threading: loop thread only.
 * The thread starts with the first request. */
#pragma once

#include "core/base/buffer.h"
#include "core/net/reactor.h"
#include "core/net/tls_context.h"

struct fetch_options {
    const char *url;
    const char *user, *password; /* May be NULL. */
    const struct tls_options *tls;
    uint64_t timeout; /* Milliseconds, for the whole request. */
    size_t size_max;
};

/* A zeroed fetch is idle. */
struct http_fetch {
    struct task done;
    int status; /* Zero if there was no answer, and `err` then has the cause. */
    struct buffer body;
    struct error err;
    struct http_transfer *transfer;
};

struct http_client *http_client_open(struct reactor *reactor);
/* No fetch may be under way. Accepts NULL. */
void http_client_close(struct http_client *client);
void http_client_get(struct http_client *client, struct http_fetch *fetch, const struct fetch_options *options);
/* Cancels it if it is under way, and frees its body. */
void http_fetch_end(struct http_fetch *fetch);
