/* request.h: an operation that completes later. Its `done` task runs once, on the loop, and never from inside the call
 * that started it.
 * Ownership: the caller's. While it waits it is on the callee's list, from which request_cancel() takes it; the
 * operation itself may still take effect. */
#pragma once

#include "core/base/error.h"
#include "core/base/loop.h"

struct consumer;

struct request {
    struct task done;
    struct error err; /* A code of zero means success. */
    uint64_t count;   /* The result of an operation that has one. */

    /* The callee's. */
    uint64_t awaited;
    bool owns_awaited; /* Its outcome is that of what it waits for. */
    struct consumer *consumer;
};

static inline bool request_failed(const struct request *request)
{
    return request->err.code != 0;
}

static inline void request_complete(struct request *request, struct loop *loop)
{
    task_cancel(&request->done);
    loop_defer(loop, &request->done);
}

static inline void request_cancel(struct request *request)
{
    task_cancel(&request->done);
}
