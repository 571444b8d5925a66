/* oauth2_config.h: the auth_oauth2 keys, as resource servers and the providers that issue their tokens.
 * Ownership: the constant strings are borrowed from the settings. Threading: it never changes once it has been read.
 * Failure: the error names the key. Reading blocks while it loads the key files. */
#pragma once

#include "auth/oauth2/provider.h"

struct resource_server {
    char *id;                 /* The audience of its tokens. */
    const char *type;         /* That of its authorization details, or NULL. */
    const char *scope_claims; /* Further claims that hold scopes, with spaces between. */
    char *scope_prefix;
    char *name_claims; /* With spaces between. */
    json_t *aliases;   /* From each alias to its scopes. */
    size_t provider;   /* An index. */
};

struct oauth2_config {
    struct ring servers;   /* Of struct resource_server. */
    struct ring providers; /* Of struct provider_options: those that the servers use. */
    bool verifies_audience;
};

/* `settings` holds struct named_value. The result needs oauth2_config_free() after a failure too. */
bool oauth2_config_read(struct oauth2_config *config, const struct ring *settings, struct error *err);
void oauth2_config_free(struct oauth2_config *config);
