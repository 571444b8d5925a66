/* worker_pool.h: a thread pool whose finished jobs a reactor collects.
 * Ownership: it lives inside its user. Threading: as in thread_pool.h. */
#pragma once

#include "core/base/thread_pool.h"
#include "core/net/reactor.h"

struct worker_pool {
    struct thread_pool *pool;
    struct watch watch;
};

void worker_pool_open(struct worker_pool *workers, struct reactor *reactor, size_t size);
/* Waits for the jobs that are left, and runs their `done`. */
void worker_pool_close(struct worker_pool *workers);
