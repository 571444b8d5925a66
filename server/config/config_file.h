/* config_file.h: the syntax of rabbitmq.conf, with no knowledge of its keys.
 *
 *   key = value            # A comment runs from "#" to the end of the line.
 *   key = 'a # in quotes'  # Only single quotes are special, and they have no escapes.
 *   key = a-$(NAME)        # Takes in a variable of the environment.
 *
 * Failure: the error's text begins with the file's name and, where there is one, the line. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/error.h"
#include "core/base/ring.h"

struct config_entry {
    struct bytes key, value; /* Neither contains a NUL. */
    const char *origin;      /* As in "rabbitmq.conf:3". */
};

/* The entries of any number of files. It owns their text. */
struct config_file {
    struct ring texts;   /* Holds char pointers. */
    struct ring entries; /* Holds struct config_entry, in the order read. Of a repeated key, only the last. */
};

#define CONFIG_FILE_EMPTY ((struct config_file){RING_OF(char *), RING_OF(struct config_entry)})

/* As much of the key as may be logged: in "default_pass:secret==", the password is part of what looks like the key. */
struct bytes config_entry_name(const struct config_entry *entry);

/* Adds the entries of a file. */
bool config_file_read(struct config_file *file, const char *path, struct error *err);
/* Adds an entry if the environment has the variable. `key` is borrowed. */
void config_file_take_variable(struct config_file *file, const char *variable, const char *key);
void config_file_free(struct config_file *file);
