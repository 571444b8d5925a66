#include "mgmt/http/sign_on.h"

#include "auth/oauth2/key_rules.h"

#define FAMILY "management.oauth_resource_servers."

static const struct key_rule rules[] = {
    {"id label oauth_client_id oauth_client_secret oauth_scopes oauth_provider_url "
     "oauth_authorization_endpoint_params. oauth_token_endpoint_params.",
     NULL},
    {"oauth_metadata_url", HTTPS_URL},
    {"oauth_initiated_logon_type", "sp_initiated idp_initiated"},
    {"oauth_response_type", "code"},
    {"disabled", "true false"},
    {0},
};

/* The keys that are given for one resource server. */
struct client_draft {
    const struct sign_on_options *options;
    struct bytes group;
};

static const char *find(const struct client_draft *draft, const char *key, const char *fallback)
{
    const char *value = named_values_find(&draft->options->resources, "%.*s.%s", BYTES_ARGS(draft->group), key);
    return value ? value : fallback;
}

/* A group is named by the server's ID, or has that as its key `id`. */
static struct bytes id_of(const struct client_draft *draft)
{
    const char *id = find(draft, "id", NULL);
    return id ? bytes_of(id) : draft->group;
}

static struct client_draft draft_for(const struct sign_on_options *options, const char *resource)
{
    for (size_t i = 0; i < options->resources.count; i++) {
        struct client_draft draft = {options, named_values_new_group(&options->resources, i)};
        if (bytes_equal(id_of(&draft), bytes_of(resource)))
            return draft;
    }
    return (struct client_draft){options, BYTES("")};
}

static bool check_keys(const struct sign_on_options *options, const struct oauth2_config *config, struct error *err)
{
    RING_EACH (setting, &options->resources, const struct named_value) {
        struct bytes name = bytes_of(setting->name);
        struct bytes id = id_of(&(struct client_draft){options, bytes_take_word(&name, '.')});
        bool is_known = false;
        RING_EACH (server, &config->servers, const struct resource_server)
            is_known |= bytes_equal(id, bytes_of(server->id));
        if (!key_rules_check(rules, FAMILY, setting, name, err))
            return false;
        if (!is_known)
            return error_set(err, ERROR_SYNTAX, FAMILY "%s: auth_oauth2 has no resource server with the ID '%.*s'",
                             setting->name, BYTES_ARGS(id));
    }
    return true;
}

/* A server's own parameters replace the common ones. */
static struct buffer encode_parameters(const struct client_draft *draft, const char *family, const struct ring *common)
{
    struct buffer query = {0};
    char *prefix = xformat("%.*s.%s.", BYTES_ARGS(draft->group), family);
    RING_EACH (setting, &draft->options->resources, const struct named_value)
        if (bytes_start_with(bytes_of(setting->name), bytes_of(prefix)))
            provider_add_parameter(&query, setting->name + strlen(prefix), bytes_of(setting->value));
    free(prefix);
    if (query.size)
        return query;
    RING_EACH (setting, common, const struct named_value)
        provider_add_parameter(&query, setting->name, bytes_of(setting->value));
    return query;
}

static struct provider_options choose_provider(const struct client_draft *draft, const struct provider_options *backend)
{
    const char *url = find(draft, "oauth_provider_url", draft->options->provider_url);
    const char *metadata = find(draft, "oauth_metadata_url", draft->options->metadata_url);
    struct provider_options chosen = *backend;
    /* The back end checks the issuer of every token that results. */
    chosen.verifies_issuer = false;
    chosen.issuer = url ? url : backend->issuer;
    if (metadata)
        chosen.discovery_url = xstrdup(metadata);
    else if (url && !(backend->issuer && strcmp(url, backend->issuer) == 0))
        chosen.discovery_url = provider_discovery_url(url, NULL, BYTES(""));
    else if (backend->discovery_url)
        chosen.discovery_url = xstrdup(backend->discovery_url);
    return chosen;
}

