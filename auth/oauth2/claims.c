#include "auth/oauth2/claims.h"

#include "auth/oauth2/grants.h"
#include "core/base/hash.h"

enum { QUOTED_SIZE_MAX = 100, TAGS_SIZE_MAX = 4 * KIB, SCOPES_MAX = 10000 };

struct rights_draft {
    const struct resource_server *server;
    const struct jwt *token;
    struct buffer tags, grants;
    size_t scope_count;
};

/* Many claims are either one value or a list of values. */
static size_t count_of(const json_t *value)
{
    return json_is_array(value) ? json_array_size(value) : value != NULL;
}

static const json_t *item_of(const json_t *value, size_t index)
{
    return json_is_array(value) ? json_array_get(value, index) : value;
}

/* ---- Audience and issuer ---- */

static bool names_audience(const json_t *audience, struct bytes id)
{
    if (json_is_string(audience))
        return bytes_has_word(document_bytes(audience), ' ', id);
    for (size_t i = 0; i < json_array_size(audience); i++)
        if (bytes_equal(document_bytes(json_array_get(audience, i)), id))
            return true;
    return false;
}

const struct resource_server *claims_find_audience(const struct oauth2_config *config, const struct jwt *token,
                                                   struct error *err)
{
    const json_t *audience = json_object_get(token->claims, "aud");
    const struct resource_server *found = NULL;
    RING_EACH (server, &config->servers, const struct resource_server) {
        if (!names_audience(audience, bytes_of(server->id)))
            continue;
        if (found) {
            error_format(err, ERROR_DENIED, "the token's audience names two resource servers, '%s' and '%s'", found->id,
                         server->id);
            return NULL;
        }
        found = server;
    }
    if (!found && !config->verifies_audience && config->servers.count == 1)
        return ring_first(&config->servers);
    struct bytes first = document_bytes(item_of(audience, 0));
    first.size = MIN(first.size, QUOTED_SIZE_MAX);
    if (!found)
        error_format(err, ERROR_DENIED, "the token's audience ('%.*s'%s) names no resource server", BYTES_ARGS(first),
                     count_of(audience) > 1 ? " and others" : "");
    return found;
}

bool claims_check_issuer(const struct provider_options *provider, const struct jwt *token, struct error *err)
{
    struct bytes issuer = jwt_claim(token, BYTES("iss"));
    if (provider_accepts_issuer(provider, issuer))
        return true;
    issuer.size = MIN(issuer.size, QUOTED_SIZE_MAX);
    return error_set(err, ERROR_DENIED, "the token's issuer is '%.*s', not '%s'", BYTES_ARGS(issuer), provider->issuer);
}

/* ---- Scopes ---- */

static void apply_scope(struct rights_draft *draft, struct bytes scope)
{
    struct bytes prefix = bytes_of(draft->server->scope_prefix);
    if (++draft->scope_count > SCOPES_MAX || !bytes_start_with(scope, prefix))
        return;
    scope = bytes_skip(scope, prefix.size);
    if (!bytes_start_with(scope, BYTES("tag:"))) {
        grants_add(&draft->grants, scope, draft->token);
        return;
    }
    /* A space would make two tags of one. */
    struct bytes tag = bytes_skip(scope, strlen("tag:"));
    if (tag.size && !memchr(tag.data, ' ', tag.size) && draft->tags.size <= TAGS_SIZE_MAX &&
        !bytes_has_word(buffer_bytes(&draft->tags), ' ', tag))
        buffer_format(&draft->tags, "%s%.*s", draft->tags.size ? " " : "", BYTES_ARGS(tag));
}

static void add_scope(struct rights_draft *draft, const char *owner, struct bytes name)
{
    char *scope = xformat("%s%s%.*s", owner, *owner ? "." : "", BYTES_ARGS(name));
    apply_scope(draft, bytes_of(scope));
    for (struct bytes rest = document_bytes(json_object_get(draft->server->aliases, scope)); rest.size;)
        apply_scope(draft, bytes_take_word(&rest, ' '));
    free(scope);
}

/* Takes a list, or a string with spaces between the scopes. `owner` is a resource server's ID, or empty. */
static void add_scopes(struct rights_draft *draft, const char *owner, const json_t *value)
{
    for (struct bytes rest = document_bytes(value); rest.size;)
        add_scope(draft, owner, bytes_take_word(&rest, ' '));
    for (size_t i = 0; i < json_array_size(value); i++)
        add_scope(draft, owner, document_bytes(json_array_get(value, i)));
}

/* An object holds the scopes of each resource server under its ID, and without that as their prefix. */
static void add_claim(struct rights_draft *draft, const json_t *value)
{
    add_scopes(draft, "", value);
    add_scopes(draft, draft->server->id, json_object_get(value, draft->server->id));
}

/* A path has dots between its steps, and leads through every item of a list. A claim whose own name has dots, as the
 * namespaced claims of Auth0 do, is found too. */
