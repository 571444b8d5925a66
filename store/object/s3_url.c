#include "store/object/s3_url.h"

#include "core/base/percent.h"

struct s3_address s3_address_of(const struct s3_location *location)
{
    const char *bucket = location->bucket;
    char *endpoint =
        location->endpoint ? xstrdup(location->endpoint) : xformat("https://s3.%s.amazonaws.com", location->region);
    int scheme_size = (int)(strcspn(endpoint, ":") + strlen("://"));
    struct s3_address address = {
        .origin = location->path_style ? xstrdup(endpoint)
                                       : xformat("%.*s%s.%s", scheme_size, endpoint, bucket, endpoint + scheme_size),
        .bucket_path = location->path_style ? xformat("/%s", bucket) : xstrdup(""),
        .prefix = xformat("%s%s", location->prefix, *location->prefix ? "/" : "")};
    free(endpoint);
    return address;
}

void s3_address_free(struct s3_address *address)
{
    free(address->origin);
    free(address->bucket_path);
    free(address->prefix);
}

static void add_encoded(struct buffer *url, struct bytes text)
{
    buffer_commit(url, percent_encode(buffer_reserve(url, PERCENT_ESCAPE_SIZE * text.size), text));
}

static void add_path(struct buffer *url, const char *path)
{
    for (const char *slash; (slash = strchr(path, '/')); path = slash + 1) {
        add_encoded(url, (struct bytes){(const uint8_t *)path, (size_t)(slash - path)});
        buffer_add_u8(url, '/');
    }
    add_encoded(url, bytes_of(path));
}

static void add_parameter(struct buffer *url, const char *key, const char *prefix, const char *name)
{
    if (!*prefix && !*name)
        return;
    buffer_format(url, "&%s=", key);
    add_encoded(url, bytes_of(prefix));
    add_encoded(url, bytes_of(name));
}

static void add_listing(struct buffer *url, const struct s3_address *address, const struct object_request *request)
{
    /* Keys are asked for in encoded form, because they may have characters that XML cannot carry. */
    buffer_format(url, "%s?encoding-type=url&list-type=2&max-keys=%d", *address->bucket_path ? "" : "/",
                  OBJECT_LIST_MAX);
    add_parameter(url, "prefix", address->prefix, request->name.text);
    /* A name before the prefix excludes nothing, and would make SeaweedFS ignore the prefix. */
    if (strcmp(request->after.text, request->name.text) < 0 || !*request->after.text)
        return;
    add_parameter(url, "start-after", address->prefix, request->after.text);
    /* No key that extends a name of the full size would fit, so the highest code point skips them all. */
    if (strlen(request->after.text) == OBJECT_NAME_SIZE - 1)
        add_encoded(url, BYTES("\xF4\x8F\xBF\xBF"));
}

char *s3_url_of(const struct s3_address *address, const struct object_request *request)
{
    struct buffer url = {0};
    buffer_format(&url, "%s%s", address->origin, address->bucket_path);
    if (request->operation == OBJECT_LIST) {
        add_listing(&url, address, request);
    } else {
        buffer_add_u8(&url, '/');
        add_path(&url, address->prefix);
        add_path(&url, request->name.text);
    }
    buffer_add_u8(&url, 0);
    return (char *)url.data;
}
