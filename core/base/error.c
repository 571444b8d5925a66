#include "core/base/error.h"

size_t text_cut(const char *text, size_t limit)
{
    size_t size = strnlen(text, limit);
    while (size > 0 && ((uint8_t)text[size] & 0xC0) == 0x80)
        size--;
    return size;
}

void error_format(struct error *err, enum error_code code, const char *format, ...)
{
    /* The text is formatted in a separate array, because an argument may be the text that this call replaces. */
    char text[sizeof err->text + 1];
    FORMAT_ARGUMENTS(text, format);
    size_t size = text_cut(text, sizeof err->text - 1);
    memcpy(err->text, text, size);
    err->text[size] = '\0';
    err->code = code;
}

struct error *error_copy(const struct error *err)
{
    return memcpy(xmalloc(sizeof *err), err, sizeof *err);
}
