/* tls_secret.h: TLS 1.3 between parties that share a secret, and need no certificates. Each proves to the other that it
 * has the secret, and a fresh key exchange protects the traffic even if the secret leaks later.
 * Ownership: a connection may outlive the contexts. */
#pragma once

#include "core/tls/tls_context.h"

struct secret_source {
    const char *name; /* The path of a file or, with `text`, the name of an environment variable. */
    const char *text;
    bool is_cookie;
};

struct tls_secret {
    struct tls_context accepting, connecting;
};

/* Reads the secret from a file, without the white space around it. The error names the file and the cause. */
bool tls_secret_open(struct tls_secret *secret, struct secret_source source, struct error *err);
/* Accepts a zeroed secret. */
void tls_secret_close(struct tls_secret *secret);
