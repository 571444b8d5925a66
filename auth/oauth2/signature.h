/* signature.h: the keys that sign tokens, and the check of a signature. This is the only user of libjose, which is
 * loaded on demand, because merely starting it costs half a megabyte. Ownership: a key is a JSON Web Key, and a set of
 * keys is an object of them, by their IDs. Threading: signature_verify() may run on any thread, with a key that no
 * other thread uses. */
#pragma once

#include "auth/oauth2/jwt.h"

#define SIGNATURE_ALGORITHMS "RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512"

enum { SIGNING_KEYS_MAX = 256 };

/* Must have succeeded before signing_key_from_pem() or signature_verify() is called. */
bool signature_load_library(struct error *err);
/* Takes a public key or a certificate. Returns NULL on failure. */
json_t *signing_key_from_pem(struct bytes text, struct error *err);
/* The usable keys of a JWK Set, with only their public members. Returns NULL if there is none. */
json_t *signing_keys_from_document(const json_t *document, struct error *err);
bool signature_verify(const struct jwt *token, const json_t *key, struct error *err);
