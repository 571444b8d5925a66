/* chain.h: the back ends that auth_backends names, in the order in which a login tries them.
 * Ownership: the chain owns its back ends, and must outlive the broker.
 * Threading: loop thread only. */
#pragma once

#include "auth/auth_cache.h"

enum { AUTH_LINKS_MAX = 8, AUTH_BACKEND_KINDS = 3 };

struct auth_source {
    struct auth_backend *backend; /* NULL for the broker's own users. */
    struct auth_cache *cache;     /* NULL unless its answers are cached. */
};

/* One back end checks who a user is, and the same or another one what the user may do. */
struct auth_link {
    struct auth_source authn, authz;
};

struct auth_chain {
    struct auth_link links[AUTH_LINKS_MAX];
    size_t link_count;
    struct auth_backend *backends[AUTH_BACKEND_KINDS]; /* NULL where a kind is not in use. */
    struct auth_cache cache;
};

static inline const char *auth_source_name(struct auth_source source)
{
    return source.backend ? source.backend->ops->name : "internal";
}
