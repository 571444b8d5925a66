/* tls_context.h: the certificates and settings with which listeners accept TLS.
 * Ownership: the options are borrowed for the context's life. A connection keeps the certificates that it began with,
 * and may outlive the context.
 * Threading: loop thread only. Opening and reloading read files, and block for that long.
 * Failure: the error names the file or the setting, and the cause. */
#pragma once

#include <openssl/types.h>

#include "core/base/error.h"
#include "core/base/ring.h"

enum tls_version { TLS_1_0, TLS_1_1, TLS_1_2, TLS_1_3 };

/* Which certificates of a chain need a revocation list. With the last, one that has none is accepted. */
enum revocation_check { REVOCATION_OFF, REVOCATION_CHAIN, REVOCATION_PEER, REVOCATION_BEST_EFFORT };

struct tls_options {
    const char *key_prefix;                  /* The prefix of these settings' configuration keys, for errors. */
    const char *certificate_file, *key_file; /* PEM. Without `key_file`, the first holds the key too. */
    const char *authority_file, *password;   /* May be NULL. */
    const char *ciphers;                     /* Separated by colons. NULL for OpenSSL's choice. */
    unsigned versions;                       /* A bit for each enum tls_version. Zero for 1.2 and 1.3. */
    int depth;                               /* The most intermediate certificates that a client's chain may have. */
    bool verify_peer, require_certificate;   /* The second counts only with the first. */
    bool honor_cipher_order;
    enum revocation_check revocation;
    const struct ring *crl_directories; /* Of char pointers. The lists in `authority_file` count too. */
};

struct tls_context {
    const struct tls_options *options;
    SSL_CTX *current;
    const char *server_name; /* For an outgoing connection to announce. May be NULL. */
    bool connects;           /* The context is for outgoing connections. */
    bool urgent; /* Its links carry the heartbeats between nodes, and so never wait behind those of clients. */
};

/* Also makes the process ignore SIGPIPE, which OpenSSL's writes would raise. */
bool tls_context_open(struct tls_context *context, const struct tls_options *options, struct error *err);
/* For connections to `host`, which is borrowed. With `verify_peer`, the certificate must name that host, and come from
 * the given authorities or else the system's. */
bool tls_context_open_client(struct tls_context *context, const struct tls_options *options, const char *host,
                             struct error *err);
/* Reads the files again, for the connections to come. A failure changes nothing. */
bool tls_context_reload(struct tls_context *context, struct error *err);
/* Whole days until its own certificate expires; negative after that. */
int64_t tls_context_days_left(const struct tls_context *context);
/* Accepts a zeroed context. */
void tls_context_close(struct tls_context *context);
/* Sets the modes that tls.h relies on. Every context needs them. */
void tls_context_set_modes(SSL_CTX *context);
/* The first cause in OpenSSL's queue of errors, which this empties. */
const char *tls_take_cause(void);
