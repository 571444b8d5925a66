/* grants.h: a token's permissions, compiled at the login so that a check neither parses nor allocates.
 *
 *   grant:   u8 access | u8 has a routing key | vhost | name | routing key
 *   pattern: u32 size | u16 symbols: a byte, "any bytes", or "the vhost's name"
 *
 * Threading: any thread. */
#pragma once

#include "auth/backend.h"
#include "auth/oauth2/jwt.h"

enum { GRANTS_SIZE_MAX = 256 * KIB };

/* Adds a scope such as "read:vhost/name", which has lost its prefix. Does nothing for any other scope, for one that
 * names a claim that the token lacks, or if the grants already exceed GRANTS_SIZE_MAX. */
void grants_add(struct buffer *grants, struct bytes scope, const struct jwt *token);
bool grants_allow(struct bytes grants, const struct access_question *question);
/* Appends them as scopes, with spaces between. */
void grants_describe(struct bytes grants, struct buffer *out);
/* Matches one pattern, in the syntax of scopes. */
bool grant_pattern_matches(struct bytes pattern, struct bytes name, const struct jwt *token);
