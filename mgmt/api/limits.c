/* The limits of vhosts and users, which are entries of their descriptions. */
#include "mgmt/definitions/entity.h"

enum { NO_LIMIT = -1 };

const char *const vhost_limits[] = {"max-connections", "max-queues", NULL};
const char *const user_limits[] = {"max-connections", "max-channels", NULL};

json_t *limits_to_json(struct bytes description, const char *const *limits)
{
    json_t *object = json_object();
    for (; *limits; limits++) {
        int64_t value = table_integer(description, bytes_of(*limits), NO_LIMIT);
        if (value >= 0)
            document_set_count(object, *limits, (uint64_t)value);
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
    return bytes_find_word(limits, name) >= 0 ||
           error_set(err, ERROR_INVALID, "'%.*s' is no limit; there are '%s' and '%s'", BYTES_ARGS(name), limits[0],
                     limits[1]);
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
            table_add_u64(out, bytes_of(*limits), FIELD_INT64, (uint64_t)fields_integer(&in, *limits, NO_LIMIT));
    return !in.failed;
}

bool limit_read(struct api_call *call, const char *const *limits)
{
    struct fields *in = &call->in;
    struct bytes name = api_part(call, PART_NAME);
    if (!check_name(name, limits, in->err) || (!api_is_delete(call) && !fields_require(in, "value")))
        return false;
    table_add_u64(&call->scratch, name, FIELD_INT64, (uint64_t)fields_integer(in, "value", NO_LIMIT));
    return !in->failed;
}
