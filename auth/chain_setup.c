#include "auth/chain_setup.h"

#include "auth/http_backend.h"
#include "auth/ldap/ldap_backend.h"
#include "auth/oauth2/oauth2_backend.h"
#include "core/base/logger.h"
#include "core/base/named_value.h"

enum { DEFAULT_CACHE_TTL = 15000 };

static const struct backend_kind {
    const char *names; /* With spaces between. */
    size_t settings_at;
    struct auth_backend *(*open)(struct reactor *reactor, const struct ring *settings, struct error *err);
} kinds[AUTH_BACKEND_KINDS] = {
    {"oauth2 oauth rabbit_auth_backend_oauth2", offsetof(struct auth_settings, oauth2), oauth2_backend_open},
    {"ldap rabbit_auth_backend_ldap", offsetof(struct auth_settings, ldap), ldap_backend_open},
    {"http rabbit_auth_backend_http", offsetof(struct auth_settings, http), http_backend_open},
};

struct chain_draft {
    struct auth_chain *chain;
    struct reactor *reactor;
    const struct auth_settings *settings;
    struct error *err;
};

static bool is_named(const char *value, const char *names)
{
    return bytes_has_word(bytes_of(names), ' ', bytes_of(value));
}

static bool open_backend(struct chain_draft *draft, const char *key, const char *value, struct auth_source *source)
{
    *source = (struct auth_source){0};
    if (is_named(value, "internal rabbit_auth_backend_internal"))
        return true;
    for (size_t i = 0; i < AUTH_BACKEND_KINDS; i++) {
        struct auth_backend **backend = &draft->chain->backends[i];
        if (!is_named(value, kinds[i].names))
            continue;
        const struct ring *settings = (const void *)((const char *)draft->settings + kinds[i].settings_at);
        if (!*backend)
            *backend = kinds[i].open(draft->reactor, settings, draft->err);
        source->backend = *backend;
        return *backend != NULL;
    }
    return error_set(draft->err, ERROR_SYNTAX, "%s: '%s' is not one of the back ends internal, oauth2, ldap and http%s",
                     key, value, strstr(key, "auth_cache") ? "" : ", nor cache");
}

/* The value for a role: that of the key with the role as its suffix, or else that of the key itself. */
static const char *find_role(const struct ring *settings, struct bytes key, const char *role)
{
    const char *value = named_values_find(settings, "%.*s.%s", BYTES_ARGS(key), role);
    return value ? value : named_values_find(settings, "%.*s", BYTES_ARGS(key));
}

static bool open_source(struct chain_draft *draft, const char *key, const char *value, const char *role,
                        struct auth_source *source)
{
    if (!is_named(value, "cache rabbit_auth_backend_cache"))
        return open_backend(draft, key, value, source);
    const char *cached = find_role(&draft->settings->cache, BYTES("cached_backend"), role);
    if (!cached)
        cached = find_role(&draft->settings->cache, BYTES("cached_backend"), "authn");
    if (!open_backend(draft, "auth_cache.cached_backend", cached ? cached : "internal", source))
        return false;
    source->cache = source->backend ? &draft->chain->cache : NULL;
    return true;
}

/* As in RabbitMQ, a link with only an authn back end also takes its permissions from that. */
static bool open_link(struct chain_draft *draft, struct bytes number)
{
    struct auth_chain *chain = draft->chain;
    const char *authn = find_role(&draft->settings->backends, number, "authn");
    const char *authz = find_role(&draft->settings->backends, number, "authz");
    char key[64];
    snprintf(key, sizeof key, "auth_backends.%.*s", BYTES_ARGS(number));
    if (!authn)
        return error_set(draft->err, ERROR_SYNTAX, "%s.authz needs %s.authn", key, key);
    if (chain->link_count == AUTH_LINKS_MAX)
        return error_set(draft->err, ERROR_SYNTAX, "%s: there may be at most %d back ends", key, AUTH_LINKS_MAX);
    struct auth_link *link = &chain->links[chain->link_count++];
    return open_source(draft, key, authn, "authn", &link->authn) &&
           open_source(draft, key, authz ? authz : authn, "authz", &link->authz);
}

/* Shorter names come first, so that numbers are in their order. */
static int compare_numbers(const void *a, const void *b)
{
    const struct bytes *first = a, *second = b;
    return first->size == second->size ? bytes_compare(*first, *second) : compare_u64(first->size, second->size);
}

static bool open_links(struct chain_draft *draft)
{
    struct ring numbers = RING_OF(struct bytes);
    bool ok = true;
    RING_EACH (setting, &draft->settings->backends, const struct named_value) {
        struct bytes role = bytes_of(setting->name);
        RING_PUSH(&numbers, struct bytes) = bytes_take_word(&role, '.');
        if (role.size && !bytes_has_word(BYTES("authn authz"), ' ', role))
            ok = error_set(draft->err, ERROR_SYNTAX, "auth_backends.%s: expected N, N.authn or N.authz", setting->name);
    }
    ring_sort(&numbers, compare_numbers, true);
    RING_EACH (number, &numbers, struct bytes)
        ok = ok && open_link(draft, *number);
    draft->chain->link_count = MAX(draft->chain->link_count, 1);
    ring_free(&numbers);
    return ok;
}

static bool read_cache_setting(struct auth_cache *cache, const struct named_value *setting, struct error *err)
{
    if (strcmp(setting->name, "cache_ttl") == 0)
        return (bytes_to_u64(bytes_of(setting->value), &cache->ttl) && cache->ttl <= UINT32_MAX) ||
               error_set(err, ERROR_SYNTAX, "auth_cache.cache_ttl: expected milliseconds, not '%s'", setting->value);
    if (strcmp(setting->name, "cache_refusals") == 0) {
        cache->keeps_refusals = strcmp(setting->value, "true") == 0;
        return is_named(setting->value, "true false") ||
               error_set(err, ERROR_SYNTAX, "auth_cache.cache_refusals: expected true or false, not '%s'",
                         setting->value);
    }
    /* RabbitMQ's cache modules differ only in speed. */
    return is_named(setting->name, "cached_backend cached_backend.authn cached_backend.authz cache_module") ||
           error_set(err, ERROR_SYNTAX, "auth_cache.%s is an unknown key", setting->name);
}

bool auth_chain_open(struct auth_chain *chain, struct reactor *reactor, const struct auth_settings *settings,
                     struct error *err)
{
    *chain = (struct auth_chain){0};
    auth_cache_init(&chain->cache, &reactor->loop, DEFAULT_CACHE_TTL, false);
    RING_EACH (setting, &settings->cache, const struct named_value)
        if (!read_cache_setting(&chain->cache, setting, err))
            return false;
    if (!open_links(&(struct chain_draft){chain, reactor, settings, err}))
        return false;
    for (size_t i = 0; i < AUTH_BACKEND_KINDS; i++) {
        const struct ring *own = (const void *)((const char *)settings + kinds[i].settings_at);
        struct bytes names = bytes_of(kinds[i].names), name = bytes_take_word(&names, ' ');
        if (own->count && !chain->backends[i])
            logger_warning("the auth_%.*s keys have no effect, because auth_backends does not name %.*s",
                           BYTES_ARGS(name), BYTES_ARGS(name));
    }
    return true;
}

void auth_chain_close(struct auth_chain *chain)
{
    for (size_t i = 0; i < AUTH_BACKEND_KINDS; i++)
        if (chain->backends[i])
            chain->backends[i]->ops->close(chain->backends[i]);
    if (chain->cache.loop)
        auth_cache_clear(&chain->cache);
    *chain = (struct auth_chain){0};
}