static bool check_client(const struct sign_on_client *client, struct error *err)
{
    const char *url = client->options.issuer;
    if (!is_https_url(bytes_of(url)) &&
        !(client->is_idp_initiated && bytes_start_with(bytes_of(url), BYTES("http://"))))
        return error_set(err, ERROR_SYNTAX,
                         "management.oauth_provider_url: expected an address that begins with https://, not '%s'", url);
    return client->is_idp_initiated || is_https_url(bytes_of(client->options.discovery_url)) ||
           error_set(err, ERROR_SYNTAX, "management.oauth_metadata_url: expected an address that begins with https://");
}

/* As in RabbitMQ, a server for which no client or no provider is configured is left out. */
static bool add_client(struct sign_on *sign_on, const struct sign_on_options *options, const char *resource,
                       const struct provider_options *provider, struct loop *loop, struct error *err)
{
    struct client_draft draft = draft_for(options, resource);
    const char *id = find(&draft, "oauth_client_id", options->client_id);
    const char *type = find(&draft, "oauth_initiated_logon_type", options->is_idp_initiated ? "idp_initiated" : "");
    bool is_idp_initiated = strcmp(type, "idp_initiated") == 0;
    bool has_provider = provider->issuer || find(&draft, "oauth_provider_url", options->provider_url);
    if (strcmp(find(&draft, "disabled", ""), "true") == 0 || (!id && !is_idp_initiated) || !has_provider)
        return true;
    struct sign_on_client *client = &sign_on->clients[sign_on->client_count++];
    *client = (struct sign_on_client){
        resource,
        find(&draft, "label", NULL),
        id,
        /* The common secret belongs to the common client, and must not go to another's provider. */
        find(&draft, "oauth_client_secret",
             !options->client_id || (id && strcmp(id, options->client_id) == 0) ? options->client_secret : NULL),
        find(&draft, "oauth_scopes", options->scopes),
        is_idp_initiated,
        encode_parameters(&draft, "oauth_authorization_endpoint_params", &options->authorization_parameters),
        encode_parameters(&draft, "oauth_token_endpoint_params", &options->token_parameters),
        .options = choose_provider(&draft, provider),
    };
    provider_open(&client->provider, &client->options, loop, sign_on->http, false);
    return check_client(client, err);
}

bool sign_on_open(struct sign_on *sign_on, const struct sign_on_options *options, const struct oauth2_config *config,
                  struct reactor *reactor, struct error *err)
{
    *sign_on = (struct sign_on){0};
    if (!options->is_enabled)
        return true;
    if (!config)
        return error_set(err, ERROR_SYNTAX, "management.oauth_enabled needs oauth2 among the auth_backends");
    if (!check_keys(options, config, err))
        return false;
    sign_on->clients = xcalloc(config->servers.count, sizeof *sign_on->clients);
    sign_on->http = http_client_open(reactor);
    RING_EACH (server, &config->servers, const struct resource_server)
        if (!add_client(sign_on, options, server->id, ring_at(&config->providers, server->provider), &reactor->loop,
                        err))
            return false;
    return sign_on->client_count || error_set(err, ERROR_SYNTAX,
                                              "management.oauth_enabled needs management.oauth_client_id, and "
                                              "auth_oauth2.issuer or management.oauth_provider_url");
}

void sign_on_close(struct sign_on *sign_on)
{
    for (size_t i = 0; i < sign_on->client_count; i++) {
        struct sign_on_client *client = &sign_on->clients[i];
        provider_close(&client->provider);
        free(client->options.discovery_url);
        buffer_free(&client->authorization_parameters);
        buffer_free(&client->token_parameters);
    }
    http_client_close(sign_on->http);
    free(sign_on->clients);
    *sign_on = (struct sign_on){0};
}

bool sign_on_has_portal(const struct sign_on *sign_on)
{
    for (size_t i = 0; i < sign_on->client_count; i++)
        if (sign_on->clients[i].is_idp_initiated)
            return true;
    return false;
}
