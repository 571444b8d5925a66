/* objects.h: requests to an object store on a real reactor, made one at a time. */
#pragma once

#include "core/net/reactor.h"
#include "store/object/object_store.h"

struct object_bench {
    struct reactor reactor;
    struct object_store *store;
    struct object_request *last;
};

/* Releases the last request, and closes the store and the reactor. */
void objects_close(struct object_bench *bench);
/* Each of these makes one attempt, and returns its error code. The request stays in `last` until the next one. */
enum error_code objects_try(struct object_bench *bench, struct object_request *request);
enum error_code objects_put(struct object_bench *bench, const char *name, const char *content);
enum error_code objects_get(struct object_bench *bench, const char *name, uint64_t position, uint64_t size);
enum error_code objects_list(struct object_bench *bench, const char *prefix, const char *after);
enum error_code objects_delete(struct object_bench *bench, const char *name);
/* A listing's names, each followed by a space. The text lasts until the test's process ends. */
const char *objects_listed(const struct object_request *request);
