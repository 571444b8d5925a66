/* cached_fd.h: a segment that stays open for a moment after a read, so that what was read and checked can be sent from
 * the page cache without waiting for the disk. For store/ only. */
#pragma once

#include "store/store.h"

struct cached_fd {
    struct disk_job job;
    struct store *store;
    struct cached_fd **holder;
    struct timer expiry;
    int file;
    uint64_t position; /* The file position of the block that was read. */
};

/* Takes one of a bounded number of slots, which cached_fd_keep() or cached_fd_unreserve() must then account for. */
bool cached_fd_reserve(struct store *store);
void cached_fd_unreserve(struct store *store);
/* Takes over the file. `*holder` points to it until cached_fd_close(), or until its pages may have been evicted. */
void cached_fd_keep(struct store *store, int file, uint64_t position, struct cached_fd **holder);
/* The block is now another part of the same file, which has just been read. Accepts NULL. */
void cached_fd_move(struct cached_fd *cached, uint64_t position);
/* For a job that will close the file itself. Returns -1 if there is none. */
int cached_fd_take(struct cached_fd **holder);
void cached_fd_close(struct cached_fd **holder);
