/* cached_fd.h: a segment that stays open for a moment after a read, so that what was read and checked can be sent from
 * the page cache without waiting for the disk. For store/ only. */
#pragma once

#include "store/store.h"

struct warm_file {
    struct disk_job job;
    struct store *store;
    struct warm_file **holder;
    struct timer cooling;
    int file;
    uint64_t position; /* Of the block that was read. */
};

/* Takes one of a bounded number of places, which warm_file_keep() or warm_file_forgo() must then account for. */
bool warm_file_reserve(struct store *store);
void warm_file_forgo(struct store *store);
/* Takes over the file. `*holder` points to it until warm_file_close(), or until its pages may have been evicted. */
void warm_file_keep(struct store *store, int file, uint64_t position, struct warm_file **holder);
/* For a job that will close the file itself. Returns -1 if there is none. */
int warm_file_take(struct warm_file **holder);
void warm_file_close(struct warm_file **holder);
