#include "core/json/fields.h"

#include <math.h>

#include "core/json/base64.h"

struct fields fields_of(const json_t *object, struct error *err)
{
    if (!json_is_object(object))
        error_format(err, ERROR_INVALID, "expected a JSON object");
    return (struct fields){object, err, !json_is_object(object)};
}

json_t *fields_get(const struct fields *in, const char *key)
{
    json_t *value = json_object_get(in->object, key);
    return json_is_null(value) ? NULL : value;
}

void fields_refuse(struct fields *in, const char *key, const char *expected)
{
    if (!in->failed)
        error_format(in->err, ERROR_INVALID, "'%s' must be %s", key, expected);
    in->failed = true;
}

bool fields_require(struct fields *in, const char *key)
{
    bool present = fields_get(in, key) != NULL;
    if (!present)
        fields_refuse(in, key, "given");
    return present;
}

struct bytes fields_string(struct fields *in, const char *key, const char *fallback)
{
    const json_t *value = fields_get(in, key);
    if (!value && fallback)
        return bytes_of(fallback);
    if (fields_require(in, key) && !json_is_string(value))
        fields_refuse(in, key, "a string");
    return document_bytes(value);
}

struct bytes fields_name(struct fields *in, const char *key, const char *fallback)
{
    struct bytes name = fields_string(in, key, fallback);
    if (name.size <= UINT8_MAX)
        return name;
    fields_refuse(in, key, "at most 255 bytes");
    return BYTES("");
}

size_t fields_word(struct fields *in, const char *key, const char *const *words)
{
    int index = bytes_find_word(words, fields_string(in, key, FIELD_REQUIRED));
    if (index >= 0)
        return (size_t)index;
    struct buffer expected = {0};
    for (size_t i = 0; words[i]; i++)
        buffer_format(&expected, "%s%s", i ? ", " : "one of ", words[i]);
    buffer_add_u8(&expected, 0);
    fields_refuse(in, key, (const char *)expected.data);
    buffer_free(&expected);
    return 0;
}

size_t fields_optional_word(struct fields *in, const char *key, const char *const *words)
{
    return fields_get(in, key) ? fields_word(in, key, words) : 0;
}

bool fields_boolean(struct fields *in, const char *key, bool fallback)
{
    const json_t *value = fields_get(in, key);
    if (json_is_true(value) || bytes_equal(document_bytes(value), BYTES("true")))
        return true;
    if (value && !json_is_false(value) && !bytes_equal(document_bytes(value), BYTES("false")))
        fields_refuse(in, key, "true or false");
    return !value && fallback;
}

int64_t fields_integer(struct fields *in, const char *key, int64_t fallback)
{
    const json_t *value = fields_get(in, key);
    if (!value || json_is_integer(value))
        return value ? json_integer_value(value) : fallback;
    struct bytes text = document_bytes(value);
    bool negative = bytes_start_with(text, BYTES("-"));
    uint64_t number;
    if (bytes_to_u64(bytes_skip(text, negative), &number) && number <= INT64_MAX)
        return negative ? -(int64_t)number : (int64_t)number;
    fields_refuse(in, key, "an integer");
    return fallback;
}

uint64_t fields_count(struct fields *in, const char *key, int64_t fallback)
{
    int64_t count = fields_integer(in, key, fallback);
    if (count < 0)
        fields_refuse(in, key, "at least 0");
    return (uint64_t)count;
}

static void add_words(struct buffer *out, struct bytes list, uint8_t separator)
{
    while (list.size) {
        struct bytes word = bytes_take_word(&list, ',');
        while (word.size && word.data[0] == ' ')
            word = bytes_skip(word, 1);
        while (word.size && word.data[word.size - 1] == ' ')
            word.size--;
        if (word.size && out->size)
            buffer_add_u8(out, separator);
        buffer_add(out, word);
    }
}

struct bytes fields_words(struct fields *in, const char *key, uint8_t separator, struct buffer *out)
{
    const json_t *value = fields_get(in, key);
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_string(item))
            fields_refuse(in, key, "a string or an array of strings");
        add_words(out, document_bytes(item), separator);
    }
    return buffer_bytes(out);
}

/* ---- From JSON to tables. These return what the value should have been, or NULL. ---- */

static const char *add_value(struct buffer *out, json_t *value, unsigned depth);

static const char *add_members(struct buffer *out, json_t *object, unsigned depth)
{
    const char *fault = NULL;
    for (void *at = json_object_iter(object); at && !fault; at = json_object_iter_next(object, at)) {
        struct bytes key = bytes_of(json_object_iter_key(at));
        if (key.size > UINT8_MAX)
            return "an object whose keys have at most 255 bytes";
        buffer_add_short(out, key);
        fault = add_value(out, json_object_iter_value(at), depth);
    }
    return fault;
}

static const char *add_container(struct buffer *out, json_t *value, unsigned depth)
{
    if (depth >= TABLE_DEPTH_MAX)
        return "nested less deeply";
    buffer_add_u8(out, json_is_array(value) ? FIELD_ARRAY : FIELD_TABLE);
    size_t start = buffer_begin_long(out);
    const char *fault = add_members(out, value, depth + 1);
    for (size_t i = 0; i < json_array_size(value) && !fault; i++)
        fault = add_value(out, json_array_get(value, i), depth + 1);
    buffer_end_long(out, start);
    return fault;
}

