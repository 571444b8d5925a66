/* provider.h: an OpenID provider, and what is downloaded from it: its discovery document and its signing keys.
 * Downloads begin at least PROVIDER_DOWNLOAD_INTERVAL apart. Whoever needs one waits for it instead of being refused,
 * so the limit locks nobody out after a rotation of keys.
 * Ownership: a provider lives inside its user, and borrows its options and the HTTP client. Threading: loop thread
 * only. Failure: after a failed download, what was known before stays. */
#pragma once

#include "core/http/http_client.h"
#include "core/json/document.h"

enum {
    /* Milliseconds. */
    PROVIDER_DOWNLOAD_INTERVAL = 2000,
    PROVIDER_TIMEOUT = 10000,
    PROVIDER_REFRESH_AGE = 5 * 60 * 1000,
    PROVIDER_ANSWER_SIZE_MAX = 256 * KIB,
};

enum provider_endpoint { ENDPOINT_KEYS, ENDPOINT_AUTHORIZATION, ENDPOINT_TOKEN, ENDPOINT_END_SESSION, ENDPOINT_COUNT };

/* Any string but the first two may be NULL. */
struct provider_options {
    const char *name; /* Empty for the one that the keys at the root describe. */
    char *key_prefix; /* For `tls`. */
    const char *issuer;
    bool verifies_issuer;
    char *discovery_url;
    const char *endpoints[ENDPOINT_COUNT]; /* These take precedence over the discovered ones. */
    json_t *keys;                          /* Those from files. */
    const char *default_key;
    char *algorithms; /* Those that are allowed, with spaces between. */
    struct tls_options tls;
};

/* Cancel it with list_remove(). */
struct provider_waiter {
    struct list link;
    /* `failure` is NULL if the download has succeeded. */
    void (*done)(struct provider_waiter *waiter, const char *failure);
};

struct provider {
    const struct provider_options *options;
    struct loop *loop;
    struct http_client *client;
    bool needs_keys;
    json_t *discovered, *keys; /* NULL until they have been downloaded. */
    enum { PROVIDER_IDLE, PROVIDER_DISCOVERING, PROVIDER_FETCHING_KEYS } state;
    struct http_fetch fetch;
    struct timer pause; /* Runs from the start of a download. */
    uint64_t stale_at;
    struct list waiting, served; /* For the next download, and for the one that is under way. */
};

void provider_open(struct provider *provider, const struct provider_options *options, struct loop *loop,
                   struct http_client *client, bool needs_keys);
/* Tells its waiters of a failure. */
void provider_close(struct provider *provider);
/* Tells the waiter, later, of the first download that begins from now on, or of an earlier one that fails or is the
 * very first. The provider must have a discovery URL or that of its keys. */
void provider_await(struct provider *provider, struct provider_waiter *waiter);
/* Starts a download if the last one is old, so that a key that has been withdrawn stops working. */
void provider_refresh(struct provider *provider);
/* These two return borrowed values, which last until the next download ends, or NULL. */
const json_t *provider_find_key(const struct provider *provider, const char *id);
const char *provider_find_endpoint(const struct provider *provider, enum provider_endpoint endpoint);
/* Sends a GET, or with a `form` a POST. The form is copied. `origin` is for the header of that name, or NULL. */
void provider_send(const struct provider *provider, struct http_fetch *fetch, const char *url, const char *form,
                   const char *origin);

/* As in the discovery document and in the configuration. */
const char *provider_endpoint_name(enum provider_endpoint endpoint);
/* A slash at the end makes no difference. */
bool provider_accepts_issuer(const struct provider_options *options, struct bytes issuer);
/* `path` may be NULL. The caller frees the result. */
char *provider_discovery_url(const char *issuer, const char *path, struct bytes query);
/* Appends to a query or a form. */
void provider_add_parameter(struct buffer *query, const char *name, struct bytes value);
/* Returns NULL unless the text is a JSON object. */
json_t *provider_parse_answer(struct bytes text, struct error *err);
/* Keeps only the endpoints that use HTTPS. Returns NULL on failure. */
json_t *provider_read_discovery(const struct provider_options *options, const json_t *document, struct error *err);
