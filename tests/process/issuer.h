/* issuer.h: makes keys and certificates, as NAME.key and NAME.pem in a program's directory. */
#pragma once

#include "process/program.h"

struct issue {
    const char *name;     /* The subject is "CN=NAME,O=Example", and the alternative name "NAME.example". */
    const char *issuer;   /* The name of one made before; NULL to sign itself. */
    const char *password; /* To encrypt the key with, or NULL. */
    bool is_authority;
};

/* The file also gets the issuer's certificate and those above it. */
void issuer_make(const struct program *program, struct issue issue);
/* The path of NAME.EXTENSION. */
const char *issuer_path(const struct program *program, const char *name, const char *extension);
