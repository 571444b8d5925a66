#include "auth/oauth2/oauth2_backend.h"

#include <time.h>

#include "auth/auth_call.h"
#include "auth/oauth2/claims.h"
#include "auth/oauth2/grants.h"
#include "auth/oauth2/signature.h"
#include "core/net/worker_pool.h"

/* Anyone can name a key that is not known, so such logins must leave room for the others. */
enum { KEY_WAITERS_MAX = AUTH_CALLS_MAX / 2 };

struct oauth2_backend {
    struct auth_backend base;
    struct oauth2_config config;
    struct provider *providers; /* One for each of the configuration's. */
    struct http_client *client;
    struct worker_pool workers;
    unsigned key_waiters;
};

struct token_login {
    struct oauth2_backend *backend;
    struct auth_call *call;
    struct jwt token;
    const struct resource_server *server;
    struct provider *provider;
    const char *key_id;
    struct provider_waiter waiter;
    json_t *key; /* A copy for the thread. */
    struct thread_job job;
    struct error err;
};

static void finish(struct token_login *login)
{
    enum verdict refusal = login->err.code == ERROR_UNAVAILABLE ? VERDICT_FAILED : VERDICT_DENIED;
    auth_call_finish(login->call, login->err.code ? refusal : VERDICT_ALLOWED, login->err.text);
    jwt_free(&login->token);
    json_decref(login->key);
    free(login);
}

static void verify(struct thread_job *job)
{
    struct token_login *login = CONTAINER_OF(job, struct token_login, job);
    if (signature_verify(&login->token, login->key, &login->err) &&
        claims_check_issuer(login->provider->options, &login->token, &login->err))
        claims_read_identity(login->server, &login->token, &login->call->identity, &login->err);
}

/* The issuer goes by the time of day, so a step that the broker's own clock has not yet followed counts here. */
static double system_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void on_verified(struct thread_job *job)
{
    struct token_login *login = CONTAINER_OF(job, struct token_login, job);
    uint64_t lifetime = 0;
    if (!login->err.code && jwt_check_times(&login->token, system_time(), &lifetime, &login->err))
        login->call->identity.expires_at = login->backend->base.loop->now + lifetime;
    else
        user_identity_free(&login->call->identity);
    finish(login);
}

static void verify_with_known_key(struct token_login *login)
{
    login->key = json_deep_copy(provider_find_key(login->provider, login->key_id));
    if (login->key) {
        thread_pool_submit(login->backend->workers.pool, &login->job);
        return;
    }
    error_format(&login->err, ERROR_DENIED, "there is no signing key with the ID '%.100s'", login->key_id);
    finish(login);
}

static void on_downloaded(struct provider_waiter *waiter, const char *failure)
{
    struct token_login *login = CONTAINER_OF(waiter, struct token_login, waiter);
    login->backend->key_waiters--;
    if (!failure) {
        verify_with_known_key(login);
        return;
    }
    error_format(&login->err, ERROR_UNAVAILABLE, "%s", failure);
    finish(login);
}

/* Checks all that needs no key, so that a token that is meant for others causes no download. */
static bool read_token(struct token_login *login)
{
    struct oauth2_backend *backend = login->backend;
    struct error *err = &login->err;
    if (!jwt_parse(&login->token, login->call->login.password, err) ||
        !(login->server = claims_find_audience(&backend->config, &login->token, err)))
        return false;
    login->provider = &backend->providers[login->server->provider];
    const struct provider_options *options = login->provider->options;
    const char *algorithms = options->algorithms ? options->algorithms : SIGNATURE_ALGORITHMS;
    struct bytes algorithm = jwt_algorithm(&login->token);
    if (!bytes_has_word(bytes_of(algorithms), ' ', algorithm))
        return error_set(err, ERROR_DENIED, "the token's algorithm '%.20s' is not one of %s", algorithm.data,
                         algorithms);
    const char *id = json_string_value(json_object_get(login->token.header, "kid"));
    login->key_id = id ? id : options->default_key;
    return login->key_id || error_set(err, ERROR_DENIED, "the token has no 'kid', and no default_key is set");
}

static void start(struct auth_backend *base, struct auth_call *call)
{
    struct oauth2_backend *backend = CONTAINER_OF(base, struct oauth2_backend, base);
    assert(call->is_login);
    struct token_login *login = xmalloc(sizeof *login);
    *login =
        (struct token_login){backend, call, .waiter.done = on_downloaded, .job.work = verify, .job.done = on_verified};
    if (!read_token(login)) {
        finish(login);
        return;
    }
    struct provider *provider = login->provider;
    bool downloads = provider->options->discovery_url || provider->options->endpoints[ENDPOINT_KEYS];
    if (!downloads || provider_find_key(provider, login->key_id)) {
        provider_refresh(provider);
        verify_with_known_key(login);
    } else if (backend->key_waiters < KEY_WAITERS_MAX) {
        backend->key_waiters++;
        provider_await(provider, &login->waiter);
    } else {
        error_format(&login->err, ERROR_UNAVAILABLE, "too many logins are waiting for signing keys");
        finish(login);
    }
}

static enum verdict decide(const struct auth_backend *backend, const struct user_identity *identity,
                           const struct access_question *question)
{
    return grants_allow(identity->context, question) ? VERDICT_ALLOWED : VERDICT_DENIED;
}

static void describe(const struct auth_backend *backend, const struct user_identity *identity, struct buffer *out)
{
    grants_describe(identity->context, out);
}

static void close_backend(struct auth_backend *base)
{
    struct oauth2_backend *backend = CONTAINER_OF(base, struct oauth2_backend, base);
    worker_pool_close(&backend->workers);
    for (size_t i = 0; i < backend->config.providers.count; i++)
        provider_close(&backend->providers[i]);
    http_client_close(backend->client);
    oauth2_config_free(&backend->config);
    free(backend->providers);
    free(backend);
}

static const struct auth_backend_ops ops = {"oauth2", start, decide, describe, .close = close_backend};

struct auth_backend *oauth2_backend_open(struct reactor *reactor, const struct ring *settings, struct error *err)
{
    struct oauth2_config config;
    if (!oauth2_config_read(&config, settings, err)) {
        oauth2_config_free(&config);
        return NULL;
    }
    struct oauth2_backend *backend = xmalloc(sizeof *backend);
    *backend = (struct oauth2_backend){{&ops, .loop = &reactor->loop},
                                       config,
                                       xcalloc(config.providers.count, sizeof *backend->providers),
                                       .client = http_client_open(reactor)};
    for (size_t i = 0; i < config.providers.count; i++)
        provider_open(&backend->providers[i], ring_at(&config.providers, i), &reactor->loop, backend->client, true);
    worker_pool_open(&backend->workers, reactor, 1);
    return &backend->base;
}

const struct oauth2_config *oauth2_backend_config(const struct auth_chain *chain)
{
    for (size_t i = 0; i < AUTH_BACKEND_KINDS; i++)
        if (chain->backends[i] && chain->backends[i]->ops == &ops)
            return &CONTAINER_OF(chain->backends[i], struct oauth2_backend, base)->config;
    return NULL;
}
