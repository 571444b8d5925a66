/* jwt.h: reads a signed JSON Web Token in its compact form (RFC 7519), and checks its times.
 * Ownership: a token borrows its text. Threading: any one thread at a time.
 * Failure: ERROR_DENIED, with a text that never holds the token. */
#pragma once

#include "core/json/document.h"

enum { JWT_SIZE_MAX = 32 * KIB, JWT_CLOCK_SKEW = 30 /* Seconds by which an issuer's clock may be ahead. */ };

struct jwt {
    struct bytes encoded_header, encoded_claims, signature;
    json_t *header, *claims; /* Objects. Nothing in them is to be believed until the signature has been checked. */
};

/* Whether it is three parts of base64url, with dots between. */
bool jwt_has_form(struct bytes text);
/* The token needs jwt_free() after a failure too. */
bool jwt_parse(struct jwt *token, struct bytes text, struct error *err);
void jwt_free(struct jwt *token);
/* `now` is in seconds since 1970. `lifetime` gets the milliseconds that are left. */
bool jwt_check_times(const struct jwt *token, double now, uint64_t *lifetime, struct error *err);

static inline struct bytes jwt_algorithm(const struct jwt *token)
{
    return document_bytes(json_object_get(token->header, "alg"));
}

/* Empty unless the claim is a string. */
static inline struct bytes jwt_claim(const struct jwt *token, struct bytes name)
{
    return document_bytes(json_object_getn(token->claims, (const char *)name.data, name.size));
}
