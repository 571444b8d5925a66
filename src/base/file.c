#include "base/file.h"

#include <errno.h>
#include <stdio.h>

enum { READ_SIZE = 64 * 1024 };

bool file_read(struct buffer *text, const char *path, size_t limit, struct error *err)
{
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return error_set(err, REPLY_NOT_FOUND, "%s: %s", path, strerror(errno));
    for (size_t got = READ_SIZE; got == READ_SIZE && text->size <= limit; text->size += got)
        got = fread(buffer_reserve(text, READ_SIZE), 1, READ_SIZE, stream);
    int fault = ferror(stream) ? errno : 0;
    fclose(stream);
    if (fault)
        return error_set(err, REPLY_INTERNAL_ERROR, "%s: %s", path, strerror(fault));
    return text->size <= limit || error_set(err, REPLY_SYNTAX_ERROR, "%s: larger than %zu bytes", path, limit);
}
