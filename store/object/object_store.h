/* object_store.h: a store of immutable, named objects, such as an S3 bucket. This layer bounds the requests in flight
 * and retries them, and a back end (s3_store.h, directory_store.h, or a test's) makes each attempt.
 * Ownership: a request owns all the memory that a back end touches, so its user may release it at any time.
 * Threading: loop thread only. A back end's threads may use a request between `start` and object_request_finish().
 * Failure: ERROR_UNAVAILABLE means that the store is down, slow or refusing, and is never a sign of damage. */
#pragma once

#include "core/base/error.h"
#include "core/base/loop.h"
#include "store/segment/entry.h"

enum { OBJECT_NAME_SIZE = 160, OBJECT_LIST_MAX = 1000 };

/* A path below the store's prefix. The broker's own names have only letters, digits, '-', '.' and '/'. */
struct object_name {
    char text[OBJECT_NAME_SIZE];
};

#define NO_OBJECT_NAME ((struct object_name){""})

enum object_operation {
    OBJECT_PUT,    /* Atomic, and durable once it has succeeded. */
    OBJECT_GET,    /* Fails with ERROR_NOT_FOUND for a missing object, and with ERROR_INVALID for one too short. */
    OBJECT_LIST,   /* Leaves out the names that do not fit a struct object_name. */
    OBJECT_DELETE, /* Also succeeds for a missing object. */
    OBJECT_OPERATION_COUNT,
};

struct object_slice {
    struct bytes bytes;
    struct block *block; /* Keeps the bytes alive. */
};

struct listed_object {
    struct object_name name;
    uint64_t size;
    uint64_t modified; /* Milliseconds since 1970. */
};

struct object_request {
    enum object_operation operation;
    struct object_name name; /* For a listing, the prefix, which ends with '/'. */

    struct ring slices;       /* A put's content, as struct object_slice. */
    uint64_t position, size;  /* A get's range, which is not empty. A put has only a size. */
    struct block *block;      /* A get's result, of exactly `size` bytes. The back end allocates it. */
    struct object_name after; /* A listing has only names that sort after this one, which may be empty. */
    struct ring listed;       /* A listing's result, as struct listed_object, in the order of strcmp(). */
    bool is_truncated;        /* More names may follow, and `resume` is the `after` that lists them. */
    struct object_name resume;

    bool is_done;
    struct error err; /* Of the last attempt. Its text names the object and the cause. */

    /* The rest belongs to object_store.c. */
    struct object_store *store;
    struct task *wake;
    bool retries, is_running, is_released;
    uint64_t backoff;
    struct list in_queue;
    struct timer retry;
};

struct object_store_ops {
    /* Makes one attempt, which ends with object_request_finish() in a later task, and never inside this call. */
    void (*start)(struct object_store *store, struct object_request *request);
    /* Finishes the attempts that are left, in any way, and frees the store. */
    void (*close)(struct object_store *store);
};

/* Reads and other requests have separate queues, so that neither can starve the other. */
struct object_queue {
    struct list waiting;
    unsigned running;
};

struct object_counts {
    uint64_t requests[OBJECT_OPERATION_COUNT], failures, uploaded_size, downloaded_size;
};

/* Lives inside its back end. */
struct object_store {
    const struct object_store_ops *ops;
    struct loop *loop;
    struct object_queue reads, others;
    uint64_t put_size;      /* Of the puts that have been submitted and have not ended. */
    struct task *put_ended; /* Runs whenever that size falls. May be NULL. */
    unsigned failing;       /* The requests that are being retried. */
    struct error failure;   /* The latest cause of a retry. */
    struct object_counts counts;
};

/* Each of these makes a request that has yet to be submitted. */
struct object_request *object_put(struct object_name name);
struct object_request *object_get(struct object_name name, uint64_t position, uint64_t size);
struct object_request *object_list(struct object_name prefix, struct object_name after);
struct object_request *object_delete(struct object_name name);
/* Adds to a put's content, and holds the block. */
void object_put_add(struct object_request *put, struct bytes bytes, struct block *block);
/* Adds a copy to the start of a put's content. */
void object_put_prepend(struct object_request *put, struct bytes bytes);

/* Retries the request for as long as the store is unavailable. `wake` runs after each attempt, and may be NULL. */
struct object_request *object_store_submit(struct object_store *store, struct object_request *request,
                                           struct task *wake);
/* Like object_store_submit(), but the request is done after one attempt. */
struct object_request *object_store_try(struct object_store *store, struct object_request *request, struct task *wake);
/* Sets `*request` to NULL, which it may be already. An attempt that is under way may still take effect. */
void object_request_release(struct object_request **request);
/* All requests must have been released. Accepts NULL. */
void object_store_close(struct object_store *store);

struct object_name object_name_of(const char *format, ...) PRINTF_LIKE(1);

static inline bool object_request_is_failing(const struct object_request *request)
{
    return request && !request->is_done && request->err.code;
}

/* For back ends. */
void object_store_init(struct object_store *store, const struct object_store_ops *ops, struct loop *loop);
/* `cause` has a code of zero after a success. Its text need not name the object. The call may free the request. */
void object_request_finish(struct object_request *request, const struct error *cause);
