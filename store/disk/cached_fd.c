#include "store/disk/cached_fd.h"

#include "store/internal.h"

enum { WARM_FILES_MAX = 32, WARM_TIME = 500 /* Milliseconds. */ };

bool warm_file_reserve(struct store *store)
{
    if (store->warm_files == WARM_FILES_MAX)
        return false;
    store->warm_files++;
    return true;
}

void warm_file_forgo(struct store *store)
{
    store->warm_files--;
}

static struct warm_file *detach(struct warm_file **holder)
{
    struct warm_file *warm = *holder;
    *holder = NULL;
    if (warm)
        timer_cancel(warm->store->loop, &warm->cooling);
    return warm;
}

static void destroy(struct warm_file *warm)
{
    warm_file_forgo(warm->store);
    free(warm);
}

/* Closing a file that has been removed frees its blocks, which takes time. */
static void close_file(struct disk_job *job, struct disk *disk)
{
    disk->close(disk, CONTAINER_OF(job, struct warm_file, job)->file);
}

static void file_was_closed(struct disk_job *job)
{
    struct warm_file *warm = CONTAINER_OF(job, struct warm_file, job);
    store_job_ended(warm->store, DISK_CLEANUP);
    destroy(warm);
}

static void cool(struct timer *timer)
{
    warm_file_close(CONTAINER_OF(timer, struct warm_file, cooling)->holder);
}

void warm_file_keep(struct store *store, int file, uint64_t position, struct warm_file **holder)
{
    struct warm_file *warm = *holder = xmalloc(sizeof *warm);
    *warm = (struct warm_file){.job = {.work = close_file, .done = file_was_closed},
                               .store = store,
                               .holder = holder,
                               .cooling.fire = cool,
                               .file = file,
                               .position = position};
    timer_set(store->loop, &warm->cooling, WARM_TIME);
}

int warm_file_take(struct warm_file **holder)
{
    struct warm_file *warm = detach(holder);
    if (!warm)
        return -1;
    int file = warm->file;
    destroy(warm);
    return file;
}

void warm_file_close(struct warm_file **holder)
{
    struct warm_file *warm = detach(holder);
    if (warm)
        store_submit(warm->store, DISK_CLEANUP, &warm->job);
}
