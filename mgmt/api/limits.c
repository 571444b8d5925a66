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

static bool check_name(struct bytes name, const char *const *limits, struct error *err)
{
    for (size_t i = 0; limits[i]; i++)
        if (bytes_equal(name, bytes_of(limits[i])))
            return true;
    return error_set(err, ERROR_INVALID, "'%.*s' is no limit; there are '%s' and '%s'", BYTES_ARGS(name), limits[0],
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

bool limit_read(struct fields *in, struct bytes name, const char *const *limits, struct buffer *out, struct error *err)
{
    if (!check_name(name, limits, err) || (in && !fields_require(in, "value")))
        return false;
    table_add_u64(out, name, FIELD_INT64, (uint64_t)(in ? fields_integer(in, "value", NO_LIMIT) : NO_LIMIT));
    return !in || !in->failed;
}
