#include "core/json/document.h"

#include <time.h>

/* With the fewer digits, a number that a person wrote reads back as written. Any other double needs them all. */
enum { SHORT_DIGITS = 15, ALL_DIGITS = 17 };

/* Each of these returns the size of what `rest` begins with. */
static size_t size_before(struct bytes rest, size_t from, struct bytes end)
{
    const uint8_t *found = memmem(rest.data + from, rest.size - from, end.data, end.size);
    return found ? (size_t)(found - rest.data) : rest.size;
}

static size_t string_size(struct bytes rest)
{
    size_t size = 1;
    while (size < rest.size && rest.data[size] != '"')
        size += rest.data[size] == '\\' ? 2 : 1;
    return MIN(size + 1, rest.size);
}

static size_t filler_size(struct bytes rest)
{
    if (bytes_start_with(rest, BYTES("\xEF\xBB\xBF")))
        return 3;
    if (bytes_start_with(rest, BYTES("\xC2\xA0")))
        return 2;
    if (rest.data[0] == '#' || bytes_start_with(rest, BYTES("//"))) {
        size_t size = 1;
        while (size < rest.size && rest.data[size] != '\n' && rest.data[size] != '\r')
            size++;
        return size;
    }
    size_t size = bytes_start_with(rest, BYTES("/*")) ? size_before(rest, 2, BYTES("*/")) : rest.size;
    return size < rest.size ? size + 2 : 0;
}

/* Blanks rather than removes, so that errors name the right line. Returns about how many values there are. */
static size_t blank_fillers(uint8_t *text, size_t size)
{
    size_t values = 1;
    for (size_t at = 0; at < size;) {
        struct bytes rest = {text + at, size - at};
        size_t filler = filler_size(rest);
        /* A comment that never ends is not JSON, and each later one would search all the rest again. */
        if (filler == 0 && bytes_start_with(rest, BYTES("/*")))
            break;
        values += text[at] == ',' || text[at] == '[' || text[at] == '{';
        if (filler == 0)
            at += text[at] == '"' ? string_size(rest) : 1;
        for (; filler > 0; filler--, at++)
            text[at] = text[at] == '\n' ? '\n' : ' ';
    }
    return values;
}

json_t *document_parse_within(struct bytes text, size_t values_max, struct error *err)
{
    if (text.size && memchr(text.data, '\0', text.size)) {
        error_format(err, ERROR_SYNTAX, "not JSON: it holds NUL bytes; if it is UTF-16, save it as UTF-8");
        return NULL;
    }
    struct bytes copy = bytes_copy(text);
    if (blank_fillers((uint8_t *)copy.data, copy.size) > values_max) {
        bytes_free(copy);
        error_format(err, ERROR_SYNTAX, "the JSON has more than %zu values", values_max);
        return NULL;
    }
    json_error_t fault;
    json_t *value = json_loadb((const char *)copy.data, copy.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &fault);
    bytes_free(copy);
    if (value)
        return value;
    /* jansson quotes the text at the fault, which may be a password, and this error may be logged. */
    struct bytes cause = bytes_of(fault.text);
    cause.size = size_before(cause, 0, BYTES(" near '"));
    error_format(err, ERROR_SYNTAX, "not JSON: %.*s, at line %d, column %d", BYTES_ARGS(cause), fault.line,
                 fault.column);
    return NULL;
}

json_t *document_parse(struct bytes text, struct error *err)
{
    return document_parse_within(text, SIZE_MAX, err);
}

static int append(const char *text, size_t size, void *out)
{
    buffer_add(out, (struct bytes){(const uint8_t *)text, size});
    return 0;
}

static bool survives_rounding(const json_t *value)
{
    if (json_is_real(value)) {
        char text[32];
        double real = json_real_value(value);
        return real == 0 || (snprintf(text, sizeof text, "%.*g", SHORT_DIGITS, real) > 0 && strtod(text, NULL) == real);
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!survives_rounding(json_array_get(value, i)))
            return false;
    for (void *at = json_object_iter((json_t *)value); at; at = json_object_iter_next((json_t *)value, at))
        if (!survives_rounding(json_object_iter_value(at)))
            return false;
    return true;
}

void document_write(struct buffer *out, const json_t *value)
{
    size_t digits = survives_rounding(value) ? SHORT_DIGITS : ALL_DIGITS;
    json_dump_callback(value, append, out, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
}

json_t *document_text(struct bytes text)
{
    if (bytes_utf8_prefix(text) == text.size)
        return json_stringn_nocheck(text.size ? (const char *)text.data : "", text.size);
    struct buffer clean = {0};
    buffer_add_text(&clean, text);
    json_t *value = json_stringn_nocheck((const char *)clean.data, clean.size);
    buffer_free(&clean);
    return value;
}

const char *document_key(struct buffer *space, struct bytes name)
{
    space->size = 0;
    buffer_add_text(space, bytes_take_word(&name, '\0'));
    while (name.size) {
        buffer_add_text(space, BYTES("\xFF"));
        buffer_add_text(space, bytes_take_word(&name, '\0'));
    }
    buffer_add_u8(space, 0);
    return (const char *)space->data;
}

struct bytes document_bytes(const json_t *value)
{
    return json_is_string(value) ? (struct bytes){(const uint8_t *)json_string_value(value), json_string_length(value)}
                                 : BYTES("");
}

json_t *document_words(struct bytes text, uint8_t separator)
{
    json_t *words = json_array();
    while (text.size) {
        struct bytes word = bytes_take_word(&text, separator);
        if (word.size)
            json_array_append_new(words, document_text(word));
    }
    return words;
}

json_t *document_find(const json_t *object, struct bytes path)
{
    struct bytes key = bytes_take_word(&path, '.');
    json_t *value = json_object_getn(object, (const char *)key.data, key.size);
    return value && path.size ? document_find(value, path) : value;
}

json_t *document_time(uint64_t time)
{
    char text[32];
    struct tm parts;
    strftime(text, sizeof text, "%FT%T", gmtime_r(&(time_t){(time_t)(time / 1000)}, &parts));
    return json_sprintf("%s.%03u+00:00", text, (unsigned)(time % 1000));
}
