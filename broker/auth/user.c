#include "broker/auth/user.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>

#include "broker/model/state.h"
#include "core/base/logger.h"
#include "core/message/table.h"

enum { SALT_SIZE = 4 };

const char *const password_algorithm_names[] = {"rabbit_password_hashing_sha256", "rabbit_password_hashing_sha512",
                                                "rabbit_password_hashing_md5", NULL};
static const EVP_MD *(*const digests[])(void) = {EVP_sha256, EVP_sha512, EVP_md5};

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

bool user_check_new_password(struct bytes password, const struct password_rules *rules, struct error *err)
{
    if (password.size < (size_t)rules->min_length)
        return error_set(err, ERROR_INVALID, "minimum required password length is %" PRId64, rules->min_length);
    return !rules->pattern || pattern_matches_secret(rules->pattern, password) ||
           error_set(err, ERROR_INVALID, "provided password does not match the validator regular expression");
}

void user_describe_password(struct buffer *out, struct bytes password, const struct password_rules *rules)
{
    uint8_t hash[SALT_SIZE + EVP_MAX_MD_SIZE];
    random_fill(hash, SALT_SIZE);
    table_add_string(out, USER_PASSWORD_HASH,
                     (struct bytes){hash, hash_password(digests[rules->algorithm](), hash, password)});
    table_add_string(out, USER_HASHING_ALGORITHM, bytes_of(password_algorithm_names[rules->algorithm]));
}

bool user_describe_hash(struct buffer *out, struct bytes hash, struct bytes algorithm, struct error *err)
{
    int index = algorithm.size ? bytes_find_word(password_algorithm_names, algorithm) : 0;
    if (index < 0)
        return error_set(err, ERROR_INVALID, "unknown hashing algorithm '%.*s'", BYTES_ARGS(algorithm));
    table_add_string(out, USER_PASSWORD_HASH, hash);
    table_add_string(out, USER_HASHING_ALGORITHM, bytes_of(password_algorithm_names[index]));
    return true;
}

void user_describe_tags(struct buffer *out, struct bytes tags)
{
    table_add_string(out, USER_TAGS, tags);
}

bool user_check_password(const struct user *user, struct bytes password)
{
    struct bytes description = user ? user->description : BYTES("");
    struct bytes stored = table_string(description, USER_PASSWORD_HASH);
    int algorithm = bytes_find_word(password_algorithm_names, table_string(description, USER_HASHING_ALGORITHM));
    const EVP_MD *digest = digests[MAX(algorithm, 0)]();

    /* The same work for every attempt, also on a user who does not exist or has no password. */
    uint8_t hash[SALT_SIZE + EVP_MAX_MD_SIZE], wanted[sizeof hash] = {0};
    put_bytes(wanted, (struct bytes){stored.data, MIN(stored.size, sizeof wanted)});
    memcpy(hash, wanted, SALT_SIZE);
    size_t size = hash_password(digest, hash, password);
    return CRYPTO_memcmp(hash, wanted, size) == 0 && size > 0 && stored.size == size && password.size > 0;
}

struct bytes user_tags(const struct user *user)
{
    return table_string(user->description, USER_TAGS);
}

struct user *user_find(const struct broker *broker, struct bytes name)
{
    return HASH_FIND(&broker->users, name, struct user, by_name);
}

void user_put(struct broker *broker, struct bytes name, uint64_t id, struct bytes description)
{
    struct user *user = user_find(broker, name);
    if (!user) {
        user = xcalloc(1, sizeof *user);
        user->name = bytes_copy(name);
        user->id = id;
        hash_add(&broker->users, &user->by_name, user->name);
    }
    table_update(&user->description, description);
}

void user_destroy(struct broker *broker, struct user *user)
{
    HASH_EACH (permission, &user->permissions, struct permission, by_scope)
        permission_destroy(user, permission);
    hash_remove(&broker->users, &user->by_name);
    bytes_free(user->name);
    bytes_free(user->description);
    free(user);
}
