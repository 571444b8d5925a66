/* file.h: reads the files that an operator has named. That blocks, so the broker does it only while it starts. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/error.h"
#include "core/base/ring.h"

/* Fills the empty buffer, which must be freed after a failure too. The error begins with the path. */
bool file_read(struct buffer *text, const char *path, size_t limit, struct error *err);
/* Like file_read(), for the rest of a stream, which stays open. */
bool file_read_stream(struct buffer *text, FILE *stream, const char *name, size_t limit, struct error *err);
/* Appends paths, to be freed, to a ring of char pointers: for a directory, its files whose names end with `suffix`, or
 * for NULL all, in order; otherwise the path itself. */
bool file_list(struct ring *paths, const char *path, const char *suffix, struct error *err);
void file_list_free(struct ring *paths);
