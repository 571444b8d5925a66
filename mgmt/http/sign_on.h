/* sign_on.h: the OpenID clients with which the console signs its users in, from the management.oauth_* keys.
 * Ownership: it borrows the options and the back end's configuration. No call may be under way when it is closed.
 * Threading: loop thread only. Failure: the error names the key. Opening contacts no provider. */
#pragma once

#include "auth/oauth2/oauth2_config.h"
#include "mgmt/web_options.h"

/* One for each resource server that the login page offers. */
struct sign_on_client {
    const char *resource, *label;
    const char *id, *secret, *scopes; /* The secret may be NULL, and never leaves the broker but for the provider. */
    bool is_idp_initiated;            /* Its provider's URL is then that of a portal, and nothing is downloaded. */
    struct buffer authorization_parameters, token_parameters; /* Encoded as a query. */
    struct provider_options options;
    struct provider provider;
};

struct sign_on {
    struct sign_on_client *clients;
    size_t client_count; /* Zero if the feature is off. */
    struct http_client *http;
    unsigned pending;
};

/* `config` is NULL if the chain has no OAuth 2 back end. The result needs sign_on_close() after a failure too. */
bool sign_on_open(struct sign_on *sign_on, const struct sign_on_options *options, const struct oauth2_config *config,
                  struct reactor *reactor, struct error *err);
/* Accepts a zeroed one. */
void sign_on_close(struct sign_on *sign_on);
bool sign_on_has_portal(const struct sign_on *sign_on);
