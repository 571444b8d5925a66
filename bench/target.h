/* target.h: a broker's address and login, as a URI gives them. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/error.h"

/* Nothing here acts on the code of an error. */
#define FAIL(err, ...) error_set((err), ERROR_INTERNAL, __VA_ARGS__)

enum { NAME_CAPACITY = 256 };

enum { PASSWORD_CAPACITY = 8192 }; /* It may be a token. */

struct target {
    const struct driver *driver;
    bool tls;
    char host[NAME_CAPACITY], port[NAME_CAPACITY];
    char user[NAME_CAPACITY], password[PASSWORD_CAPACITY], vhost[NAME_CAPACITY];
};

/* `target` starts zeroed. */
bool target_parse(struct target *target, struct bytes uri, struct error *err);
void target_print_schemes(void);
