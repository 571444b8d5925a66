/* principal.h: who a client is, as the result of a login. It holds no pointer into the table of users.
 * Ownership: counted references. Threading: loop thread only. */
#pragma once

#include "broker/auth/decisions.h"
#include "broker/auth/user.h"

struct principal {
    unsigned references;
    struct bytes name;
    struct bytes source; /* Where it has logged in from, as in "HTTP 10.0.0.1". */
    struct bytes tags;   /* Separated by spaces. */
    uint64_t user_id;    /* Distinguishes the user from an earlier or a later one of the same name. */
    bool is_operator;    /* The owner of the data directory, who is no user of the topology, and may do anything. */
    const struct auth_link *link; /* The one that has accepted the login. NULL if there was no login. */
    struct bytes login_tags;      /* Among its tags: those from an authn back end that is not the authz one. */
    uint64_t expires_at;          /* By the loop's `now`. Zero for never. */
    struct decisions *decisions;  /* NULL unless an external back end decides on its access. */
    struct bytes client_id;       /* NULL data unless its protocol has one. */
    struct client_pattern pattern;
    /* Only a bridge has these. */
    bool impersonates;         /* Its messages may have any user_id. */
    struct bytes target_queue; /* If this is set, all its messages go there, whatever their exchange and routing key. */
};

struct principal *principal_create(struct bytes name, struct bytes source);
struct principal *principal_of_operator(void);
/* For the local side of a bridge, which acts as the user who defined it, or for an empty name as the operator. Returns
 * NULL if there is no such user. */
struct principal *principal_of_bridge(const struct broker *broker, struct bytes user, struct bytes source);
/* Both accept NULL. */
struct principal *principal_hold(struct principal *principal);
void principal_release(struct principal *principal);
/* Its tags become these and its login tags. */
void principal_set_tags(struct principal *principal, struct bytes tags);
/* Copies the user's current tags. */
void principal_refresh(struct principal *principal, const struct user *user);
bool principal_has_tag(const struct principal *principal, struct bytes tag);
/* These give NULL if there is no such user or permission, or if an external back end decides. The result lasts until
 * the topology next changes. */
struct user *principal_user(const struct broker *broker, const struct principal *principal);
const struct permission *principal_permission(const struct broker *broker, const struct principal *principal,
                                              struct permission_scope scope);

static inline bool principal_has_expired(const struct principal *principal, const struct loop *loop)
{
    return principal->expires_at && principal->expires_at <= loop->now;
}

/* Whether the table of users has its permissions. */
static inline bool principal_is_internal(const struct principal *principal)
{
    return !principal->is_operator && !principal->decisions;
}
