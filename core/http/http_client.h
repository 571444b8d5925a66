/* http_client.h: HTTP requests, by libcurl on one thread of their own. It verifies certificates, follows no redirect
 * and uses no proxy. It runs 64 requests at a time. Others wait their turn, which counts towards their timeouts.
 * Ownership: a fetch lives inside its owner. The options are copied, except for the memory that a transfer borrows.
 * Threading: loop thread only. The thread starts with the first request.
 * Failure: a fetch without a whole answer has a status of zero, and an error that names the cause. */
#pragma once

#include "core/base/buffer.h"
#include "core/net/reactor.h"
#include "core/tls/tls_context.h"

struct fetch_options {
    const char *url;
    const char *user, *password;   /* May be NULL. */
    const struct tls_options *tls; /* With an `authority_file`, only its authorities are trusted. */
    uint64_t timeout;              /* Milliseconds, for the whole request; zero for no limit. */
    size_t size_max;
};

/* For requests that move much data. The thread uses `body` and `range.space` until the fetch is done, or after a
 * cancellation until the client is closed. */
struct transfer_options {
    enum { METHOD_GET, METHOD_PUT, METHOD_DELETE } method;
    const char *const *headers; /* Each is "Name: value", without control characters. Ends with NULL. */
    const char *signature;      /* For CURLOPT_AWS_SIGV4, which signs with the user and the password. May be NULL. */
    const struct bytes *body;   /* The slices that a put sends. */
    size_t body_count;
    /* If it has a size, a 206's body goes to `space`, and any other success is an error. */
    struct fetch_range {
        uint64_t position;
        size_t size;
        uint8_t *space;
    } range;
    unsigned stall_time;   /* Seconds for which connecting, or a transfer below 1 KiB/s, may last. */
    uint64_t connect_time; /* Milliseconds for connecting, in place of `stall_time`. May be zero. */
    const char *form;      /* Turns a get into a post of these URL-encoded fields, which are copied. May be NULL. */
};

/* A zeroed fetch is idle. */
struct http_fetch {
    struct task done;
    int status; /* Zero if there was no answer, and `err` then has the cause. */
    struct buffer body;
    size_t range_size;      /* The bytes that were written to the range's space. */
    char content_range[80]; /* That header of the answer, or empty. */
    bool has_etag;
    struct error err;
    struct http_transfer *transfer;
};

/* Whether it is an absolute URL of HTTP or HTTPS, without a fragment. */
bool http_client_takes_url(const char *url);
struct http_client *http_client_open(struct reactor *reactor);
/* No fetch may be under way. Accepts NULL. */
void http_client_close(struct http_client *client);
void http_client_get(struct http_client *client, struct http_fetch *fetch, const struct fetch_options *options);
void http_client_send(struct http_client *client, struct http_fetch *fetch, const struct fetch_options *options,
                      const struct transfer_options *more);
/* Cancels it if it is under way, and frees its body. */
void http_fetch_end(struct http_fetch *fetch);
