/* thread_pool.h: threads that run jobs in the order of submission, and the way back to the loop thread.
 * Ownership: a job belongs to its submitter, who keeps it alive until its `done` has run, and who bounds their number.
 * Threading: a job's `work` runs on any of the pool's threads. All else is for the loop thread. */
#pragma once

#include "core/base/list.h"

/* For pools whose work is on this machine. One whose threads wait for a server may be larger. */
enum { THREAD_POOL_SIZE_MAX = 4 };

struct thread_job {
    struct list link;
    void (*work)(struct thread_job *job);
    void (*done)(struct thread_job *job);
};

/* How many processors this process may use. */
size_t thread_pool_processors(void);
/* The threads start with the first job, and block all signals. */
struct thread_pool *thread_pool_open(size_t size);
/* Waits for the jobs that are left, and runs their `done`, which must submit no more. */
void thread_pool_close(struct thread_pool *pool);
void thread_pool_submit(struct thread_pool *pool, struct thread_job *job);
/* Becomes readable when thread_pool_collect() has something to do. */
int thread_pool_descriptor(const struct thread_pool *pool);
/* Runs the `done` of every finished job. */
void thread_pool_collect(struct thread_pool *pool);
