/* procedure.h: a client's command that takes several steps, any of which may wait for the broker. The connection is not
 * read meanwhile, so its commands take effect in order.
 * Ownership: it is the first member of the front end's own struct, which procedure_end() frees. */
#pragma once

#include "broker/session/connection.h"

struct procedure;

/* A step either refuses, returning false with procedure_error() filled, or returns true. If it has started the
 * procedure's request, the next step follows when that has succeeded. After ERROR_PENDING the same step runs again. */
typedef bool procedure_step(struct procedure *procedure);

struct procedure {
    struct query query;
    struct connection *connection;
    procedure_step *const *next; /* Ends with NULL. A step may move it. */
    /* Follows the last step, or a failure. It must call procedure_restart() or procedure_end(), or end the connection.
     */
    void (*finish)(struct procedure *procedure, const struct error *err);
    struct bytes command; /* A copy of the client's frame. */
};

/* Allocates `size` zeroed bytes. The steps begin later in this turn, at procedure_restart(). */
void *procedure_create(struct connection *connection, size_t size, struct bytes command,
                       void (*finish)(struct procedure *procedure, const struct error *err));
void procedure_restart(struct procedure *procedure, procedure_step *const *steps);
/* Cancels what it waits for, and lets the connection be read again. Does nothing if it has no procedure. */
void procedure_end(struct connection *connection);

static inline struct request *procedure_request(struct procedure *procedure)
{
    return &procedure->query.request;
}

static inline struct error *procedure_error(struct procedure *procedure)
{
    return &procedure->query.request.err;
}

static inline struct client *procedure_client(const struct procedure *procedure)
{
    return &procedure->connection->client;
}
