/* The targets for what the OAuth 2 back end parses: tokens, and a provider's key set and discovery document. */
#include "auth/oauth2/claims.h"
#include "auth/oauth2/grants.h"
#include "auth/oauth2/key_rules.h"
#include "auth/oauth2/signature.h"
#include "core/json/base64.h"
#include "fuzz/fuzz.h"

/* The generator of P-256, which is a valid public key. */
#define EC_KEY                                                                                                         \
    "{\"kid\":\"a\",\"kty\":\"EC\",\"crv\":\"P-256\",\"x\":\"axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpY\","           \
    "\"y\":\"T-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU\"}"
#define SIGNATURE "axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpYxfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpYA"

static const struct oauth2_config *sample_config(void)
{
    static const char *const lines[][2] = {
        {"resource_server_id", "r"},    {"resource_server_type", "t"},
        {"issuer", "https://a"},        {"additional_scopes_key", "roles realm.roles"},
        {"resource_servers.s.id", "s"}, {"scope_aliases.ops", "r.tag:monitoring r.read:{vhost}/{sub}*"},
    };
    static struct ring settings = {.item_size = sizeof(struct named_value)};
    static struct oauth2_config config;
    if (settings.count)
        return &config;
    for (size_t i = 0; i < LENGTH(lines); i++)
        named_values_add(&settings, bytes_of(lines[i][0]), bytes_of(lines[i][1]));
    cr_assert(oauth2_config_read(&config, &settings, &(struct error){0}));
    return &config;
}

/* Describing the grants and compiling the description must give the same grants. */
static void check_grants(struct bytes grants, const struct jwt *token)
{
    struct buffer text = {0}, again = {0};
    for (enum access_subject subject = 0; subject <= ACCESS_TO_ALL_TOPICS; subject++)
        grants_allow(grants, &(struct access_question){subject, ACCESS_READ, BYTES("v"), BYTES("ann-v"),
                                                       .routing_key = BYTES("a.b")});
    grants_describe(grants, &text);
    for (struct bytes rest = buffer_bytes(&text); rest.size;)
        grants_add(&again, bytes_take_word(&rest, ' '), token);
    cr_assert(bytes_equal(grants, buffer_bytes(&again)));
    buffer_free(&text);
    buffer_free(&again);
}

/* The claims are read although the signature fails, so that they are reached at all. */
static void read_token(struct bytes text)
{
    const struct oauth2_config *config = sample_config();
    const struct resource_server *server;
    struct user_identity identity = {0};
    struct jwt token;
    struct error err;
    if (jwt_parse(&token, text, &err) && (server = claims_find_audience(config, &token, &err))) {
        json_t *key = json_loads(EC_KEY, 0, NULL);
        cr_assert(!signature_verify(&token, key, &err));
        json_decref(key);
        jwt_check_times(&token, 1000, &(uint64_t){0}, &err);
        claims_check_issuer(ring_first(&config->providers), &token, &err);
        if (claims_read_identity(server, &token, &identity, &err))
            check_grants(identity.context, &token);
    }
    user_identity_free(&identity);
    jwt_free(&token);
}

/* The input is tried as a token, and as a header and claims on two lines, which then get encoded. */
static void run_token(struct bytes input)
{
    struct buffer text = {0};
    read_token(input);
    base64url_encode(&text, bytes_take_word(&input, '\n'));
    buffer_add_u8(&text, '.');
    base64url_encode(&text, input);
    buffer_add(&text, BYTES("." SIGNATURE));
    read_token(buffer_bytes(&text));
    buffer_free(&text);
}

static void seed_token(void)
{
    static const char *const seeds[] = {
        "eyJhbGciOiJFUzI1NiJ9.eyJhdWQiOiJyIn0." SIGNATURE,
        "{\"alg\":\"ES256\"}\n{\"aud\":\"r\",\"exp\":1000.5,\"nbf\":1,\"iss\":\"https://a/\",\"sub\":\"ann\","
        "\"scope\":\"ops r.read:%2F/*-{vhost}/a+{sub}* r.tag:a\"}",
        "{\"alg\":\"RS256\"}\n{\"aud\":[\"x\",\"s\"],\"roles\":{\"s\":[\"write:*/"
        "*\"]},\"realm\":[{\"roles\":[\"ops\"]}],"
        "\"authorization\":{\"permissions\":[{\"scopes\":[\"s.configure:a/b\"]}]}}",
        "{}\n{\"aud\":\"r\",\"authorization_details\":[{\"type\":\"t\",\"actions\":[\"read\",\"monitoring\"],"
        "\"locations\":[\"cluster:*r/vhost:v/queue:q*/routing-key:k\"]}]}",
    };
    for (size_t i = 0; i < LENGTH(seeds); i++)
        fuzz_seed_bytes(bytes_of(seeds[i]));
}

static void try_key(const json_t *key)
{
    static const char *const tokens[] = {"eyJhbGciOiJFUzI1NiJ9.e30." SIGNATURE, "eyJhbGciOiJSUzI1NiJ9.e30." SIGNATURE,
                                         "eyJhbGciOiJIUzI1NiJ9.e30." SIGNATURE};
    cr_assert(!json_object_get(key, "k"));
    for (size_t i = 0; i < LENGTH(tokens); i++) {
        struct jwt token;
        struct error err;
        cr_assert(jwt_parse(&token, bytes_of(tokens[i]), &err) && !signature_verify(&token, key, &err));
        jwt_free(&token);
    }
}

static void run_provider(struct bytes input)
{
    struct error err;
    json_t *document = provider_parse_answer(input, &err), *value;
    json_t *endpoints = provider_read_discovery(ring_first(&sample_config()->providers), document, &err);
    json_t *keys = signing_keys_from_document(document, &err);
    const char *name;
    json_object_foreach (endpoints, name, value)
        cr_assert(is_https_url(document_bytes(value)));
    json_object_foreach (keys, name, value)
        try_key(value);
    json_decref(keys);
    json_decref(endpoints);
    json_decref(document);
}

static void seed_provider(void)
{
    fuzz_seed_bytes(
        BYTES("{\"issuer\":\"https://a\",\"jwks_uri\":\"https://a/k\",\"token_endpoint\":\"https://a/t\"}"));
    fuzz_seed_bytes(BYTES("{\"keys\":[" EC_KEY "]}"));
    fuzz_seed_bytes(BYTES("{\"keys\":[{\"kid\":\"b\",\"kty\":\"RSA\",\"use\":\"sig\",\"alg\":\"RS256\",\"e\":\"AQAB\","
                          "\"k\":\"a\",\"n\":\"" SIGNATURE SIGNATURE SIGNATURE SIGNATURE "\"}]}"));
}

const struct fuzz_target fuzz_token = {"token", run_token, seed_token, false};
const struct fuzz_target fuzz_provider = {"provider", run_provider, seed_provider, false};
