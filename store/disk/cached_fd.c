#include "store/disk/cached_fd.h"

#include "store/internal.h"

enum { CACHED_FDS_MAX = 32, CACHE_TIME = 500 /* Milliseconds. */ };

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
    struct cached_fd *cached = *holder;
    *holder = NULL;
    if (cached)
        timer_cancel(cached->store->loop, &cached->expiry);
    return cached;
}

/* Closing a file that has been removed frees its blocks, which takes time. */
static void close_file(struct disk_job *job, struct disk *disk)
{
    disk->close(disk, CONTAINER_OF(job, struct cached_fd, job)->file);
}

static void file_was_closed(struct disk_job *job)
{
    struct cached_fd *cached = CONTAINER_OF(job, struct cached_fd, job);
    store_job_ended(cached->store, DISK_CLEANUP);
    cached_fd_unreserve(cached->store);
    free(cached);
}

static void on_expiry(struct timer *timer)
{
    cached_fd_close(CONTAINER_OF(timer, struct cached_fd, expiry)->holder);
}

void cached_fd_keep(struct store *store, int file, uint64_t position, struct cached_fd **holder)
{
    struct cached_fd *cached = *holder = xmalloc(sizeof *cached);
    *cached = (struct cached_fd){.job = {.work = close_file, .done = file_was_closed},
                                 .store = store,
                                 .holder = holder,
                                 .expiry.fire = on_expiry,
                                 .file = file,
                                 .position = position};
    timer_set(store->loop, &cached->expiry, CACHE_TIME);
}

void cached_fd_move(struct cached_fd *cached, uint64_t position)
{
    if (!cached)
        return;
    cached->position = position;
    timer_set(cached->store->loop, &cached->expiry, CACHE_TIME);
}

int cached_fd_take(struct cached_fd **holder)
{
    struct cached_fd *cached = detach(holder);
    if (!cached)
        return -1;
    int file = cached->file;
    cached_fd_unreserve(cached->store);
    free(cached);
    return file;
}

void cached_fd_close(struct cached_fd **holder)
{
    struct cached_fd *cached = detach(holder);
    if (cached)
        store_submit(cached->store, DISK_CLEANUP, &cached->job);
}
