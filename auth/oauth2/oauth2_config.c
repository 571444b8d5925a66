#include "auth/oauth2/oauth2_config.h"

#include "auth/oauth2/key_rules.h"
#include "auth/oauth2/signature.h"
#include "core/base/file.h"
#include "core/base/logger.h"

#define FAMILY "auth_oauth2."
#define SERVERS "resource_servers."
#define PROVIDERS "oauth_providers."

enum { KEY_FILE_SIZE_MAX = 64 * KIB };

/* clang-format off */
#define SERVER_RULES \
    {"resource_server_type scope_prefix additional_scopes_key preferred_username_claims. scope_aliases.", NULL}
#define PROVIDER_RULES \
    {"issuer jwks_uri authorization_endpoint token_endpoint end_session_endpoint", HTTPS_URL}, \
    {"default_key signing_keys. discovery_endpoint_path discovery_endpoint_params. https.cacertfile", NULL}, \
    {"algorithms.", SIGNATURE_ALGORITHMS}, \
    {"verify_issuer", "true false"}, \
    {"https.verify", "verify_peer verify_none"}, \
    {"https.hostname_verification", "wildcard none"}, \
    {"https.crl_check", "false"}, \
    {"https.depth", "10"}

static const struct key_rule server_rules[] = {SERVER_RULES, {"id oauth_provider_id", NULL}, {0}};
static const struct key_rule provider_rules[] = {PROVIDER_RULES, {0}};
static const struct key_rule root_rules[] = {
    SERVER_RULES,
    PROVIDER_RULES,
    {"resource_server_id default_oauth_provider", NULL},
    {"jwks_url", HTTPS_URL},
    {"verify_aud https.fail_if_no_peer_cert", "true false"},
    {"https.peer_verification", "verify_peer verify_none"},
    {"algorithms preferred_username_claims", "none"},
    {0},
};
/* clang-format on */

/* The keys of the root, of one resource server, or of one provider. */
struct key_section {
    const struct ring *settings;
    char prefix[KIB / 2];
};

static struct key_section section_of(const struct ring *settings, const char *kind, struct bytes name)
{
    struct key_section section = {.settings = settings};
    if (name.size)
        snprintf(section.prefix, sizeof section.prefix, "%s%.*s.", kind, BYTES_ARGS(name));
    return section;
}

static const char *find(const struct key_section *section, const char *key)
{
    return named_values_find(section->settings, "%s%s", section->prefix, key);
}

static const char *find_or_inherit(const struct key_section *section, const char *key)
{
    return find(section, key) ? find(section, key) : named_values_find(section->settings, "%s", key);
}

static bool is_set_to(const char *value, const char *word)
{
    return value && strcmp(value, word) == 0;
}

/* The rest of the setting's name if it is in that family of the section, and otherwise NULL. */
static const char *member_of(const struct key_section *section, const char *family, const struct named_value *setting)
{
    size_t size = strlen(section->prefix);
    bool is_member = strncmp(setting->name, section->prefix, size) == 0 &&
                     strncmp(setting->name + size, family, strlen(family)) == 0;
    return is_member ? setting->name + size + strlen(family) : NULL;
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(((const struct named_value *)a)->name, ((const struct named_value *)b)->name);
}

/* The values of a numbered family, in order and with spaces between. NULL if it is empty. */
static char *join_family(const struct key_section *section, const char *family)
{
    struct ring members = RING_OF(struct named_value);
    RING_EACH (setting, section->settings, const struct named_value)
        if (member_of(section, family, setting))
            RING_PUSH(&members, struct named_value) = *setting;
    ring_sort(&members, compare_names, false);
    char *joined = NULL;
    RING_EACH (member, &members, struct named_value) {
        char *longer = joined ? xformat("%s %s", joined, member->value) : xstrdup(member->value);
        free(joined);
        joined = longer;
    }
    ring_free(&members);
    return joined;
}

/* ---- Providers ---- */

static json_t *load_key(const struct named_value *setting, struct error *err)
{
    struct buffer text = {0};
    struct error cause;
    json_t *key = NULL;
    if (!file_read(&text, setting->value, KEY_FILE_SIZE_MAX, &cause))
        error_format(err, ERROR_SYNTAX, FAMILY "%s: %s", setting->name, cause.text);
    else if (!(key = signing_key_from_pem(buffer_bytes(&text), &cause)))
        error_format(err, ERROR_SYNTAX, FAMILY "%s: %s: %s", setting->name, setting->value, cause.text);
    buffer_free(&text);
    return key;
}

