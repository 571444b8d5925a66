#include "auth/oauth2/provider.h"

#include "auth/oauth2/key_rules.h"
#include "auth/oauth2/signature.h"
#include "core/base/logger.h"
#include "core/base/percent.h"

enum { ANSWER_STATUS_OK = 200, ANSWER_VALUES_MAX = 20000 };

/* ---- Addresses and documents ---- */

const char *provider_endpoint_name(enum provider_endpoint endpoint)
{
    static const char *const names[ENDPOINT_COUNT] = {"jwks_uri", "authorization_endpoint", "token_endpoint",
                                                      "end_session_endpoint"};
    return names[endpoint];
}

static struct bytes without_last_slash(struct bytes url)
{
    url.size -= url.size && url.data[url.size - 1] == '/';
    return url;
}

bool provider_accepts_issuer(const struct provider_options *options, struct bytes issuer)
{
    return !options->issuer || !options->verifies_issuer ||
           bytes_equal(without_last_slash(issuer), without_last_slash(bytes_of(options->issuer)));
}

char *provider_discovery_url(const char *issuer, const char *path, struct bytes query)
{
    struct bytes base = without_last_slash(bytes_of(issuer));
    return xformat("%.*s/%s%s%.*s", BYTES_ARGS(base), path ? path + (*path == '/') : ".well-known/openid-configuration",
                   query.size ? "?" : "", BYTES_ARGS(query));
}

void provider_add_parameter(struct buffer *query, const char *name, struct bytes value)
{
    uint8_t *at = buffer_reserve(query, 2 + PERCENT_ESCAPE_SIZE * (strlen(name) + value.size));
    at = percent_encode(query->size ? put_u8(at, '&') : at, bytes_of(name));
    buffer_commit(query, percent_encode(put_u8(at, '='), value));
}

/* The parser's own message would quote the text, which may hold a token. */
json_t *provider_parse_answer(struct bytes text, struct error *err)
{
    json_t *document = document_parse_within(text, ANSWER_VALUES_MAX, err);
    if (json_is_object(document))
        return document;
    json_decref(document);
    error_format(err, ERROR_UNAVAILABLE, "the answer is not a JSON object of at most %d values", ANSWER_VALUES_MAX);
    return NULL;
}

json_t *provider_read_discovery(const struct provider_options *options, const json_t *document, struct error *err)
{
    struct bytes issuer = document_bytes(json_object_get(document, "issuer"));
    if (!provider_accepts_issuer(options, issuer)) {
        error_format(err, ERROR_UNAVAILABLE, "expected the issuer '%s', but it names '%.*s'", options->issuer,
                     BYTES_ARGS(issuer));
        return NULL;
    }
    json_t *endpoints = json_object();
    for (enum provider_endpoint endpoint = 0; endpoint < ENDPOINT_COUNT; endpoint++) {
        struct bytes url = document_bytes(json_object_get(document, provider_endpoint_name(endpoint)));
        if (is_https_url(url))
            document_set_text(endpoints, provider_endpoint_name(endpoint), url);
    }
    return endpoints;
}

const json_t *provider_find_key(const struct provider *provider, const char *id)
{
    const json_t *key = json_object_get(provider->options->keys, id);
    return key ? key : json_object_get(provider->keys, id);
}

const char *provider_find_endpoint(const struct provider *provider, enum provider_endpoint endpoint)
{
    const char *url = provider->options->endpoints[endpoint];
    return url ? url : json_string_value(json_object_get(provider->discovered, provider_endpoint_name(endpoint)));
}

void provider_send(const struct provider *provider, struct http_fetch *fetch, const char *url, const char *form,
                   const char *origin)
{
    char *header = origin ? xformat("Origin: %s", origin) : NULL;
    const char *const headers[] = {"Accept: application/json", header, NULL};
    struct fetch_options options = {url, .tls = &provider->options->tls, .timeout = PROVIDER_TIMEOUT,
                                    .size_max = PROVIDER_ANSWER_SIZE_MAX};
    http_client_send(provider->client, fetch, &options, &(struct transfer_options){METHOD_GET, headers, .form = form});
    free(header);
}

/* ---- Downloads ---- */

static const char *current_url(const struct provider *provider)
{
    return provider->state == PROVIDER_DISCOVERING ? provider->options->discovery_url
                                                   : provider_find_endpoint(provider, ENDPOINT_KEYS);
}

