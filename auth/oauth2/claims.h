/* claims.h: what a token's claims mean to the broker: its audience, its issuer, and its user's name, tags and rights.
 * Threading: any thread. Failure: ERROR_DENIED. */
#pragma once

#include "auth/backend.h"
#include "auth/oauth2/jwt.h"
#include "auth/oauth2/oauth2_config.h"

/* The resource server that the token is meant for, or NULL. */
const struct resource_server *claims_find_audience(const struct oauth2_config *config, const struct jwt *token,
                                                   struct error *err);
bool claims_check_issuer(const struct provider_options *provider, const struct jwt *token, struct error *err);
/* Fills in all but the expiry. The context is the grants. */
bool claims_read_identity(const struct resource_server *server, const struct jwt *token, struct user_identity *identity,
                          struct error *err);