static char *find_discovery_url(const struct key_section *section, const char *issuer)
{
    struct buffer query = {0};
    RING_EACH (setting, section->settings, const struct named_value) {
        const char *name = member_of(section, "discovery_endpoint_params.", setting);
        if (name)
            provider_add_parameter(&query, name, bytes_of(setting->value));
    }
    char *url = provider_discovery_url(issuer, find(section, "discovery_endpoint_path"), buffer_bytes(&query));
    buffer_free(&query);
    return url;
}

static bool check_provider(const struct provider_options *provider, const char *prefix, struct error *err)
{
    bool downloads = provider->issuer || provider->endpoints[ENDPOINT_KEYS];
    if (!downloads && json_object_size(provider->keys) == 0)
        return error_set(err, ERROR_SYNTAX,
                         "set one of " FAMILY "%sissuer, " FAMILY "%sjwks_uri and " FAMILY "%ssigning_keys.ID", prefix,
                         prefix, prefix);
    if (!downloads && provider->default_key && !json_object_get(provider->keys, provider->default_key))
        return error_set(err, ERROR_SYNTAX, FAMILY "%sdefault_key: '%s' is none of the signing_keys", prefix,
                         provider->default_key);
    if (downloads && !provider->tls.verify_peer)
        logger_warning(FAMILY "%shttps turns off certificate checks, so whoever can pose as the provider can log in",
                       prefix);
    struct tls_context trial = {0};
    struct error cause;
    bool ok = !provider->tls.authority_file || tls_context_open_client(&trial, &provider->tls, "provider", &cause) ||
              error_set(err, ERROR_SYNTAX, "%s", cause.text);
    tls_context_close(&trial);
    return ok;
}

static bool read_provider(struct provider_options *provider, const struct key_section *section, struct error *err)
{
    const char *verify = find(section, "https.verify");
    *provider = (struct provider_options){
        .key_prefix = xformat(FAMILY "%shttps", section->prefix),
        .issuer = find(section, "issuer"),
        .verifies_issuer = !is_set_to(find(section, "verify_issuer"), "false"),
        .default_key = find(section, "default_key"),
        .keys = json_object(),
        .algorithms = join_family(section, "algorithms."),
        .tls = {.authority_file = find(section, "https.cacertfile"),
                .verify_peer = !is_set_to(verify ? verify : find(section, "https.peer_verification"), "verify_none")},
    };
    provider->tls.key_prefix = provider->key_prefix;
    for (enum provider_endpoint endpoint = 0; endpoint < ENDPOINT_COUNT; endpoint++)
        provider->endpoints[endpoint] = find(section, provider_endpoint_name(endpoint));
    if (!provider->endpoints[ENDPOINT_KEYS])
        provider->endpoints[ENDPOINT_KEYS] = find(section, "jwks_url");
    provider->discovery_url = provider->issuer ? find_discovery_url(section, provider->issuer) : NULL;
    RING_EACH (setting, section->settings, const struct named_value) {
        const char *id = member_of(section, "signing_keys.", setting);
        json_t *key = id ? load_key(setting, err) : NULL;
        if (id && !key)
            return false;
        if (key)
            json_object_set_new_nocheck(provider->keys, id, key);
    }
    return check_provider(provider, section->prefix, err);
}

/* Resource servers that name the same provider share it, and so its downloads. */
static bool use_provider(struct oauth2_config *config, struct resource_server *server, const struct ring *settings,
                         const char *name, struct error *err)
{
    for (server->provider = 0; server->provider < config->providers.count; server->provider++)
        if (strcmp(RING_AT(&config->providers, struct provider_options, server->provider).name, name) == 0)
            return true;
    struct key_section section = section_of(settings, PROVIDERS, bytes_of(name));
    struct provider_options *provider = ring_push(&config->providers);
    bool ok = read_provider(provider, &section, err);
    provider->name = name;
    return ok;
}

/* ---- Resource servers ---- */

/* An alias is either NAME = SCOPES, or a pair of N.alias and N.scope for a name that a key cannot spell. */
static bool read_aliases(json_t *aliases, const struct key_section *section, struct error *err)
{
    RING_EACH (setting, section->settings, const struct named_value) {
        const char *name = member_of(section, "scope_aliases.", setting), *scopes = setting->value;
        const char *dot = name ? strchr(name, '.') : NULL;
        if (dot) {
            int size = (int)(dot - setting->name);
            name = named_values_find(section->settings, "%.*s.alias", size, setting->name);
            scopes = named_values_find(section->settings, "%.*s.scope", size, setting->name);
            if (!name || !scopes || !bytes_has_word(BYTES(".alias .scope"), ' ', bytes_of(dot)))
                return error_set(err, ERROR_SYNTAX,
                                 FAMILY "%s: expected a name without dots, or both N.alias and N.scope", setting->name);
        }
        if (name)
            document_set_string(aliases, name, scopes);
    }
    return true;
}