static void download_if_due(struct provider *provider)
{
    if (provider->state != PROVIDER_IDLE || timer_is_set(&provider->pause))
        return;
    bool has_url = provider->needs_keys && provider->options->endpoints[ENDPOINT_KEYS];
    provider->state = has_url ? PROVIDER_FETCHING_KEYS : PROVIDER_DISCOVERING;
    list_move_all(&provider->served, &provider->waiting);
    timer_set(provider->loop, &provider->pause, PROVIDER_DOWNLOAD_INTERVAL);
    provider_send(provider, &provider->fetch, current_url(provider), NULL, NULL);
}

static void after_pause(struct timer *timer)
{
    struct provider *provider = CONTAINER_OF(timer, struct provider, pause);
    if (!list_empty(&provider->waiting))
        download_if_due(provider);
}

static void tell(struct list *waiters, const char *failure)
{
    for (struct provider_waiter *waiter; (waiter = LIST_POP(waiters, struct provider_waiter, link));)
        waiter->done(waiter, failure);
}

static bool take_answer(struct provider *provider, struct error *err)
{
    const struct http_fetch *fetch = &provider->fetch;
    if (fetch->status == 0)
        return error_set(err, ERROR_UNAVAILABLE, "%s", fetch->err.text);
    if (fetch->status != ANSWER_STATUS_OK)
        return error_set(err, ERROR_UNAVAILABLE, "the answer has the status %d", fetch->status);
    json_t *document = provider_parse_answer(buffer_bytes(&fetch->body), err);
    if (!document)
        return false;
    bool is_discovery = provider->state == PROVIDER_DISCOVERING;
    json_t *result = is_discovery ? provider_read_discovery(provider->options, document, err)
                                  : signing_keys_from_document(document, err);
    json_t **place = is_discovery ? &provider->discovered : &provider->keys;
    json_decref(document);
    if (!result)
        return false;
    json_decref(*place);
    *place = result;
    return !provider->needs_keys || provider_find_endpoint(provider, ENDPOINT_KEYS) ||
           error_set(err, ERROR_UNAVAILABLE, "it has no jwks_uri that begins with https://");
}

static void on_fetched(struct task *task)
{
    struct provider *provider = CONTAINER_OF(task, struct provider, fetch.done);
    struct error cause, failure;
    bool ok = take_answer(provider, &cause);
    http_fetch_end(&provider->fetch);
    if (ok && provider->state == PROVIDER_DISCOVERING && provider->needs_keys) {
        provider->state = PROVIDER_FETCHING_KEYS;
        provider_send(provider, &provider->fetch, current_url(provider), NULL, NULL);
        return;
    }
    if (!ok) {
        error_format(&failure, ERROR_UNAVAILABLE, "cannot download %s: %s", current_url(provider), cause.text);
        logger_warning("OAuth 2: %s", failure.text);
    }
    if (!ok || !provider->stale_at)
        list_move_all(&provider->served, &provider->waiting);
    if (ok)
        provider->stale_at = provider->loop->now + PROVIDER_REFRESH_AGE;
    provider->state = PROVIDER_IDLE;
    tell(&provider->served, ok ? NULL : failure.text);
    after_pause(&provider->pause);
}

void provider_await(struct provider *provider, struct provider_waiter *waiter)
{
    list_add(&provider->waiting, &waiter->link);
    download_if_due(provider);
}

void provider_refresh(struct provider *provider)
{
    if (provider->stale_at && provider->stale_at <= provider->loop->now)
        download_if_due(provider);
}

void provider_open(struct provider *provider, const struct provider_options *options, struct loop *loop,
                   struct http_client *client, bool needs_keys)
{
    *provider =
        (struct provider){options, loop, client, needs_keys, .fetch.done.run = on_fetched, .pause.fire = after_pause};
    list_init(&provider->waiting);
    list_init(&provider->served);
}

void provider_close(struct provider *provider)
{
    list_move_all(&provider->served, &provider->waiting);
    tell(&provider->served, "the broker is stopping");
    http_fetch_end(&provider->fetch);
    timer_cancel(provider->loop, &provider->pause);
    json_decref(provider->discovered);
    json_decref(provider->keys);
}
