/* settings.h: the auth_ldap keys. Ownership: texts are borrowed from the configuration.
 * Threading: they never change, so any thread may read them. */
#pragma once

#include "auth/ldap/query.h"
#include "core/tls/tls_context.h"

enum { LDAP_SERVERS_MAX = 16 };

struct ldap_account {
    enum { BIND_AS_USER, BIND_ANONYMOUSLY, BIND_AS_SERVICE } kind;
    const char *key; /* For errors. */
    const char *dn, *password;
};

struct ldap_settings {
    struct ldap_server {
        const char *host;
        struct tls_context tls;
    } servers[LDAP_SERVERS_MAX];
    size_t server_count, pool_size;
    uint16_t port;
    uint64_t timeout, idle_timeout; /* Milliseconds. */
    bool uses_ldaps, uses_starttls, logs;
    struct tls_options tls;

    const char *dn_pattern, *bind_pattern;
    const char *lookup_attribute, *lookup_base; /* NULL without a lookup. */
    const char *group_base;
    struct ldap_account lookup_account, query_account;
    struct ldap_query *vhost_query, *resource_query, *topic_query, *tag_queries;
};

/* `keys` holds struct named_value. The settings need ldap_settings_free() after a failure too. */
bool ldap_settings_read(struct ldap_settings *settings, const struct ring *keys, struct error *err);
void ldap_settings_free(struct ldap_settings *settings);
