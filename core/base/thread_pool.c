#include "core/base/thread_pool.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/base/logger.h"

struct thread_pool {
    pthread_t *threads;
    size_t size;
    bool started;
    int event;
    pthread_cond_t wake;
    pthread_mutex_t lock; /* Guards what follows. */
    struct list waiting, finished;
    bool stopping;
};

/* Returns NULL when it is time to stop. */
static struct thread_job *await_job(struct thread_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    while (list_empty(&pool->waiting) && !pool->stopping)
        pthread_cond_wait(&pool->wake, &pool->lock);
    struct thread_job *job = LIST_POP(&pool->waiting, struct thread_job, link);
    pthread_mutex_unlock(&pool->lock);
    return job;
}

static void *run_jobs(void *argument)
{
    struct thread_pool *pool = argument;
    for (struct thread_job *job; (job = await_job(pool));) {
        job->work(job);
        pthread_mutex_lock(&pool->lock);
        bool is_first = list_empty(&pool->finished);
        list_add(&pool->finished, &job->link);
        pthread_mutex_unlock(&pool->lock);
        /* The loop thread is woken outside the lock, which it will want at once. */
        if (is_first)
            eventfd_write(pool->event, 1);
    }
    return NULL;
}

static void start_threads(struct thread_pool *pool)
{
    /* The new threads inherit this mask, so signals go to the loop thread and interrupt no job. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int fault = 0;
    for (size_t i = 0; i < pool->size && !fault; i++)
        fault = pthread_create(&pool->threads[i], NULL, run_jobs, pool);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (fault)
        logger_fatal("cannot start worker threads: %s", strerror(fault));
    pool->started = true;
}

size_t thread_pool_processors(void)
{
    cpu_set_t usable;
    return sched_getaffinity(0, sizeof usable, &usable) == 0 ? (size_t)CPU_COUNT(&usable) : INT16_MAX;
}

struct thread_pool *thread_pool_open(size_t size)
{
    assert(size > 0);
    struct thread_pool *pool = xmalloc(sizeof *pool);
    *pool = (struct thread_pool){.threads = xcalloc(size, sizeof(pthread_t)),
                                 .size = size,
                                 .event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                 .wake = PTHREAD_COND_INITIALIZER,
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
    if (pool->event < 0)
        logger_fatal("cannot create an event descriptor: %s", strerror(errno));
    list_init(&pool->waiting);
    list_init(&pool->finished);
    return pool;
}

void thread_pool_close(struct thread_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    for (size_t i = 0; pool->started && i < pool->size; i++)
        pthread_join(pool->threads[i], NULL);
    thread_pool_collect(pool);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    close(pool->event);
    free(pool->threads);
    free(pool);
}

void thread_pool_submit(struct thread_pool *pool, struct thread_job *job)
{
    if (!pool->started)
        start_threads(pool);
    pthread_mutex_lock(&pool->lock);
    list_add(&pool->waiting, &job->link);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->wake);
}

int thread_pool_descriptor(const struct thread_pool *pool)
{
    return pool->event;
}

void thread_pool_collect(struct thread_pool *pool)
{
    eventfd_t count;
    eventfd_read(pool->event, &count);
    struct list finished;
    list_init(&finished);
    pthread_mutex_lock(&pool->lock);
    list_move_all(&finished, &pool->finished);
    pthread_mutex_unlock(&pool->lock);
    for (struct thread_job *job; (job = LIST_POP(&finished, struct thread_job, link));)
        job->done(job);
}
