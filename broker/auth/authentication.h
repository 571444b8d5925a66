/* authentication.h: turns credentials into a principal, through the chain of back ends.
 * The first link that accepts decides. A link that is overdue does not hold up the users of later ones: they are tried
 * meanwhile, and the login waits for it only if they all refuse.
 * Ownership: an authentication lives inside its caller. Threading: loop thread only. */
#pragma once

#include "broker/auth/principal.h"
#include "broker/stats/protocol.h"
#include "queues/request.h"

/* Borrowed for the call. */
struct credentials {
    enum protocol protocol;
    struct bytes name, password;
    struct bytes source, host;     /* As in struct principal. */
    struct bytes vhost, client_id; /* Empty unless the protocol has them by now. */
    bool is_proven;                /* The front end has checked the name by other means, such as a certificate. */
    bool from_loopback;
    bool is_token; /* The password is a bearer token, which no other back end than OAuth 2 is to see. */
    /* If this is set, only its link is asked, and must find the same user. ERROR_CONFLICT tells of another. */
    const struct principal *renews;
};

/* A login that is under way. Its caller sets the request's task, and zeroes the rest. */
struct authentication {
    struct request request;
    struct principal *principal; /* Set if the request succeeds. */
    struct buffer refusals;      /* What each link that has not accepted said, with "; " between. */
    struct login_walk *walk;
};

/* Completes the request later. Its error says more than the client should be told: ERROR_NOT_ALLOWED for a user who
 * may connect only from this machine, and otherwise ERROR_DENIED. Repeated failures delay the next attempts. */
void authenticate(struct broker *broker, const struct credentials *credentials, struct authentication *authentication);
/* Cancels the login, or releases its principal. The authentication can be used again. */
void authentication_end(struct authentication *authentication);
/* What a log may show of a name that a client has tried, which may be a token in the wrong field. */
struct bytes loggable_user_name(struct bytes name);
