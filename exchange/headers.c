/* The headers exchange: a binding's arguments are compared with the message's headers, as its x-match says. The index
 * holds the headers of the message being routed, sorted once for all bindings. */
#include "core/message/table.h"
#include "exchange/exchange_type.h"

#define X_MATCH BYTES("x-match")

struct mode {
    const char *name;
    bool any;    /* One argument that matches is enough. */
    bool with_x; /* Arguments that begin with "x-" count too. */
};

/* The first is the default. */
static const struct mode modes[] = {
    {"all", false, false},
    {"any", true, false},
    {"all-with-x", false, true},
    {"any-with-x", true, true},
};

/* Returns NULL for a bad x-match, which is then in `field`. */
static const struct mode *find_mode(struct bytes arguments, struct field *field)
{
    if (!table_find(arguments, X_MATCH, field))
        return &modes[0];
    for (size_t i = 0; i < LENGTH(modes); i++)
        if (field->type == FIELD_STRING && bytes_equal(field->value, bytes_of(modes[i].name)))
            return &modes[i];
    return NULL;
}

static bool headers_check_binding(const struct binding_spec *spec, struct error *err)
{
    struct field field;
    if (find_mode(spec->arguments, &field))
        return true;
    if (field.type == FIELD_STRING)
        return error_set(err, ERROR_INVALID,
                         "Invalid x-match field value '%.*s'; expected all, any, all-with-x, or any-with-x",
                         BYTES_ARGS(field.value));
    struct buffer value = {0};
    field_format(&value, field);
    error_format(err, ERROR_INVALID, "Invalid x-match field type %s (value %.*s); expected longstr",
                 field_type_name(field.type), BYTES_ARGS(buffer_bytes(&value)));
    buffer_free(&value);
    return false;
}

static void headers_bind(void *index, struct binding_record *record)
{
    struct ring *headers = index;
    headers->item_size = sizeof(struct table_entry);
    struct field field;
    record->group = (void *)find_mode(record->binding.spec.arguments, &field);
}

static void headers_free_index(void *index)
{
    ring_free(index);
}

/* Of repeated headers, the last counts. */
static const struct field *find_header(const struct ring *headers, struct bytes key)
{
    size_t low = 0, high = headers->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct table_entry *entry = ring_at(headers, middle);
        if (bytes_compare(entry->key, key) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    const struct table_entry *last = low ? ring_at(headers, low - 1) : NULL;
    return last && bytes_equal(last->key, key) ? &last->field : NULL;
}

static bool argument_matches(struct field argument, const struct field *header)
{
    if (!header || argument.type == FIELD_VOID)
        return header != NULL;
    if (header->type != FIELD_TIMESTAMP)
        return field_equal(argument, *header);
    /* RabbitMQ takes the header's timestamp in milliseconds, and the argument as it is. */
    uint64_t milliseconds;
    if (__builtin_mul_overflow(load_u64(header->value.data), 1000, &milliseconds))
        return false;
    uint8_t scaled[sizeof milliseconds];
    put_u64(scaled, milliseconds);
    return field_equal(argument, (struct field){FIELD_TIMESTAMP, {scaled, sizeof scaled}});
}

static bool binding_matches(const struct binding_record *record, const struct ring *headers)
{
    const struct mode *mode = record->group;
    struct scanner in = scanner_of(record->binding.spec.arguments);
    struct bytes key;
    for (struct field argument; table_next(&in, &key, &argument);) {
        if (mode->with_x ? bytes_equal(key, X_MATCH) : bytes_start_with(key, BYTES("x-")))
            continue;
        if (argument_matches(argument, find_header(headers, key)) == mode->any)
            return mode->any;
    }
    return !mode->any;
}

static void headers_route(const struct exchange *exchange, const struct message *message, struct router *router)
{
    struct ring *headers = exchange->index;
    table_sort(headers, message_headers(message));
    LIST_EACH (record, &exchange->bindings, struct binding_record, binding.in_source)
        if (binding_matches(record, headers))
            router_add_match(router, record->binding.spec.destination);
}

const struct exchange_type exchange_headers = {
    .name = "headers",
    .check_binding = headers_check_binding,
    .index_size = sizeof(struct ring),
    .free_index = headers_free_index,
    .bind = headers_bind,
    .route = headers_route,
};