static bool add_server(struct oauth2_config *config, const struct key_section *section, struct bytes id,
                       struct error *err)
{
    RING_EACH (other, &config->servers, const struct resource_server)
        if (bytes_equal(id, bytes_of(other->id)))
            return error_set(err, ERROR_SYNTAX, FAMILY "%s*: two resource servers have the ID '%s'", section->prefix,
                             other->id);
    if (id.size == 0)
        return error_set(err, ERROR_SYNTAX, FAMILY "%s%sid is empty", section->prefix,
                         *section->prefix ? "" : "resource_server_");
    struct key_section root = {.settings = section->settings};
    const char *prefix = find_or_inherit(section, "scope_prefix");
    const char *claims = find_or_inherit(section, "additional_scopes_key");
    const char *provider = find(section, "oauth_provider_id");
    struct resource_server *server = ring_push(&config->servers);
    *server = (struct resource_server){
        .id = xformat("%.*s", BYTES_ARGS(id)),
        .type = find_or_inherit(section, "resource_server_type"),
        .scope_claims = claims ? claims : "",
        .scope_prefix = prefix ? xstrdup(prefix) : xformat("%.*s.", BYTES_ARGS(id)),
        .name_claims = join_family(section, "preferred_username_claims."),
        .aliases = json_object(),
    };
    if (!server->name_claims)
        server->name_claims = join_family(&root, "preferred_username_claims.");
    if (!server->name_claims)
        server->name_claims = xstrdup("sub client_id");
    if (!provider)
        provider = find(&root, "default_oauth_provider");
    return read_aliases(server->aliases, section, err) &&
           (json_object_size(server->aliases) || read_aliases(server->aliases, &root, err)) &&
           use_provider(config, server, section->settings, provider ? provider : "", err);
}

static bool add_named_servers(struct oauth2_config *config, const struct ring *settings, struct error *err)
{
    struct ring own = RING_OF(struct named_value);
    RING_EACH (setting, settings, const struct named_value)
        if (bytes_start_with(bytes_of(setting->name), BYTES(SERVERS)))
            RING_PUSH(&own, struct named_value) = (struct named_value){setting->name + strlen(SERVERS), setting->value};
    bool ok = true;
    for (size_t i = 0; i < own.count && ok; i++) {
        struct bytes name = named_values_new_group(&own, i);
        struct key_section section = section_of(settings, SERVERS, name);
        const char *id = find(&section, "id");
        ok = name.size == 0 || add_server(config, &section, id ? bytes_of(id) : name, err);
    }
    ring_free(&own);
    return ok;
}

static bool check_key(const struct named_value *setting, struct error *err)
{
    struct bytes name = bytes_of(setting->name);
    const struct key_rule *rules = root_rules;
    if (bytes_start_with(name, BYTES(SERVERS)) || bytes_start_with(name, BYTES(PROVIDERS))) {
        rules = bytes_start_with(name, BYTES(SERVERS)) ? server_rules : provider_rules;
        bytes_take_word(&name, '.');
        bytes_take_word(&name, '.');
    }
    return key_rules_check(rules, FAMILY, setting, name, err);
}

bool oauth2_config_read(struct oauth2_config *config, const struct ring *settings, struct error *err)
{
    struct key_section root = {.settings = settings};
    *config = (struct oauth2_config){RING_OF(struct resource_server), RING_OF(struct provider_options),
                                     .verifies_audience = !is_set_to(find(&root, "verify_aud"), "false")};
    RING_EACH (setting, settings, const struct named_value)
        if (!check_key(setting, err))
            return false;
    const char *id = find(&root, "resource_server_id");
    return signature_load_library(err) && (!id || add_server(config, &root, bytes_of(id), err)) &&
           add_named_servers(config, settings, err) &&
           (config->servers.count ||
            error_set(err, ERROR_SYNTAX, "the oauth2 back end needs " FAMILY "resource_server_id"));
}

void oauth2_config_free(struct oauth2_config *config)
{
    RING_EACH (server, &config->servers, struct resource_server) {
        free(server->id);
        free(server->scope_prefix);
        free(server->name_claims);
        json_decref(server->aliases);
    }
    RING_EACH (provider, &config->providers, struct provider_options) {
        free(provider->key_prefix);
        free(provider->discovery_url);
        free(provider->algorithms);
        json_decref(provider->keys);
    }
    ring_free(&config->servers);
    ring_free(&config->providers);
}
