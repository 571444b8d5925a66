#include "store/disk/cached_fd.h"

#include "store/internal.h"

enum { CACHED_FDS_MAX = 32, WARM_TIME = 500 /* Milliseconds. */ };

bool cached_fd_reserve(struct store *store)
{
    if (store->cached_fds == CACHED_FDS_MAX)
        return false;
    store->cached_fds++;
    return true;
}

void cached_fd_unreserve(struct store *store)
{
    store->cached_fds--;
}

static struct cached_fd *detach(struct cached_fd **holder)
{
    struct cached_fd *warm = *holder;
    *holder = NULL;
    if (warm)
        timer_cancel(warm->store->loop, &warm->cooling);
    return warm;
}

static void destroy(struct cached_fd *warm)
{
    cached_fd_unreserve(warm->store);
    free(warm);
}

/* Closing a file that has been removed frees its blocks, which takes time. */
static void close_file(struct disk_job *job, struct disk *disk)
{
    disk->close(disk, CONTAINER_OF(job, struct cached_fd, job)->file);
}

static void file_was_closed(struct disk_job *job)
{
    struct cached_fd *warm = CONTAINER_OF(job, struct cached_fd, job);
    store_job_ended(warm->store, DISK_CLEANUP);
    destroy(warm);
}

static void cool(struct timer *timer)
{
    cached_fd_close(CONTAINER_OF(timer, struct cached_fd, cooling)->holder);
}

void cached_fd_keep(struct store *store, int file, uint64_t position, struct cached_fd **holder)
{
    struct cached_fd *warm = *holder = xmalloc(sizeof *warm);
    *warm = (struct cached_fd){.job = {.work = close_file, .done = file_was_closed},
                               .store = store,
                               .holder = holder,
                               .cooling.fire = cool,
                               .file = file,
                               .position = position};
    timer_set(store->loop, &warm->cooling, WARM_TIME);
}

int cached_fd_take(struct cached_fd **holder)
{
    struct cached_fd *warm = detach(holder);
    if (!warm)
        return -1;
    int file = warm->file;
    destroy(warm);
    return file;
}

void cached_fd_close(struct cached_fd **holder)
{
    struct cached_fd *warm = detach(holder);
    if (warm)
        store_submit(warm->store, DISK_CLEANUP, &warm->job);
}
