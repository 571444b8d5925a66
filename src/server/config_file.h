/* config_file.h: the syntax of rabbitmq.conf, with no knowledge of its keys.
 *
 *   key = value            # A comment runs from "#" to the end of the line.
 *   key = 'a # in quotes'  # Only single quotes are special, and they have no escapes.
 *
 * Failure: the error's text begins with the file's name and, where there is one, the line. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/ring.h"

struct config_entry {
    struct bytes key, value; /* Borrowed from the file. They hold no NUL. */
    unsigned line;
};

struct config_file {
    struct buffer text;
    struct ring entries; /* Of struct config_entry, in the file's order. Of a repeated key, only the last. */
};

/* Call config_file_free() also after a failure. */
bool config_file_read(struct config_file *file, const char *path, struct error *err);
void config_file_free(struct config_file *file);
