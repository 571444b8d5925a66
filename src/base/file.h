/* file.h: reads a whole file that an operator has named. It blocks, so the broker uses it only while it starts. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Fills the empty buffer, which must be freed after a failure too. The error begins with the path. */
bool file_read(struct buffer *text, const char *path, size_t limit, struct error *err);
