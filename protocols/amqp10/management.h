/* management.h: requests in the manner of HTTP, over a pair of links at /management. management.c has the links, and
 * management_routes.c what they can ask. */
#pragma once

#include "protocols/amqp10/link.h"

enum management_status {
    MANAGEMENT_OK = 200,
    MANAGEMENT_CREATED = 201,
    MANAGEMENT_NO_CONTENT = 204,
    MANAGEMENT_BAD_REQUEST = 400,
    MANAGEMENT_FORBIDDEN = 403,
    MANAGEMENT_NOT_FOUND = 404,
    MANAGEMENT_CONFLICT = 409,
    MANAGEMENT_UNAVAILABLE = 503,
};

struct binding_selector {
    struct name source, destination, key, arguments_hash;
    enum destination_kind kind;
};

/* The link for requests, with the one that is being handled. */
struct management_call {
    struct amqp10_link link;
    struct bytes message_id; /* Encoded. */
    const struct management_route *route;
    struct name name; /* From the path. */
    struct binding_selector selector;
    enum management_status status; /* For a refusal, if the handler has chosen one. Otherwise zero. */
    bool is_new;                   /* It declares a queue that was not there. */
};

/* Borrowed from the message. */
struct management_request {
    struct bytes method, target;
    struct amqp10_value body;
};

/* Answers the call, now or after a wait. Returns false for a fault of the link or the session, or ERROR_PENDING. */
bool management_handle(struct management_call *call, const struct management_request *request, struct fault *fault);
/* `body` is an encoded value, or empty for null. */
void management_respond(struct management_call *call, enum management_status status, struct bytes body);
