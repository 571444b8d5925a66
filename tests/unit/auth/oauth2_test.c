#include "auth/oauth2/claims.h"
#include "auth/oauth2/grants.h"
#include "auth/oauth2/signature.h"
#include "core/base/named_value.h"
#include "core/json/base64.h"
#include "support/literals.h"

static json_t *parsed;

static void free_parsed(void)
{
    json_decref(parsed);
    parsed = NULL;
}

TestSuite(oauth2, .fini = free_parsed);

/* Takes ' for ". The result lasts until the next call. */
static json_t *parse(const char *text)
{
    char *copy = xstrdup(text);
    for (char *quote; (quote = strchr(copy, '\''));)
        *quote = '"';
    free_parsed();
    parsed = json_loads(copy, 0, NULL);
    cr_assert(parsed, "%s", text);
    free(copy);
    return parsed;
}

static bool allows(const char *scope, const char *claims, struct access_question question)
{
    struct buffer grants = {0};
    grants_add(&grants, bytes_of(scope), &(struct jwt){.claims = parse(claims)});
    bool is_allowed = grants_allow(buffer_bytes(&grants), &question);
    buffer_free(&grants);
    return is_allowed;
}

static bool may_read(const char *scope, const char *claims, const char *vhost, const char *queue)
{
    return allows(scope, claims,
                  (struct access_question){ACCESS_TO_QUEUE, ACCESS_READ, bytes_of(vhost), .name = bytes_of(queue)});
}

static bool matches_by_definition(const char *pattern, const char *text)
{
    if (*pattern == '*')
        return matches_by_definition(pattern + 1, text) || (*text && matches_by_definition(pattern, text + 1));
    return *pattern == *text && (!*text || matches_by_definition(pattern + 1, text + 1));
}

/* Each number from 1 gives another word. */
static void spell(char *out, unsigned number, const char *letters)
{
    for (unsigned base = (unsigned)strlen(letters); --number; number = (number - 1) / base + 1)
        *out++ = letters[(number - 1) % base];
    *out = '\0';
}

Test(oauth2, wildcards_match_by_their_definition)
{
    char pattern[16], text[16];
    for (unsigned i = 1; i <= 364; i++)
        for (unsigned j = 1; j <= 127; j++) {
            spell(pattern, i, "ab*");
            spell(text, j, "ab");
            if (grant_pattern_matches(bytes_of(pattern), bytes_of(text), &(struct jwt){0}) !=
                matches_by_definition(pattern, text))
                cr_assert_fail("'%s' and '%s'", pattern, text);
        }
}

Test(oauth2, a_variable_never_widens_a_scope)
{
    cr_assert(may_read("read:*/{sub}", "{'sub': '*'}", "v", "*"));
    cr_assert_not(may_read("read:*/{sub}", "{'sub': '*'}", "v", "q"));
    cr_assert(may_read("read:*/{sub}-*", "{'sub': 'a+b/%41'}", "v", "a+b/%41-1"));
    cr_assert(may_read("read:*/*{vhost}", "{}", "aa", "aaa"));
    cr_assert_not(may_read("read:*/{vhost}", "{}", "*", "q"));
    const char *lacking[] = {"{}", "{'sub': ''}", "{'sub': 1}"};
    for (size_t i = 0; i < LENGTH(lacking); i++)
        cr_assert_not(may_read("read:*/{sub}*", lacking[i], "v", "sub"));
}

Test(oauth2, a_broken_scope_grants_nothing)
{
    const char *broken[] = {"read:*/{sub", "read:*/%", "read:*/%4", "read:*/%zz", "read:*", "read:*/*/*/*", "Read:*/*"};
    for (size_t i = 0; i < LENGTH(broken); i++)
        cr_assert_not(
            allows(broken[i], "{'sub': 'a'}", (struct access_question){ACCESS_TO_VHOST, .vhost = BYTES("v")}));
}

Test(oauth2, only_a_bare_wildcard_spares_the_check_of_each_routing_key)
{
    struct access_question question = {ACCESS_TO_ALL_TOPICS, ACCESS_WRITE, BYTES("v"), .name = BYTES("x")};
    cr_assert(allows("write:v/x/*", "{}", question));
    cr_assert_not(allows("write:v/x", "{}", question) || allows("write:v/x/", "{}", question) ||
                  allows("write:v/x/*a", "{}", question) || allows("read:v/x/*", "{}", question));
}

Test(oauth2, times_may_be_fractional_and_an_issuer_s_clock_may_be_a_little_ahead)
{
    static const struct {
        const char *claims;
        uint64_t lifetime;
    } cases[] = {{"{'exp': 1000.5}", 500},
                 {"{'exp': 1001, 'nbf': 1030}", 1000},
                 {"{'exp': 1e300}", 3153600000000},
                 {"{'exp': 1000}", 0},
                 {"{'exp': -1e300}", 0},
                 {"{'exp': '2000'}", 0},
                 {"{'exp': 2000, 'nbf': 1031}", 0},
                 {"{'exp': 2000, 'nbf': null}", 0}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        uint64_t lifetime = 0;
        bool ok = jwt_check_times(&(struct jwt){.claims = parse(cases[i].claims)}, 1000, &lifetime, &(struct error){0});
        cr_assert(ok == (cases[i].lifetime > 0) && lifetime == cases[i].lifetime, "%s", cases[i].claims);
    }
}

