/* The keys under object_store. No message repeats a value, because a URL that is refused may hold a password. */
#include "server/config/config_steps.h"
#include "store/object/s3_credentials.h"
#include "store/object/s3_url.h"

#define LOWER_CASE_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"
#define LETTERS_AND_DIGITS LOWER_CASE_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

static bool refuse(const struct config_file *file, const char *key, const char *cause, struct error *err)
{
    const char *origin = "";
    RING_EACH (entry, &file->entries, const struct config_entry)
        if (bytes_equal(entry->key, bytes_of(key)))
            origin = entry->origin;
    return error_set(err, ERROR_SYNTAX, "%s: %s: %s", origin, key, cause);
}

static bool is_word(const char *text, const char *characters, size_t size_max)
{
    size_t size = strspn(text, characters);
    return size > 0 && size <= size_max && !text[size];
}

/* Returns NULL unless the text starts with the scheme. */
static char *after_scheme(char *url, const char *scheme)
{
    return strncmp(url, scheme, strlen(scheme)) == 0 ? url + strlen(scheme) : NULL;
}

static void trim_slashes(char *text)
{
    for (size_t size = strlen(text); size > 0 && text[size - 1] == '/'; size--)
        text[size - 1] = 0;
}

/* Servers and proxies normalise empty and relative parts of a path, which would break the signature. */
static bool is_prefix(struct bytes prefix)
{
    if (prefix.size > S3_PREFIX_SIZE_MAX || bytes_utf8_prefix(prefix) < prefix.size)
        return false;
    for (size_t i = 0; i < prefix.size; i++)
        if (prefix.data[i] < ' ' || prefix.data[i] == 0x7F)
            return false;
    while (prefix.size)
        if (bytes_start_with(BYTES(".."), bytes_take_word(&prefix, '/')))
            return false;
    return true;
}

/* Returns the cause of a refusal, or NULL. */
static const char *split_url(struct object_store_config *store)
{
    trim_slashes(store->url);
    const char *path = after_scheme(store->url, "file://"), *location = after_scheme(store->url, "s3://");
    if (path && path[0] == '/') {
        store->directory = xstrdup(path);
        return NULL;
    }
    if (!location)
        return "expected s3://BUCKET, s3://BUCKET/PREFIX or file:///DIRECTORY";
    struct bytes prefix = bytes_of(location), bucket = bytes_take_word(&prefix, '/');
    store->bucket = xformat("%.*s", BYTES_ARGS(bucket));
    store->prefix = xformat("%.*s", BYTES_ARGS(prefix));
    if (!is_word(store->bucket, LETTERS_AND_DIGITS ".-_", S3_BUCKET_SIZE_MAX) || store->bucket[0] == '.')
        return "expected a bucket's name of letters, digits, '.', '-' and '_'";
    if (!is_prefix(prefix))
        return "expected a prefix of at most 512 bytes of UTF-8, without control characters, and with no part that is "
               "empty, '.' or '..'";
    return NULL;
}

static bool check_endpoint(char *endpoint, bool *is_address)
{
    trim_slashes(endpoint);
    const char *host = after_scheme(endpoint, "https://");
    if (!host && !(host = after_scheme(endpoint, "http://")))
        return false;
    size_t size = strspn(host, LETTERS_AND_DIGITS ".-_");
    *is_address = strspn(host, "0123456789.") == size;
    if (host[0] == '[') {
        size = 1 + strspn(host + 1, "0123456789abcdefABCDEF:.");
        if (size == 1 || host[size++] != ']')
            return false;
    }
    uint64_t port;
    return size > 0 && (!host[size] || (host[size] == ':' && bytes_to_u64(bytes_of(host + size + 1), &port) &&
                                        port > 0 && port <= UINT16_MAX));
}

static bool is_region(const char *text)
{
    return is_word(text, LETTERS_AND_DIGITS "-_", S3_REGION_SIZE_MAX);
}

static bool find_region(struct object_store_config *store, struct error *err)
{
    static const char *const variables[] = {"AWS_REGION", "AWS_DEFAULT_REGION"};
    for (size_t i = 0; i < LENGTH(variables) && !store->region; i++) {
        const char *value = getenv(variables[i]);
        if (!value || !*value)
            continue;
        if (!is_region(value))
            return error_set(err, ERROR_SYNTAX, "%s: expected a region, such as us-east-1", variables[i]);
        store->region = xstrdup(value);
    }
    if (!store->region)
        store->region = xstrdup("us-east-1");
    return true;
}

static bool check_access_key(const struct object_store_config *store, const struct config_file *file, struct error *err)
{
    static const char *const keys[] = {"object_store.access_key_id", "object_store.secret_access_key"};
    const char *values[] = {store->access_key_id, store->secret_access_key};
    for (size_t i = 0; i < LENGTH(keys); i++) {
        if (values[i] && !s3_credential_is_valid(bytes_of(values[i])))
            return refuse(file, keys[i], "expected printable ASCII characters without spaces", err);
        if (values[i] && !values[1 - i]) {
            char cause[64];
            snprintf(cause, sizeof cause, "needs %s too", keys[1 - i]);
            return refuse(file, keys[i], cause, err);
        }
    }
    return true;
}

bool config_resolve_object_store(struct object_store_config *store, const struct config_file *file, struct error *err)
{
    const char *cause = store->url ? split_url(store) : NULL;
    bool is_address = false;
    if (cause)
        return refuse(file, "object_store.url", cause, err);
    if (store->endpoint && !check_endpoint(store->endpoint, &is_address))
        return refuse(file, "object_store.endpoint", "expected http://HOST or https://HOST, perhaps with a port", err);
    if (is_address && store->path_style == 0)
        return refuse(file, "object_store.path_style", "must be true if the endpoint is an IP address", err);
    if (store->region && !is_region(store->region))
        return refuse(file, "object_store.region", "expected a region, such as us-east-1", err);
    if (!check_access_key(store, file, err))
        return false;
    if (!store->bucket)
        return true;
    /* The wildcard in Amazon's certificates matches only a bucket whose name is a single DNS label. */
    if (store->path_style < 0)
        store->path_style = store->endpoint || !is_word(store->bucket, LOWER_CASE_AND_DIGITS "-", S3_BUCKET_SIZE_MAX);
    return find_region(store, err);
}

void config_free_object_store(struct object_store_config *store)
{
    free(store->directory);
    free(store->bucket);
    free(store->prefix);
}
