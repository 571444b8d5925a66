/* log_file.h: a file to which the logger appends its lines, and which it rotates by size.
 * Threading: any thread. Failure: a line that cannot be written is lost, and standard error still has it. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/error.h"

/* With a `size_max`, a full file is renamed to PATH.0, and so on up to `kept_count` older files. `path` is copied. */
bool log_file_open(const char *path, uint64_t size_max, unsigned kept_count, struct error *err);
/* Opens the path again, after another program has moved the file away. */
void log_file_reopen(void);
void log_file_write(struct bytes line);
