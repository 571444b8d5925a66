/* principal.h: who a client is, as the result of a login. It holds no pointer into the table of users.
 * Ownership: counted references. Threading: loop thread only. */
#pragma once

#include "broker/auth/user.h"
#include "broker/stats/protocol.h"
#include "queues/request.h"

struct principal {
    unsigned references;
    struct bytes name;
    struct bytes source; /* Where it has logged in from, as in "HTTP 10.0.0.1". */
    struct bytes tags;   /* Separated by spaces. */
    uint64_t user_id;    /* Distinguishes the user from an earlier or a later one of the same name. */
    bool is_operator;    /* The owner of the data directory, who is no user of the topology, and may do anything. */
    /* Only a bridge has these. */
    bool impersonates;         /* Its messages may have any user_id. */
    struct bytes target_queue; /* If this is set, all its messages go there, whatever their exchange and routing key. */
};

/* Borrowed for the call. */
struct credentials {
    enum protocol protocol;
    struct bytes name, password, source;
    bool is_proven; /* The front end has checked the name by other means, such as a certificate. */
    bool from_loopback;
};

/* A login that is under way. Its caller sets the request's task. */
struct authentication {
    struct request request;
    struct principal *principal; /* Set if the request succeeds. */
};

/* Completes the request later. Its error says more than the client should be told: ERROR_NOT_ALLOWED for a user who
 * may connect only from this machine, and otherwise ERROR_DENIED. */
void authenticate(struct broker *broker, const struct credentials *credentials, struct authentication *authentication);
/* Cancels the login, or releases its principal. */
void authentication_end(struct authentication *authentication);

struct principal *principal_of_operator(void);
/* For the local side of a bridge, which acts as the user who defined it, or for an empty name as the operator. Returns
 * NULL if there is no such user. */
struct principal *principal_of_bridge(const struct broker *broker, struct bytes user, struct bytes source);
/* Both accept NULL. */
struct principal *principal_hold(struct principal *principal);
void principal_release(struct principal *principal);
/* Copies the user's current tags. */
void principal_refresh(struct principal *principal, const struct user *user);
bool principal_has_tag(const struct principal *principal, struct bytes tag);
/* These give NULL if there is no such user or permission. The result lasts until the topology next changes. */
struct user *principal_user(const struct broker *broker, const struct principal *principal);
const struct permission *principal_permission(const struct broker *broker, const struct principal *principal,
                                              struct permission_scope scope);
