/* A user's permissions, on vhosts and on the routing keys of topic exchanges. */
#include <ctype.h>

#include "broker/auth/user.h"
#include "broker/model/name.h"
#include "core/message/table.h"

#define CLIENT_ID_VARIABLE BYTES("{client_id}")

struct bytes permission_source(const struct permission *permission, enum access access)
{
    return table_string(permission->description, bytes_of(access_name(access)));
}

static void free_patterns(struct pattern *patterns[ACCESS_COUNT])
{
    for (enum access access = 0; access < ACCESS_COUNT; access++)
        pattern_free(patterns[access]);
}

static bool compile_patterns(struct pattern *patterns[ACCESS_COUNT], struct bytes description, struct error *err)
{
    bool ok = true;
    for (enum access access = 0; access < ACCESS_COUNT; access++) {
        struct bytes source = table_string(description, bytes_of(access_name(access)));
        /* An empty pattern would match every name, but is how operators write "nothing". */
        patterns[access] = ok ? pattern_compile(source.size ? source : BYTES("^$"), err) : NULL;
        ok = patterns[access] != NULL;
    }
    if (!ok)
        free_patterns(patterns);
    return ok;
}

bool permission_describe(struct buffer *out, const struct bytes patterns[ACCESS_COUNT], struct error *err)
{
    for (enum access access = 0; access < ACCESS_COUNT; access++)
        table_add_string(out, bytes_of(access_name(access)), patterns[access]);
    struct pattern *compiled[ACCESS_COUNT];
    if (!compile_patterns(compiled, buffer_bytes(out), err))
        return false;
    free_patterns(compiled);
    return true;
}

/* If `source` starts with the variable, takes it and adds a pattern that matches just `value`. */
static bool expand_variable(struct buffer *out, struct bytes *source, struct bytes variable, struct bytes value)
{
    if (!bytes_start_with(*source, variable))
        return false;
    *source = bytes_skip(*source, variable.size);
    for (size_t i = 0; i < value.size; i++) {
        if (ispunct(value.data[i]))
            buffer_add_u8(out, '\\');
        buffer_add_u8(out, value.data[i]);
    }
    return true;
}

static void expand_variables(struct buffer *out, struct bytes description, struct bytes user, struct bytes vhost)
{
    for (enum access access = 0; access < ACCESS_COUNT; access++) {
        struct bytes key = bytes_of(access_name(access)), source = table_string(description, key);
        size_t start = table_begin(out, key, FIELD_STRING);
        while (source.size) {
            if (expand_variable(out, &source, BYTES("{username}"), user) ||
                expand_variable(out, &source, BYTES("{vhost}"), vhost))
                continue;
            buffer_add_u8(out, source.data[0]);
            source = bytes_skip(source, 1);
        }
        buffer_end_long(out, start);
    }
}

void client_pattern_free(struct client_pattern *cache)
{
    bytes_free(cache->source);
    pattern_free(cache->compiled);
    *cache = (struct client_pattern){0};
}

/* The pattern is matched against a subscription's key, where such an id would stand for all the others. */
static bool has_wildcard(struct bytes client_id)
{
    while (client_id.size) {
        struct bytes word = bytes_take_word(&client_id, '.');
        if (bytes_equal(word, BYTES("*")) || bytes_equal(word, BYTES("#")))
            return true;
    }
    return false;
}

static void compile_for_client(struct client_pattern *cache, struct bytes source, struct bytes client_id)
{
    struct buffer expanded = {0};
    client_pattern_free(cache);
    cache->source = bytes_copy(source);
    while (source.size) {
        if (expand_variable(&expanded, &source, CLIENT_ID_VARIABLE, client_id))
            continue;
        buffer_add_u8(&expanded, source.data[0]);
        source = bytes_skip(source, 1);
    }
    cache->compiled = pattern_compile(expanded.size ? buffer_bytes(&expanded) : BYTES("^$"), &(struct error){0});
    buffer_free(&expanded);
}

bool permission_admits_key(const struct permission *permission, enum access access, struct bytes key,
                           struct bytes client_id, struct client_pattern *cache)
{
    if (!permission->templates.data || client_id.size == 0 || has_wildcard(client_id))
        return pattern_matches(permission->patterns[access], key);
    struct bytes source = table_string(permission->templates, bytes_of(access_name(access)));
    if (!cache->source.data || !bytes_equal(source, cache->source))
        compile_for_client(cache, source, client_id);
    return cache->compiled && pattern_matches(cache->compiled, key);
}

struct permission *permission_find(const struct user *user, struct permission_scope scope)
{
    struct name_pair space;
    if (scope.vhost.size > UINT8_MAX || scope.exchange.size > UINT8_MAX || scope.topic != (scope.exchange.size > 0))
        return NULL;
    return HASH_FIND(&user->permissions, name_pair(&space, scope.vhost, scope.exchange), struct permission, by_scope);
}

bool permission_put(struct user *user, struct permission_scope scope, struct bytes description, struct error *err)
{
    struct permission *permission = xcalloc(1, sizeof *permission);
    struct buffer expanded = {0};
    if (scope.topic)
        expand_variables(&expanded, description, user->name, scope.vhost);
    bool ok = compile_patterns(permission->patterns, scope.topic ? buffer_bytes(&expanded) : description, err);
    if (ok && expanded.size && memmem(expanded.data, expanded.size, CLIENT_ID_VARIABLE.data, CLIENT_ID_VARIABLE.size))
        permission->templates = bytes_copy(buffer_bytes(&expanded));
    buffer_free(&expanded);
    if (!ok) {
        free(permission);
        return false;
    }
    permission_clear(user, scope);
    struct name_pair space;
    struct bytes key = bytes_copy(name_pair(&space, scope.vhost, scope.exchange));
    permission->scope = (struct permission_scope){
        .vhost = {key.data + 1, scope.vhost.size},
        .topic = scope.topic,
        .exchange = bytes_skip(key, 1 + scope.vhost.size),
    };
    permission->description = bytes_copy(description);
    hash_add(&user->permissions, &permission->by_scope, key);
    return true;
}

void permission_clear(struct user *user, struct permission_scope scope)
{
    struct permission *found = permission_find(user, scope);
    if (found)
        permission_destroy(user, found);
    if (!scope.topic || scope.exchange.size > 0)
        return;
    HASH_EACH (permission, &user->permissions, struct permission, by_scope)
        if (permission->scope.topic && bytes_equal(permission->scope.vhost, scope.vhost))
            permission_destroy(user, permission);
}

void permission_destroy(struct user *user, struct permission *permission)
{
    hash_remove(&user->permissions, &permission->by_scope);
    free_patterns(permission->patterns);
    bytes_free(permission->by_scope.key);
    bytes_free(permission->description);
    bytes_free(permission->templates);
    free(permission);
}