static bool can_parse(const char *claims, const char *end)
{
    struct buffer text = {0};
    buffer_add(&text, BYTES("e30."));
    base64url_encode(&text, bytes_of(claims));
    buffer_add(&text, bytes_of(end));
    struct jwt token;
    bool ok = jwt_parse(&token, buffer_bytes(&text), &(struct error){0});
    jwt_free(&token);
    buffer_free(&text);
    return ok;
}

Test(oauth2, a_token_has_three_parts_and_no_repeated_claim)
{
    cr_assert(can_parse("{\"a\":\"???~~~\"}", ".c2ln") && can_parse("{}", ".c2ln\r\n"));
    cr_assert_not(can_parse("{\"a\":1,\"a\":2}", ".c2ln") || can_parse("[]", ".c2ln") || can_parse("", ".c2ln") ||
                  can_parse("{\"a\":\"\\u0000\"}", ".c2ln") || can_parse("{}", "") || can_parse("{}", ".a.b.c"));
}

Test(oauth2, a_downloaded_key_is_never_a_shared_secret_or_one_for_encryption)
{
    struct error err;
    json_t *keys =
        signing_keys_from_document(parse("{'keys': [{'kid': 'a', 'kty': 'RSA', 'n': 'n', 'k': 's', 'd': 'd'},"
                                         "{'kid': 'b', 'kty': 'oct', 'k': 's'}, 7,"
                                         "{'kid': 'a', 'kty': 'RSA', 'use': 'enc'}]}"),
                                   &err);
    cr_assert(json_equal(keys, parse("{'a': {'kty': 'RSA', 'n': 'n'}}")));
    json_decref(keys);
    cr_assert_null(signing_keys_from_document(parse("{'keys': []}"), &err));
}

Test(oauth2, discovery_needs_the_right_issuer_and_ignores_plain_http)
{
    struct provider_options options = {.issuer = "https://a", .verifies_issuer = true};
    struct error err;
    cr_assert_null(provider_read_discovery(&options, parse("{'issuer': 'https://ab'}"), &err));
    json_t *found = provider_read_discovery(
        &options,
        parse("{'issuer': 'https://a/', 'jwks_uri': 'http://a/k', 'token_endpoint': 'https://a/t',"
              "'authorization_endpoint': 'javascript:1'}"),
        &err);
    cr_assert(json_equal(found, parse("{'token_endpoint': 'https://a/t'}")));
    json_decref(found);
}

/* Takes "key=value" with commas between. */
static bool configure(struct oauth2_config *config, struct ring *settings, const char *lines, struct error *err)
{
    *settings = RING_OF(struct named_value);
    for (struct bytes rest = bytes_of(lines); rest.size;) {
        struct bytes value = bytes_take_word(&rest, ','), name = bytes_take_word(&value, '=');
        named_values_add(settings, name, value);
    }
    return oauth2_config_read(config, settings, err);
}

#define BASIC "resource_server_id=r,issuer=https://a,"

Test(oauth2, a_setting_that_cannot_work_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"", "needs auth_oauth2.resource_server_id"},
        {"resource_server_id=r", "set one of auth_oauth2.issuer"},
        {BASIC "isuer=a", "auth_oauth2.isuer is an unknown key"},
        {BASIC "algorithms.1=HS256", "auth_oauth2.algorithms.1: 'HS256' is not among"},
        {BASIC "https.crl_check=true", "auth_oauth2.https.crl_check"},
        {BASIC "https.depth=2", "auth_oauth2.https.depth"},
        {BASIC "oauth_providers.p.issuer=http://b", "auth_oauth2.oauth_providers.p.issuer"},
        {BASIC "resource_servers.s.oauth_provider_id=p", "auth_oauth2.oauth_providers.p.issuer"},
        {BASIC "resource_servers.s.id=r", "two resource servers have the ID 'r'"},
        {BASIC "scope_aliases.1.alias=a", "auth_oauth2.scope_aliases.1.alias"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct oauth2_config config;
        struct ring settings;
        struct error err;
        cr_assert_not(configure(&config, &settings, cases[i][0], &err), "%s", cases[i][0]);
        cr_assert(strstr(err.text, cases[i][1]), "%s", err.text);
        oauth2_config_free(&config);
        named_values_clear(&settings);
    }
}

Test(oauth2, a_server_inherits_the_root_s_settings_and_its_rights_are_bounded)
{
    struct oauth2_config config;
    struct ring settings;
    struct error err;
    cr_assert(configure(&config, &settings,
                        BASIC
                        "scope_prefix=,additional_scopes_key=https://a.test/roles,scope_aliases.ops=tag:b read:v/*,"
                        "preferred_username_claims.10=sub,preferred_username_claims.9=upn,"
                        "resource_servers.s.id=api://s",
                        &err),
              "%s", err.text);
    struct jwt token = {.claims = parse("{'aud': 'api://s', 'sub': '1', 'upn': 'ann', 'https://a.test/roles': ['ops'],"
                                        "'scope': ['tag:a', 'tag:a', 'tag:x administrator']}")};
    const struct resource_server *server = claims_find_audience(&config, &token, &err);
    struct user_identity identity;
    cr_assert(server && config.providers.count == 1 && claims_read_identity(server, &token, &identity, &err));
    assert_bytes(identity.name, BYTES("ann"));
    assert_bytes(identity.tags, BYTES("a b"));
    user_identity_free(&identity);
    for (int i = 0; i < 4000; i++)
        json_array_append_new(json_object_get(token.claims, "scope"), json_string("ops"));
    cr_assert_not(claims_read_identity(server, &token, &identity, &err));
    oauth2_config_free(&config);
    named_values_clear(&settings);
}
