#include "broker/user.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>

#include "base/logger.h"
#include "broker/broker.h"
#include "message/table.h"

enum { SALT_SIZE = 4 };

#define HASH_KEY BYTES("password_hash")
#define ALGORITHM_KEY BYTES("hashing_algorithm")
#define TAGS_KEY BYTES("tags")

/* The first is for new passwords. */
static const struct {
    const char *name;
    const EVP_MD *(*digest)(void);
} algorithms[] = {
    {"rabbit_password_hashing_sha256", EVP_sha256},
    {"rabbit_password_hashing_sha512", EVP_sha512},
    {"rabbit_password_hashing_md5", EVP_md5},
};

const char *access_name(enum access access)
{
    static const char *const names[ACCESS_COUNT] = {"configure", "write", "read"};
    return names[access];
}

/* `hash` holds the salt, and gets the digest after it. Returns the size of both. */
static size_t hash_password(const EVP_MD *digest, uint8_t hash[SALT_SIZE + EVP_MAX_MD_SIZE], struct bytes password)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    unsigned size = 0;
    if (!context || !EVP_DigestInit_ex(context, digest, NULL) || !EVP_DigestUpdate(context, hash, SALT_SIZE) ||
        !EVP_DigestUpdate(context, password.data, password.size) ||
        !EVP_DigestFinal_ex(context, hash + SALT_SIZE, &size))
        logger_error("OpenSSL cannot compute %s, so no such password can be checked", EVP_MD_get0_name(digest));
    EVP_MD_CTX_free(context);
    return size ? SALT_SIZE + size : 0;
}

void user_describe_password(struct buffer *out, struct bytes password)
{
    uint8_t hash[SALT_SIZE + EVP_MAX_MD_SIZE];
    random_fill(hash, SALT_SIZE);
    table_add_string(out, HASH_KEY, (struct bytes){hash, hash_password(algorithms[0].digest(), hash, password)});
    table_add_string(out, ALGORITHM_KEY, bytes_of(algorithms[0].name));
}

void user_describe_tags(struct buffer *out, struct bytes tags)
{
    table_add_string(out, TAGS_KEY, tags);
}

bool user_check_password(const struct user *user, struct bytes password)
{
    struct bytes description = user ? user->description : BYTES("");
    struct bytes stored = table_string(description, HASH_KEY);
    const EVP_MD *digest = algorithms[0].digest();
    for (size_t i = 0; i < LENGTH(algorithms); i++)
        if (bytes_equal(table_string(description, ALGORITHM_KEY), bytes_of(algorithms[i].name)))
            digest = algorithms[i].digest();
    uint8_t hash[SALT_SIZE + EVP_MAX_MD_SIZE] = {0};
    put_bytes(hash, (struct bytes){stored.data, MIN(stored.size, SALT_SIZE)});
    size_t size = hash_password(digest, hash, password);
    return password.size > 0 && size > 0 && stored.size == size && CRYPTO_memcmp(hash, stored.data, size) == 0;
}

bool user_has_tag(const struct user *user, struct bytes tag)
{
    for (struct bytes rest = table_string(user->description, TAGS_KEY); rest.size;)
        if (bytes_equal(bytes_take_word(&rest, ' '), tag))
            return true;
    return false;
}

struct user *user_find(const struct broker *broker, struct bytes name)
{
    return HASH_FIND(&broker->users, name, struct user, by_name);
}

void user_put(struct broker *broker, struct bytes name, struct bytes description)
{
    struct user *user = user_find(broker, name);
    if (!user) {
        user = xcalloc(1, sizeof *user);
        user->name = bytes_copy(name);
        hash_add(&broker->users, &user->by_name, user->name);
    }
    struct buffer merged = {0};
    table_add_merged(&merged, user->description, description);
    bytes_free(user->description);
    user->description = buffer_bytes(&merged);
}

void user_destroy(struct broker *broker, struct user *user)
{
    HASH_EACH (permission, &user->permissions, struct permission, by_vhost)
        permission_destroy(user, permission);
    hash_remove(&broker->users, &user->by_name);
    bytes_free(user->name);
    bytes_free(user->description);
    free(user);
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

struct permission *permission_find(const struct user *user, struct bytes vhost)
{
    return HASH_FIND(&user->permissions, vhost, struct permission, by_vhost);
}

bool permission_put(struct user *user, struct bytes vhost, struct bytes description, struct error *err)
{
    struct permission *permission = xcalloc(1, sizeof *permission), *old = permission_find(user, vhost);
    if (!compile_patterns(permission->patterns, description, err)) {
        free(permission);
        return false;
    }
    if (old)
        permission_destroy(user, old);
    permission->vhost = bytes_copy(vhost);
    permission->description = bytes_copy(description);
    hash_add(&user->permissions, &permission->by_vhost, permission->vhost);
    return true;
}

void permission_destroy(struct user *user, struct permission *permission)
{
    hash_remove(&user->permissions, &permission->by_vhost);
    free_patterns(permission->patterns);
    bytes_free(permission->vhost);
    bytes_free(permission->description);
    free(permission);
}
