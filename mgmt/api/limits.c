/* The limits of vhosts and users, which are entries of their descriptions. */
#include "mgmt/definitions/entity.h"

/* Any negative value means no limit. One that was asked for is stored as one less, so that it can be read back. */
enum { NOT_SET = -1 };

const char *const vhost_limits[] = {"max-connections", "max-queues", "max-storage-bytes", "max-publish-rate", NULL};
const char *const user_limits[] = {"max-connections", "max-channels", NULL};

json_t *limits_to_json(struct bytes description, const char *const *limits)
{
    json_t *object = json_object();
    for (; *limits; limits++) {
        int64_t value = table_integer(description, bytes_of(*limits), NOT_SET);
        if (value != NOT_SET)
            json_object_set_new(object, *limits, json_integer(value < 0 ? value + 1 : value));
    }
    return object;
}

json_t *limits_row(const char *kind, struct bytes name, struct bytes description, const char *const *limits)
{
    json_t *value = limits_to_json(description, limits);
    if (json_object_size(value))
        return json_pack("{so so}", kind, document_text(name), "value", value);
    json_decref(value);
    return NULL;
}

static bool check_name(struct bytes name, const char *const *limits, struct error *err)
{
    if (bytes_find_word(limits, name) >= 0)
        return true;
    error_format(err, ERROR_INVALID, "'%.*s' is no limit; there are '%s'", BYTES_ARGS(name), *limits);
    while (*++limits)
        error_format(err, ERROR_INVALID, "%s%s '%s'", err->text, limits[1] ? "," : " and", *limits);
    return false;
}

static void add_limit(struct buffer *out, struct bytes name, struct fields *in, const char *key)
{
    int64_t value = fields_integer(in, key, NOT_SET);
    table_add_u64(out, name, FIELD_INT64,
                  (uint64_t)(value < 0 && value > INT64_MIN && fields_get(in, key) ? value - 1 : value));
}

bool limits_read(json_t *object, const char *const *limits, bool whole, struct buffer *out, struct error *err)
{
    /* An empty array is how some releases of RabbitMQ write an empty object. */
    if (!json_is_object(object) && !(json_is_array(object) && json_array_size(object) == 0))
        return error_set(err, ERROR_INVALID, "the limits must be an object");
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (!check_name(bytes_of(json_object_iter_key(at)), limits, err))
            return false;
    struct fields in = {.object = object, .err = err};
    for (; *limits; limits++)
        if (whole || fields_get(&in, *limits))
            add_limit(out, bytes_of(*limits), &in, *limits);
    return !in.failed;
}

bool limit_read(struct api_call *call, const char *const *limits)
{
    struct fields *in = &call->in;
    struct bytes name = api_part(call, PART_NAME);
    if (!check_name(name, limits, in->err) || (!api_is_delete(call) && !fields_require(in, "value")))
        return false;
    add_limit(&call->scratch, name, in, "value");
    return !in->failed;
}
