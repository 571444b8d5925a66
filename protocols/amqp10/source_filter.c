/* The filters of a source, as the arguments that a stream takes from its consumers. */
#include "core/message/amqp10_field.h"
#include "protocols/amqp10/link.h"

enum filter_value { VALUE_OFFSET, VALUE_STRINGS, VALUE_BOOLEAN, VALUE_STRING, VALUE_MAP };

static const struct filter_kind {
    const char *descriptor;
    uint64_t code; /* The descriptor as a number, or zero if it has none. */
    enum filter_value value;
    const char *argument;
} kinds[] = {
    {"rabbitmq:stream-offset-spec", 0, VALUE_OFFSET, "x-stream-offset"},
    {"rabbitmq:stream-filter", 0, VALUE_STRINGS, "x-stream-filter"},
    {"rabbitmq:stream-match-unfiltered", 0, VALUE_BOOLEAN, "x-stream-match-unfiltered"},
    {"amqp:sql-filter", 0x120, VALUE_STRING, "x-stream-sql-filter"},
    {"amqp:properties-filter", 0x173, VALUE_MAP, "x-stream-properties-filter"},
    {"amqp:application-properties-filter", 0x174, VALUE_MAP, "x-stream-application-properties-filter"},
};

static const struct filter_kind *find_kind(const struct amqp10_value *descriptor)
{
    for (const struct filter_kind *kind = kinds; kind < kinds + LENGTH(kinds); kind++)
        if (descriptor->code == AMQP10_ULONG ? kind->code && descriptor->number == kind->code
                                             : bytes_equal(descriptor->bytes, bytes_of(kind->descriptor)))
            return kind;
    return NULL;
}

static bool fits(const struct filter_kind *kind, const struct amqp10_value *value)
{
    bool is_text = value->code == AMQP10_STRING || value->code == AMQP10_SYMBOL;
    switch (kind->value) {
    case VALUE_OFFSET:
        return value->code != AMQP10_BINARY;
    case VALUE_STRINGS:
        return is_text || value->code == AMQP10_LIST || value->code == AMQP10_ARRAY;
    case VALUE_BOOLEAN:
        return value->code == AMQP10_BOOLEAN;
    case VALUE_STRING:
        return is_text;
    default:
        return value->code == AMQP10_MAP;
    }
}

/* A map stays encoded, so that its values keep their types. */
static bool add_filter(struct buffer *arguments, const struct filter_kind *kind, struct amqp10_value value)
{
    size_t size = arguments->size;
    if (!fits(kind, &value) || table_find(buffer_bytes(arguments), bytes_of(kind->argument), &(struct field){0}))
        return false;
    if (value.code == AMQP10_ULONG)
        value.number = MIN(value.number, INT64_MAX);
    if (kind->value == VALUE_MAP)
        table_add(arguments, bytes_of(kind->argument), (struct field){FIELD_BINARY, value.bytes});
    else if (!amqp10_add_header(arguments, bytes_of(kind->argument), &value))
        return false;
    return arguments->size > size;
}

struct source_filter amqp10_scan_filter(struct scanner *in)
{
    struct source_filter filter;
    amqp10_scan(in, &filter.key);
    /* Some clients leave the descriptor out, and have it only as the key. */
    filter.descriptor = filter.key;
    struct scanner ahead = *in;
    if (scan_u8(&ahead) == AMQP10_DESCRIBED)
        amqp10_scan_as(&ahead, scan_u8(&ahead), &filter.descriptor);
    amqp10_scan(in, &filter.value);
    return filter;
}

bool amqp10_add_filters(struct buffer *arguments, struct bytes filter_set, struct error *err)
{
    for (struct scanner in = scanner_of(filter_set); in.rest.size;) {
        struct source_filter filter = amqp10_scan_filter(&in);
        if (in.failed)
            return error_set(err, ERROR_BAD_FRAME, "the source's filters are malformed");
        const struct filter_kind *kind = find_kind(&filter.descriptor);
        if (!kind)
            return error_set(err, ERROR_UNSUPPORTED, "filter '%.*s' is of a kind that is not supported",
                             BYTES_ARGS(filter.key.bytes));
        if (!add_filter(arguments, kind, filter.value))
            return error_set(err, ERROR_SYNTAX, "filter '%.*s' has a value of the wrong type, or is a second %s",
                             BYTES_ARGS(filter.key.bytes), kind->descriptor);
    }
    return true;
}
