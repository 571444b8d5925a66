#include "auth/backend.h"

struct user_identity user_identity_copy(const struct user_identity *identity)
{
    return (struct user_identity){bytes_copy(identity->name), bytes_copy(identity->tags), bytes_copy(identity->context),
                                  identity->expires_at, identity->realm};
}

void user_identity_free(struct user_identity *identity)
{
    if (identity->context.size)
        explicit_bzero((void *)identity->context.data, identity->context.size);
    bytes_free(identity->name);
    bytes_free(identity->tags);
    bytes_free(identity->context);
    *identity = (struct user_identity){0};
}
