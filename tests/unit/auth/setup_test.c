/* The keys of the chain and of the back ends that ask a server. Opening contacts none. */
#include "auth/chain_setup.h"
#include "core/base/named_value.h"
#include "support/captured_log.h"
#include "support/literals.h"

static struct error err;

/* Takes lines of `family.key=value`, for the families b (auth_backends), c, l and h. Returns the links, or NULL. */
static const char *open_chain(const char *lines)
{
    struct auth_settings settings;
    struct ring *families[] = {&settings.backends, &settings.cache, &settings.ldap, &settings.http, &settings.oauth2};
    for (size_t i = 0; i < LENGTH(families); i++)
        *families[i] = RING_OF(struct named_value);
    for (struct bytes rest = bytes_of(lines); rest.size;) {
        struct bytes line = bytes_take_word(&rest, '\n');
        int family = bytes_find_word((const char *[]){"b", "c", "l", "h", NULL}, bytes_take_word(&line, '.'));
        struct bytes name = bytes_take_word(&line, '=');
        named_values_add(families[family], name, line);
    }
    struct reactor reactor;
    struct auth_chain chain;
    struct buffer links = {0};
    reactor_open(&reactor);
    bool ok = auth_chain_open(&chain, &reactor, &settings, &err);
    for (const struct auth_link *link = chain.links; ok && link < chain.links + chain.link_count; link++)
        buffer_format(&links, "%s%s/%s ", link->authn.cache ? "cached " : "", auth_source_name(link->authn),
                      auth_source_name(link->authz));
    auth_chain_close(&chain);
    reactor_close(&reactor);
    for (size_t i = 0; i < LENGTH(families); i++)
        named_values_clear(families[i]);
    return ok ? escaped(literal_keep(&links)) : NULL;
}

#define LDAP "b.1=ldap\nl.servers.1=ldap.invalid\n"
#define HTTP "b.1=http\nh.user_path=https://http.invalid/user\n"

Test(chain_setup, links_are_in_the_order_of_their_numbers)
{
    cr_assert_str_eq(open_chain(""), "internal/internal ");
    cr_assert_str_eq(open_chain(LDAP "b.10=cache\nb.9.authz=internal\nb.9.authn=rabbit_auth_backend_ldap\n"
                                     "c.cached_backend=http\nh.user_path=http://http.invalid\nl.timeout=infinity"),
                     "ldap/ldap ldap/internal cached http/http ");
}

Test(chain_setup, a_bad_key_is_named)
{
    static const char *const cases[][2] = {
        {"b.1=kerberos", "auth_backends.1: 'kerberos' is not one of"},
        {"b.1.authz=internal", "auth_backends.1.authz needs auth_backends.1.authn"},
        {"b.1=cache\nc.cached_backend=cache", "auth_cache.cached_backend: 'cache'"},
        {"c.cache_ttl=soon", "auth_cache.cache_ttl"},
        {"b.1=ldap", "auth_ldap.servers.1: the back end ldap needs a server"},
        {"b.1=ldap\nl.server.1=a", "auth_ldap.server.1: the key is unknown"},
        {LDAP "l.servers.2=ldap://a", "auth_ldap.servers.2: expected one host"},
        {LDAP "l.port=0", "auth_ldap.port: expected a number from 1 to 65535"},
        {LDAP "l.use_ssl=true\nl.use_starttls=true", "auth_ldap.use_starttls: it cannot go with use_ssl"},
        {LDAP "l.use_ssl=true\nl.ssl_options.cacertfile=/nonexistent", "auth_ldap.ssl_options: /nonexistent"},
        {LDAP "l.ssl_options.crl_check=true", "auth_ldap.ssl_options.crl_check: 'true' is not among"},
        {LDAP "l.user_dn_pattern=cn=${user}", "auth_ldap.user_dn_pattern: there is no variable ${user}"},
        {LDAP "l.user_dn_pattern=\"cn=${username}\"", "without double quotes"},
        {LDAP "l.dn_lookup_attribute=mail", "it needs dn_lookup_base"},
        {LDAP "l.other_bind.user_dn=cn=a\nl.other_bind.password=", "auth_ldap.other_bind: expected either"},
        {LDAP "l.other_bind.user_dn=cn=a\nl.other_bind.password=encrypted:x", "encrypted values are not supported"},
        {LDAP "l.queries.vhost_access={'not', {in_group_nested, \"a\"}}", "needs group_lookup_base"},
        {"b.1=http", "auth_http.user_path: expected a URL"},
        {HTTP "h.vhost_path=file:///a", "auth_http.vhost_path: expected a URL"},
        {HTTP "h.http_method=put", "auth_http.http_method: 'put' is not among the supported values: get post"},
        {HTTP "h.ssl_options.certfile=/nonexistent", "auth_http.ssl_options: /nonexistent"},
        {HTTP "h.ssl_options.sni=a", "auth_http.ssl_options.sni: the key is unknown or not supported"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        cr_assert_null(open_chain(cases[i][0]), "accepted %s", cases[i][0]);
        assert_contains(err.text, "%s", cases[i][1]);
    }
}
