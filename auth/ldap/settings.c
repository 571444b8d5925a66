#include "auth/ldap/settings.h"

#include <arpa/inet.h>

#include "auth/setting_reader.h"

enum { LDAP_PORT = 389, DEFAULT_POOL_SIZE = 16, POOL_SIZE_MAX = 256 };
/* Milliseconds. The first leaves time for a second server before a client's handshake times out. */
enum { DEFAULT_TIMEOUT = 4000, TIMEOUT_MAX = 120000, DEFAULT_IDLE_TIMEOUT = 300000, IDLE_TIMEOUT_MAX = 86400000 };

static bool is_set_to(struct setting_reader *reader, const char *name, const char *word)
{
    const char *value = setting_text(reader, name);
    return value && strcmp(value, word) == 0;
}

static const char *read_optional(struct setting_reader *reader, const char *name)
{
    return is_set_to(reader, name, "none") ? NULL : setting_text(reader, name);
}

static uint64_t read_time(struct setting_reader *reader, const char *name, uint64_t fallback, uint64_t min,
                          uint64_t max)
{
    return is_set_to(reader, name, "infinity") ? max : setting_number(reader, name, fallback, min, max);
}

static bool is_host(const char *text)
{
    return (*text && !strpbrk(text, ":/\" ,")) || inet_pton(AF_INET6, text, &(struct in6_addr){0}) == 1;
}

static void read_servers(struct ldap_settings *settings, struct setting_reader *reader)
{
    setting_word(reader, "servers", "none");
    const struct named_value *server;
    for (size_t index = 0; (server = setting_next(reader, "servers.", &index));) {
        if (!is_host(server->value))
            setting_refuse(reader, server->name, "expected one host or address, without quotes, a scheme or a port");
        else if (settings->server_count == LDAP_SERVERS_MAX)
            setting_refuse(reader, server->name, "there may be at most %d servers", LDAP_SERVERS_MAX);
        else
            settings->servers[settings->server_count++].host = server->value;
    }
    if (!settings->server_count)
        setting_refuse(reader, "servers.1", "the back end ldap needs a server");
    settings->port = (uint16_t)setting_number(reader, "port", LDAP_PORT, 1, UINT16_MAX);
    settings->pool_size = setting_number(reader, "connection_pool_size", DEFAULT_POOL_SIZE, 1, POOL_SIZE_MAX);
    settings->timeout = read_time(reader, "timeout", DEFAULT_TIMEOUT, 1, TIMEOUT_MAX);
    settings->idle_timeout = read_time(reader, "idle_timeout", DEFAULT_IDLE_TIMEOUT, 0, IDLE_TIMEOUT_MAX);
}

static void read_tls(struct ldap_settings *settings, struct setting_reader *reader)
{
    settings->uses_ldaps = setting_word(reader, "use_ssl", "false true");
    settings->uses_starttls = setting_word(reader, "use_starttls", "false true");
    if (settings->uses_ldaps && settings->uses_starttls)
        setting_refuse(reader, "use_starttls", "it cannot go with use_ssl");
    settings->tls = setting_client_tls(reader);
    const char *name = read_optional(reader, "ssl_options.sni");
    bool announces = !is_set_to(reader, "ssl_options.sni", "none");
    struct error cause;
    for (size_t i = 0; (settings->uses_ldaps || settings->uses_starttls) && i < settings->server_count; i++) {
        struct ldap_server *server = &settings->servers[i];
        if (!tls_context_open_client(&server->tls, &settings->tls, name ? name : server->host, &cause))
            setting_refuse(reader, "ssl_options", "%s", cause.text);
        if (!announces)
            server->tls.server_name = NULL;
    }
}

/* Double quotes are part of a value, and no DN or bind name begins with one. */
static const char *read_name(struct setting_reader *reader, const char *key, enum ldap_variable variables_end)
{
    const char *value = read_optional(reader, key);
    struct error cause;
    if (value && (*value == '"' || !*value))
        setting_refuse(reader, key, "expected a name without double quotes");
    else if (value && !ldap_template_check(bytes_of(value), variables_end, &cause))
        setting_refuse(reader, key, "%s", cause.text);
    return value;
}

