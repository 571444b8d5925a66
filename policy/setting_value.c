#include <ctype.h>

#include "policy/setting_table.h"

enum { DAY = 24 * 3600 };

/* Zero for an unknown unit. */
static int64_t unit_milliseconds(uint8_t unit)
{
    static const char units[] = "smhDMY";
    static const int64_t seconds[] = {1, 60, 3600, DAY, 30 * DAY, 365 * DAY};
    const char *found = memchr(units, unit, LENGTH(seconds));
    return found ? 1000 * seconds[found - units] : 0;
}

bool settings_parse_interval(struct bytes text, int64_t *milliseconds)
{
    int64_t unit = text.size >= 2 ? unit_milliseconds(text.data[text.size - 1]) : 0;
    if (unit == 0)
        return false;
    struct bytes digits = {text.data, text.size - 1};
    for (size_t i = 0; i < digits.size; i++)
        if (!isdigit(digits.data[i]))
            return false;
    uint64_t count;
    if (!bytes_to_u64(digits, &count) || __builtin_mul_overflow(count, unit, milliseconds))
        *milliseconds = INT64_MAX;
    return true;
}

bool setting_find(const struct setting_row *row, struct bytes arguments, struct field *field)
{
    return table_find(arguments, bytes_of(row->argument), field) ||
           (row->alias && table_find(arguments, bytes_of(row->alias), field));
}

static bool wrong_type(const char *expected, struct field field, struct error *cause)
{
    return error_set(cause, ERROR_INVALID, "expected %s, got %s", expected, field_type_name(field.type));
}

static bool read_integer(const struct setting_row *row, struct field field, int64_t *value, struct error *cause)
{
    if (!field_to_integer(field, value))
        return wrong_type("integer", field, cause);
    if (*value < row->min)
        return error_set(cause, ERROR_INVALID, "expected at least %" PRId64 ", got %" PRId64, row->min, *value);
    if (*value > row->max)
        return error_set(cause, ERROR_INVALID, "expected at most %" PRId64 ", got %" PRId64, row->max, *value);
    return true;
}

static bool read_factor(const struct setting_row *row, struct field field, int64_t *value, struct error *cause)
{
    double factor;
    if (field_to_integer(field, value))
        factor = (double)*value;
    else if (!field_to_double(field, &factor))
        return wrong_type("number", field, cause);
    if (!(factor >= (double)row->min && factor <= (double)row->max))
        return error_set(cause, ERROR_INVALID, "expected %" PRId64 " to %" PRId64 ", got %g", row->min, row->max,
                         factor);
    *value = (int64_t)(factor * 1000 + 0.5);
    return true;
}

static bool read_word(const struct setting_row *row, struct bytes word, int64_t *value, struct error *cause)
{
    *value = bytes_find_word(row->words, word);
    if (*value >= 0)
        return true;
    struct buffer name = {0};
    for (const char *at = row->argument + strlen("x-"); *at; at++)
        buffer_add_u8(&name, *at == '-' ? ' ' : (uint8_t)*at);
    error_format(cause, ERROR_INVALID, "unsupported %.*s '%.*s'", BYTES_ARGS(buffer_bytes(&name)), BYTES_ARGS(word));
    buffer_free(&name);
    return false;
}

static bool read_interval(struct bytes text, int64_t *value, struct error *cause)
{
    if (settings_parse_interval(text, value))
        return true;
    return error_set(cause, ERROR_INVALID, "expected a number and one of Y, M, D, h, m and s, got '%.*s'",
                     BYTES_ARGS(text));
}

bool setting_read(const struct setting_row *row, struct field field, int64_t *value, struct error *cause)
{
    *value = 0;
    if (row->kind == KIND_INTEGER)
        return read_integer(row, field, value, cause);
    if (row->kind == KIND_FACTOR)
        return read_factor(row, field, value, cause);
    if (row->kind == KIND_BOOLEAN) {
        *value = field_is_true(field);
        return field.type == FIELD_BOOLEAN || wrong_type("boolean", field, cause);
    }
    if (field.type != FIELD_STRING)
        return wrong_type("string", field, cause);
    if (row->kind == KIND_WORD)
        return read_word(row, field.value, value, cause);
    if (row->kind == KIND_INTERVAL)
        return read_interval(field.value, value, cause);
    if (field.value.size < (size_t)row->min)
        return error_set(cause, ERROR_INVALID, "expected a string that is not empty");
    if (field.value.size > (size_t)row->max)
        return error_set(cause, ERROR_INVALID, "expected at most %" PRId64 " bytes, got %zu", row->max,
                         field.value.size);
    return true;
}
