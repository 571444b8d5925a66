#include "policy/equivalence.h"

bool equivalent_word(const char *name, struct bytes received, struct bytes current, const char *label,
                     struct error *err)
{
    if (bytes_equal(received, current))
        return true;
    return error_set(err, ERROR_INVALID, "inequivalent arg '%s' for %s: received '%.*s' but current is '%.*s'", name,
                     label, BYTES_ARGS(received), BYTES_ARGS(current));
}

bool equivalent_flag(const char *name, bool received, bool current, const char *label, struct error *err)
{
    return equivalent_word(name, bytes_of(received ? "true" : "false"), bytes_of(current ? "true" : "false"), label,
                           err);
}

/* RabbitMQ names the type only when the other side is absent. */
static void describe(struct buffer *out, const struct field *field, const struct field *other)
{
    if (!field) {
        buffer_add(out, BYTES("none"));
        return;
    }
    buffer_add(out, other ? BYTES("'") : BYTES("the value '"));
    field_format(out, *field);
    buffer_add(out, BYTES("'"));
    if (!other)
        buffer_format(out, " of type '%s'", field_type_name(field->type));
}

bool equivalent_field(struct bytes key, const struct field *received, const struct field *current, const char *label,
                      struct error *err)
{
    if (received && current ? field_equal(*received, *current) : received == current)
        return true;
    struct buffer text = {0};
    describe(&text, received, current);
    buffer_add(&text, BYTES(" but current is "));
    describe(&text, current, received);
    error_format(err, ERROR_INVALID, "inequivalent arg '%.*s' for %s: received %.*s", BYTES_ARGS(key), label,
                 BYTES_ARGS(buffer_bytes(&text)));
    buffer_free(&text);
    return false;
}

bool equivalent_argument(struct bytes key, struct bytes received, struct bytes current, const char *label,
                         struct error *err)
{
    struct field ours, theirs;
    return equivalent_field(key, table_find(received, key, &theirs) ? &theirs : NULL,
                            table_find(current, key, &ours) ? &ours : NULL, label, err);
}