static struct ldap_account read_account(struct setting_reader *reader, const char *key)
{
    char dn_key[32], password_key[32];
    snprintf(dn_key, sizeof dn_key, "%s.user_dn", key);
    snprintf(password_key, sizeof password_key, "%s.password", key);
    struct ldap_account account = {.kind = setting_word(reader, key, "as_user anon"), .key = key};
    account.dn = read_name(reader, dn_key, 0);
    account.password = setting_password(reader, password_key);
    if (!account.dn && !account.password)
        return account;
    if (!account.dn || !account.password || !*account.password || setting_text(reader, key))
        setting_refuse(reader, key, "expected either as_user or anon, or both .user_dn and a .password");
    account.kind = BIND_AS_SERVICE;
    return account;
}

static void read_binds(struct ldap_settings *settings, struct setting_reader *reader)
{
    const char *dn_pattern = read_name(reader, "user_dn_pattern", VARIABLE_USER_DN);
    const char *bind_pattern = read_name(reader, "user_bind_pattern", VARIABLE_USER_DN);
    settings->dn_pattern = dn_pattern ? dn_pattern : "${username}";
    settings->bind_pattern = bind_pattern ? bind_pattern : settings->dn_pattern;
    const char *attribute = settings->lookup_attribute = read_optional(reader, "dn_lookup_attribute");
    settings->lookup_base = read_name(reader, "dn_lookup_base", 0);
    if (attribute && !ldap_is_attribute_name(bytes_of(attribute)))
        setting_refuse(reader, "dn_lookup_attribute", "'%s' is not the name of an attribute", attribute);
    if (attribute && !settings->lookup_base)
        setting_refuse(reader, "dn_lookup_attribute", "it needs dn_lookup_base");
    const char *group_base = read_name(reader, "group_lookup_base", 0);
    settings->group_base = group_base ? group_base : settings->lookup_base;
    settings->lookup_account = read_account(reader, "dn_lookup_bind");
    settings->query_account = read_account(reader, "other_bind");
}

static bool has_nested_groups(const struct ldap_query *query)
{
    for (; query; query = query->next)
        if (query->form == FORM_IN_GROUP_NESTED || has_nested_groups(query->operands))
            return true;
    return false;
}

static struct ldap_query *read_query(const struct ldap_settings *settings, struct setting_reader *reader,
                                     const char *key, bool is_of_tags)
{
    const char *text = setting_text(reader, key);
    struct ldap_query *query;
    struct error cause;
    if (is_of_tags ? !ldap_query_parse_tags(bytes_of(text ? text : "[]"), &query, &cause)
                   : !ldap_query_parse(bytes_of(text ? text : "{constant, true}"), &query, &cause))
        setting_refuse(reader, key, "%s", cause.text);
    if (!settings->group_base && has_nested_groups(query))
        setting_refuse(reader, key, "in_group_nested needs group_lookup_base or dn_lookup_base");
    return query;
}

bool ldap_settings_read(struct ldap_settings *settings, const struct ring *keys, struct error *err)
{
    struct setting_reader reader = setting_reader_of("auth_ldap", keys, err);
    *settings = (struct ldap_settings){.logs = setting_word(&reader, "log", "false true network network_unsafe")};
    read_servers(settings, &reader);
    read_tls(settings, &reader);
    read_binds(settings, &reader);
    settings->vhost_query = read_query(settings, &reader, "queries.vhost_access", false);
    settings->resource_query = read_query(settings, &reader, "queries.resource_access", false);
    settings->topic_query = read_query(settings, &reader, "queries.topic_access", false);
    settings->tag_queries = read_query(settings, &reader, "queries.tags", true);
    return setting_reader_finish(&reader);
}

void ldap_settings_free(struct ldap_settings *settings)
{
    for (size_t i = 0; i < settings->server_count; i++)
        tls_context_close(&settings->servers[i].tls);
    ldap_query_free(settings->vhost_query);
    ldap_query_free(settings->resource_query);
    ldap_query_free(settings->topic_query);
    ldap_query_free(settings->tag_queries);
}
