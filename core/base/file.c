#include "core/base/file.h"

#include <dirent.h>
#include <errno.h>

enum { READ_SIZE = 64 * 1024 };

bool file_read_stream(struct buffer *text, FILE *stream, const char *name, size_t limit, struct error *err)
{
    for (size_t got = READ_SIZE; got == READ_SIZE && text->size <= limit; text->size += got)
        got = fread(buffer_reserve(text, READ_SIZE), 1, READ_SIZE, stream);
    if (ferror(stream))
        return error_set(err, ERROR_INTERNAL, "%s: %s", name, strerror(errno));
    return text->size <= limit || error_set(err, ERROR_SYNTAX, "%s: larger than %zu bytes", name, limit);
}

bool file_read(struct buffer *text, const char *path, size_t limit, struct error *err)
{
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return error_set(err, ERROR_NOT_FOUND, "%s: %s", path, strerror(errno));
    bool ok = file_read_stream(text, stream, path, limit, err);
    fclose(stream);
    return ok;
}

bool file_list(struct ring *paths, const char *path, const char *suffix, struct error *err)
{
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    if (count < 0 && errno != ENOTDIR && errno != ENOENT)
        return error_set(err, ERROR_INTERNAL, "%s: %s", path, strerror(errno));
    if (count < 0) {
        RING_PUSH(paths, char *) = xstrdup(path);
        return true;
    }
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name, *last = strrchr(name, '.');
        /* Editors and Kubernetes keep hidden files beside the real ones. */
        if (name[0] != '.' && (!suffix || (last && strcmp(last, suffix) == 0)))
            RING_PUSH(paths, char *) = xformat("%s/%s", path, name);
        free(entries[i]);
    }
    free(entries);
    return true;
}

void file_list_free(struct ring *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        free(RING_AT(paths, char *, i));
    ring_free(paths);
}
