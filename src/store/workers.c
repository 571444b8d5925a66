#include "store/workers.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/logger.h"

struct lane {
    struct workers *workers;
    pthread_t thread;
    pthread_cond_t wake;
    struct list jobs;
    bool started;
};

struct workers {
    struct disk *disk;
    pthread_mutex_t lock; /* Guards the lists and `stopping`. */
    struct lane lanes[DISK_LANE_COUNT];
    struct list finished;
    int event;
    bool stopping;
};

struct workers *workers_create(struct disk *disk)
{
    struct workers *workers = xcalloc(1, sizeof *workers);
    workers->disk = disk;
    workers->event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (workers->event < 0)
        logger_fatal("cannot create an event descriptor: %s", strerror(errno));
    pthread_mutex_init(&workers->lock, NULL);
    list_init(&workers->finished);
    for (struct lane *lane = workers->lanes; lane < workers->lanes + DISK_LANE_COUNT; lane++) {
        lane->workers = workers;
        pthread_cond_init(&lane->wake, NULL);
        list_init(&lane->jobs);
    }
    return workers;
}

void workers_destroy(struct workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_mutex_unlock(&workers->lock);
    for (struct lane *lane = workers->lanes; lane < workers->lanes + DISK_LANE_COUNT; lane++) {
        pthread_cond_signal(&lane->wake);
        if (lane->started)
            pthread_join(lane->thread, NULL);
        pthread_cond_destroy(&lane->wake);
    }
    pthread_mutex_destroy(&workers->lock);
    close(workers->event);
    free(workers);
}

/* Returns NULL when it is time to stop. */
static struct disk_job *await_job(struct lane *lane)
{
    struct workers *workers = lane->workers;
    pthread_mutex_lock(&workers->lock);
    while (list_empty(&lane->jobs) && !workers->stopping)
        pthread_cond_wait(&lane->wake, &workers->lock);
    struct disk_job *job = LIST_POP(&lane->jobs, struct disk_job, link);
    pthread_mutex_unlock(&workers->lock);
    return job;
}

static void *run_lane(void *argument)
{
    struct lane *lane = argument;
    struct workers *workers = lane->workers;
    for (struct disk_job *job; (job = await_job(lane));) {
        job->work(job, workers->disk);
        pthread_mutex_lock(&workers->lock);
        bool first = list_empty(&workers->finished);
        list_add(&workers->finished, &job->link);
        pthread_mutex_unlock(&workers->lock);
        if (first)
            eventfd_write(workers->event, 1);
    }
    return NULL;
}

static void start_lane(struct lane *lane)
{
    /* The new thread inherits this mask, so signals go to the loop thread and interrupt no disk call. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int result = pthread_create(&lane->thread, NULL, run_lane, lane);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (result != 0)
        logger_fatal("cannot start a disk thread: %s", strerror(result));
    lane->started = true;
}

void workers_submit(struct workers *workers, enum disk_lane lane_id, struct disk_job *job)
{
    struct lane *lane = &workers->lanes[lane_id];
    if (!lane->started)
        start_lane(lane);
    pthread_mutex_lock(&workers->lock);
    list_add(&lane->jobs, &job->link);
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&lane->wake);
}

int workers_descriptor(const struct workers *workers)
{
    return workers->event;
}

void workers_collect(struct workers *workers)
{
    eventfd_t count;
    eventfd_read(workers->event, &count);
    struct list finished;
    list_init(&finished);
    pthread_mutex_lock(&workers->lock);
    list_move_all(&finished, &workers->finished);
    pthread_mutex_unlock(&workers->lock);
    for (struct disk_job *job; (job = LIST_POP(&finished, struct disk_job, link));)
        job->done(job);
}
