/* call.h: one HTTP request on its way to an answer, which may come at once, after the broker has acted, or in slices.
 * Ownership: a call frees itself, and its handler's state, when it is answered or its client goes. So each function
 * that answers is the last use of it. */
#pragma once

#include "broker/auth/access.h"
#include "core/json/fields.h"
#include "mgmt/http/vhost_access.h"
#include "mgmt/listing/view.h"

enum status {
    STATUS_OK = 200,
    STATUS_CREATED = 201,
    STATUS_NO_CONTENT = 204,
    STATUS_MOVED = 301,
    STATUS_SEE_OTHER = 303,
    STATUS_NOT_MODIFIED = 304,
    STATUS_BAD_REQUEST = 400,
    STATUS_UNAUTHORIZED = 401,
    STATUS_FORBIDDEN = 403,
    STATUS_NOT_FOUND = 404,
    STATUS_METHOD_NOT_ALLOWED = 405,
    STATUS_PRECONDITION_FAILED = 412,
    STATUS_INTERNAL_ERROR = 500,
    STATUS_UNAVAILABLE = 503,
};

struct api_call;

typedef void api_handler(struct api_call *call);

/* For api_produce(): does a few microseconds of work, and adds to the call's output. JOB_FREED means that the step has
 * answered the call. A step returns JOB_WAIT only if it has arranged for the call's job to be woken. */
typedef enum job_status api_step(struct api_call *call);

struct api_call {
    struct broker *broker;
    struct http_request *http;
    const struct api_route *route;
    struct view view;
    struct authentication login;
    struct client client; /* Closed early if the user or the vhost is deleted. */
    struct vhost_search vhosts;
    struct task permitted; /* For when a back end has answered. */
    api_handler *admitted;
    json_t *body;
    struct fields in; /* Reads the body. Errors go to `request.err`. */

    struct request request;
    enum status status; /* The status to answer with on success. */
    api_handler *then;
    json_t *(*shape)(json_t *row); /* Picks what api_show() answers from its row. May be NULL. */
    void *state;                   /* See api_attach(). */
    void (*release)(void *state);
    api_step *step;
    struct job job;
    const char *content_type;
    struct buffer output;
    bool has_sent, changes_state;
    struct list in_stalled;
    uint64_t stalled_at;
    struct buffer scratch; /* For the handler. */
    struct ring copies;    /* Holds struct bytes, freed with the call. */
};

struct api_call *api_begin(struct mgmt *mgmt, struct http_request *http);
/* Allocates zeroed state for the handler. When the call ends, `release` frees what the state holds. */
void *api_attach(struct api_call *call, size_t size, void (*release)(void *state));
/* Returns a copy that lasts as long as the call. */
struct bytes api_copy(struct api_call *call, struct bytes bytes);
/* Takes the next member of a query, decoded and lasting as long as the call. Returns false at the end. */
bool api_next_parameter(struct api_call *call, struct bytes *query, struct bytes *name, struct bytes *value);
/* The query's first member of that name, or NULL data. */
struct bytes api_parameter(struct api_call *call, const char *name);
bool api_parameter_is_true(struct api_call *call, const char *name);

static inline struct bytes api_part(const struct api_call *call, enum part part)
{
    return call->view.parts[part];
}

/* For a handler that serves a DELETE and another method. */
static inline bool api_is_delete(const struct api_call *call)
{
    return call->http->method == HTTP_DELETE;
}

/* Returns false, with the request's error set, if the object exists and If-None-Match asks for a new one. */
bool api_may_put(struct api_call *call, const char *kind, bool exists);

/* Takes over `body`, which may be NULL. */
void api_reply(struct api_call *call, enum status status, json_t *body);
/* Answers with the body {"error": `kind`, "reason": ...}. */
void api_reply_error(struct api_call *call, enum status status, const char *kind, const char *format, ...)
    PRINTF_LIKE(4);
void api_reply_not_found(struct api_call *call);
/* Answers with the status that fits the error of the call's request. For ERROR_PENDING, it runs the handler again
 * later. */
void api_refuse(struct api_call *call);

/* Takes the result of an operation that got the call's request, or false if reading the body has failed.
 * When that has succeeded, `then` runs, or for NULL the call is answered with `status`. */
void api_await(struct api_call *call, bool started, enum status status, api_handler *then);
/* Runs the handler's steps, in slices and as fast as the client reads. */
void api_produce(struct api_call *call);
/* For the last step: answers with the call's output, and returns JOB_FREED. */
enum job_status api_end_output(struct api_call *call);
/* Frees memory for other calls: hangs up on the client that has not read for longest, if that is a second or more. */
void api_shed_stalled(struct mgmt *mgmt);

static inline enum status status_of_put(bool existed)
{
    return existed ? STATUS_NO_CONTENT : STATUS_CREATED;
}
