/* request.h: an operation that completes later. Its `done` task runs once, on the loop, and never from inside the call
 * that started it.
 * Ownership: the caller's. A callee keeps several waiting requests on a list, linked by their tasks, and a single one
 * in a struct request_slot. request_cancel() takes it from either; the operation itself may still take effect. */
#pragma once

#include "core/base/error.h"
#include "core/base/loop.h"

struct consumer;
struct principal;

struct request {
    struct task done;
    struct error err;
    uint64_t count;          /* The result of an operation that has one. */
    struct principal *actor; /* For the audit: who asks for a change. Borrowed, and NULL for the broker itself. */

    /* These belong to the callee. */
    struct request_slot *slot;
    uint64_t awaited;
    bool owns_awaited; /* The request fails if the command or entry that it waits for fails. */
    struct consumer *consumer;
};

/* Where an operation keeps the request of its caller. */
struct request_slot {
    struct request *request;                      /* NULL once it has been cancelled or completed. */
    void (*cancelled)(struct request_slot *slot); /* Lets the operation stop early. May be NULL. */
};

static inline bool request_failed(const struct request *request)
{
    return request->err.code != ERROR_NONE;
}

/* Whether the request has been started, and its `done` task has yet to run. */
static inline bool request_is_pending(const struct request *request)
{
    return request->slot || task_waiting(&request->done);
}

void request_complete(struct request *request, struct loop *loop);
void request_cancel(struct request *request);

void request_slot_put(struct request_slot *slot, struct request *request);
/* Empties the slot, and returns its request or NULL. */
struct request *request_slot_take(struct request_slot *slot);
/* Completes the slot's request, if it has one. `err` may be NULL. */
void request_slot_complete(struct request_slot *slot, struct loop *loop, const struct error *err);
