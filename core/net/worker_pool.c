#include "core/net/worker_pool.h"

static void collect(struct task *task)
{
    thread_pool_collect(CONTAINER_OF(task, struct worker_pool, watch.task)->pool);
}

void worker_pool_open(struct worker_pool *workers, struct reactor *reactor, size_t size)
{
    workers->pool = thread_pool_open(size);
    watch_descriptor(&workers->watch, reactor, thread_pool_descriptor(workers->pool), collect);
}

void worker_pool_close(struct worker_pool *workers)
{
    watch_stop(&workers->watch);
    thread_pool_close(workers->pool);
}