static const char *add_value(struct buffer *out, json_t *value, unsigned depth)
{
    if (json_is_object(value) || json_is_array(value))
        return add_container(out, value, depth);
    uint8_t wire[sizeof(uint64_t)] = {json_is_true(value)};
    struct field field = {FIELD_VOID, {wire, 0}};
    if (json_is_string(value)) {
        field = (struct field){FIELD_STRING, document_bytes(value)};
    } else if (json_is_boolean(value)) {
        field = (struct field){FIELD_BOOLEAN, {wire, 1}};
    } else if (json_is_number(value)) {
        union {
            double real;
            uint64_t bits;
        } number = {json_real_value(value)};
        put_u64(wire, json_is_real(value) ? number.bits : (uint64_t)json_integer_value(value));
        field = (struct field){json_is_real(value) ? FIELD_DOUBLE : FIELD_INT64, {wire, sizeof wire}};
    }
    array_add(out, field);
    return NULL;
}

struct bytes fields_table(struct fields *in, const char *key, struct buffer *out)
{
    json_t *value = fields_get(in, key);
    /* Erlang cannot tell an empty list from an empty object, so RabbitMQ writes and takes either. */
    bool is_empty = !value || (json_is_array(value) && json_array_size(value) == 0);
    const char *fault = is_empty || json_is_object(value) ? add_members(out, value, 1) : "an object";
    if (fault) {
        fields_refuse(in, key, fault);
        out->size = 0;
    }
    return out->size ? buffer_bytes(out) : BYTES("");
}

/* ---- From tables to JSON ---- */

static json_t *binary_to_json(struct bytes bytes)
{
    if (bytes_utf8_prefix(bytes) == bytes.size)
        return document_text(bytes);
    return base64_to_json("Not UTF-8, base64 is: ", bytes);
}

static double decimal_value(struct bytes wire)
{
    double value = load_u32(wire.data + 1);
    for (unsigned places = wire.data[0]; places > 0; places--)
        value /= 10;
    return value;
}

static json_t *real_to_json(double real)
{
    if (isfinite(real))
        return json_real(real);
    const char *infinity = real < 0 ? "-Infinity" : "Infinity";
    return json_string(isnan(real) ? "NaN" : infinity);
}

static json_t *field_to_json(struct field field)
{
    int64_t integer;
    double real;
    if (field_to_integer(field, &integer))
        return json_integer(integer);
    if (field_to_double(field, &real))
        return real_to_json(real);
    switch (field.type) {
    case FIELD_BOOLEAN:
        return json_boolean(field_is_true(field));
    case FIELD_TIMESTAMP:
        return json_integer((json_int_t)load_u64(field.value.data));
    case FIELD_DECIMAL:
        return json_real(decimal_value(field.value));
    case FIELD_STRING:
    case FIELD_BINARY:
        return binary_to_json(field.value);
    case FIELD_TABLE:
        return table_to_json(field.value);
    case FIELD_ARRAY:
        return array_to_json(field.value);
    default:
        return json_null();
    }
}

json_t *array_to_json(struct bytes items)
{
    json_t *array = json_array();
    struct field field;
    for (struct scanner in = scanner_of(items); array_next(&in, &field);)
        json_array_append_new(array, field_to_json(field));
    return array;
}

json_t *table_to_json(struct bytes table)
{
    json_t *object = json_object();
    struct scanner in = scanner_of(table);
    struct buffer name = {0};
    struct bytes key;
    for (struct field field; table_next(&in, &key, &field);) {
        const char *text = document_key(&name, key);
        /* Of a repeated key, the broker reads the first. */
        if (!json_object_get(object, text))
            json_object_set_new_nocheck(object, text, field_to_json(field));
    }
    buffer_free(&name);
    return object;
}

void fields_check_properties(struct fields *in, const struct properties *properties)
{
    if (properties_size(properties) > 127 * KIB)
        fields_refuse(in, "headers", "smaller, so that all properties fit into 127 KiB");
}

struct properties fields_properties(struct fields *in, struct buffer *space)
{
    struct properties properties = {0};
    size_t headers_size = fields_table(in, "headers", space).size;
    /* The space must not move once values point into it. */
    uint8_t *numbers = buffer_extend(space, PROPERTY_COUNT * sizeof(uint64_t));
    for (enum property property = 0; property < PROPERTY_COUNT; property++) {
        const char *name = (const char *)property_name(property).data;
        size_t width = property_number_width(property);
        if (!fields_get(in, name))
            continue;
        if (width == 0) {
            properties_set(&properties, property,
                           property == PROPERTY_HEADERS ? (struct bytes){space->data, headers_size}
                                                        : fields_name(in, name, ""));
            continue;
        }
        int64_t number = fields_integer(in, name, 0);
        if (number < 0 || (width == 1 && number > UINT8_MAX))
            fields_refuse(in, name, width == 1 ? "from 0 to 255" : "at least 0");
        numbers = put_u64(numbers, (uint64_t)number);
        properties_set(&properties, property, (struct bytes){numbers - width, width});
    }
    fields_check_properties(in, &properties);
    return properties;
}
