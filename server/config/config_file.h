/* config_file.h: the syntax of rabbitmq.conf, with no knowledge of its keys.
 *
 *   key = value            # A comment runs from "#" to the end of the line.
 *   key = 'a # in quotes'  # Only single quotes are special, and they have no escapes.
 *   key = a-$(NAME)        # Takes in a variable of the environment.
 *   key = '''              # The value is all up to a line with only three more quotes.
 *   include more.conf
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
    bool is_shell;       /* The files have the syntax of rabbitmq-env.conf instead. */
    unsigned depth;
};

#define CONFIG_FILE_EMPTY ((struct config_file){RING_OF(char *), RING_OF(struct config_entry), false, 0})

/* As much of the key as may be logged: in "default_pass:secret==", the password is part of what looks like the key. */
struct bytes config_entry_name(const struct config_entry *entry);

/* Adds the entries of a file. */
bool config_file_read(struct config_file *file, const char *path, struct error *err);
/* Adds an entry. `key` and `origin` are borrowed. */
void config_file_set(struct config_file *file, const char *key, const char *origin, const char *format, ...)
    PRINTF_LIKE(4);
/* Whether any key begins with `prefix`. */
bool config_file_sets(const struct config_file *file, const char *prefix);
void config_file_free(struct config_file *file);