static void add_claims_at(struct rights_draft *draft, const json_t *object, struct bytes path)
{
    const json_t *whole = json_object_getn(object, (const char *)path.data, path.size);
    if (whole) {
        add_claim(draft, whole);
        return;
    }
    struct bytes step = bytes_take_word(&path, '.');
    const json_t *next = json_object_getn(object, (const char *)step.data, step.size);
    for (size_t i = 0; path.size && i < count_of(next); i++)
        add_claims_at(draft, item_of(next, i), path);
}

/* ---- Rich authorization requests (RFC 9396) ---- */

/* A location is as in "cluster:finance/vhost:production/queue:orders-*". Gives NULL data if it lacks the attribute. */
static struct bytes attribute_of(struct bytes location, struct bytes name)
{
    struct bytes found = {0};
    while (location.size) {
        struct bytes rest = bytes_take_word(&location, '/');
        if (bytes_equal(bytes_take_word(&rest, ':'), name) && rest.size)
            found = bytes_take_word(&rest, ':');
    }
    return found;
}

static struct bytes or_any(struct bytes pattern)
{
    return pattern.data ? pattern : BYTES("*");
}

static void add_location(struct rights_draft *draft, struct bytes location, const json_t *actions)
{
    const char *id = draft->server->id;
    struct bytes queue = attribute_of(location, BYTES("queue")), exchange = attribute_of(location, BYTES("exchange"));
    if (!grant_pattern_matches(attribute_of(location, BYTES("cluster")), bytes_of(id), draft->token) ||
        (queue.data && exchange.data && !bytes_equal(queue, exchange)))
        return;
    struct bytes vhost = or_any(attribute_of(location, BYTES("vhost"))), name = or_any(queue.data ? queue : exchange),
                 key = or_any(attribute_of(location, BYTES("routing-key")));
    for (size_t i = 0; i < count_of(actions) && draft->scope_count <= SCOPES_MAX; i++) {
        struct bytes action = document_bytes(item_of(actions, i));
        struct buffer scope = {0};
        if (bytes_has_word(BYTES("administrator monitoring management policymaker"), ' ', action))
            buffer_format(&scope, "%s.tag:%.*s", id, BYTES_ARGS(action));
        else if (bytes_has_word(BYTES("configure write read"), ' ', action))
            buffer_format(&scope, "%s.%.*s:%.*s/%.*s/%.*s", id, BYTES_ARGS(action), BYTES_ARGS(vhost), BYTES_ARGS(name),
                          BYTES_ARGS(key));
        apply_scope(draft, buffer_bytes(&scope));
        buffer_free(&scope);
    }
}

static void add_authorization_details(struct rights_draft *draft)
{
    const json_t *details = json_object_get(draft->token->claims, "authorization_details");
    for (size_t i = 0; draft->server->type && i < json_array_size(details); i++) {
        const json_t *detail = json_array_get(details, i), *locations = json_object_get(detail, "locations");
        if (!bytes_equal(document_bytes(json_object_get(detail, "type")), bytes_of(draft->server->type)))
            continue;
        for (size_t place = 0; place < count_of(locations); place++)
            add_location(draft, document_bytes(item_of(locations, place)), json_object_get(detail, "actions"));
    }
}

/* ---- The user ---- */

static struct bytes find_name(const struct resource_server *server, const struct jwt *token)
{
    for (struct bytes rest = bytes_of(server->name_claims); rest.size;) {
        struct bytes name = jwt_claim(token, bytes_take_word(&rest, ' '));
        if (name.size)
            return name;
    }
    return BYTES("unknown");
}

bool claims_read_identity(const struct resource_server *server, const struct jwt *token, struct user_identity *identity,
                          struct error *err)
{
    struct rights_draft draft = {server, .token = token};
    add_scopes(&draft, "", json_object_get(token->claims, "scope"));
    add_claims_at(&draft, token->claims, BYTES("authorization.permissions.scopes"));
    for (struct bytes paths = bytes_of(server->scope_claims); paths.size;)
        add_claims_at(&draft, token->claims, bytes_take_word(&paths, ' '));
    add_authorization_details(&draft);
    bool fits =
        draft.scope_count <= SCOPES_MAX && draft.grants.size <= GRANTS_SIZE_MAX && draft.tags.size <= TAGS_SIZE_MAX;
    if (fits)
        *identity = (struct user_identity){bytes_copy(find_name(server, token)), bytes_copy(buffer_bytes(&draft.tags)),
                                           .context = bytes_copy(buffer_bytes(&draft.grants)),
                                           .realm = hash_stable(bytes_of(server->id))};
    buffer_free(&draft.tags);
    buffer_free(&draft.grants);
    return fits ||
           error_set(err, ERROR_DENIED, "the token has more than %d scopes, %d bytes of permissions or %d of tags",
                     SCOPES_MAX, GRANTS_SIZE_MAX, TAGS_SIZE_MAX);
}
