#include "core/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

size_t text_cut(const char *text, size_t limit)
{
    size_t size = strnlen(text, limit);
    while (size > 0 && ((uint8_t)text[size] & 0xC0) == 0x80)
        size--;
    return size;
}

void error_format(struct error *err, enum reply_code code, const char *format, ...)
{
    /* Formatted apart, because an argument may be the text that this call replaces. */
    char text[sizeof err->text + 1];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    size_t size = text_cut(text, sizeof err->text - 1);
    memcpy(err->text, text, size);
    err->text[size] = '\0';
    err->code = code;
}

struct error *error_copy(const struct error *err)
{
    return memcpy(xmalloc(sizeof *err), err, sizeof *err);
}

const char *reply_code_name(enum reply_code code)
{
    switch (code) {
    case REPLY_SUCCESS:
        return "SUCCESS";
    case REPLY_CONTENT_TOO_LARGE:
        return "CONTENT_TOO_LARGE";
    case REPLY_NO_ROUTE:
        return "NO_ROUTE";
    case REPLY_CONNECTION_FORCED:
        return "CONNECTION_FORCED";
    case REPLY_ACCESS_REFUSED:
        return "ACCESS_REFUSED";
    case REPLY_NOT_FOUND:
        return "NOT_FOUND";
    case REPLY_RESOURCE_LOCKED:
        return "RESOURCE_LOCKED";
    case REPLY_PRECONDITION_FAILED:
        return "PRECONDITION_FAILED";
    case REPLY_FRAME_ERROR:
        return "FRAME_ERROR";
    case REPLY_SYNTAX_ERROR:
        return "SYNTAX_ERROR";
    case REPLY_COMMAND_INVALID:
        return "COMMAND_INVALID";
    case REPLY_CHANNEL_ERROR:
        return "CHANNEL_ERROR";
    case REPLY_UNEXPECTED_FRAME:
        return "UNEXPECTED_FRAME";
    case REPLY_RESOURCE_ERROR:
        return "RESOURCE_ERROR";
    case REPLY_NOT_ALLOWED:
        return "NOT_ALLOWED";
    case REPLY_NOT_IMPLEMENTED:
        return "NOT_IMPLEMENTED";
    case REPLY_INTERNAL_ERROR:
        break;
    }
    return "INTERNAL_ERROR";
}
