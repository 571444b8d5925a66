/* system_disk.h: the disk of disk.h on a real directory, which it locks against a second broker. */
#pragma once

#include "core/base/histogram.h"
#include "store/disk/disk.h"

struct system_disk {
    struct disk disk;
    struct thread_pool *workers[DISK_WORKER_COUNT]; /* Each has one thread. The disk's owner collects their jobs. */
    int directory;
    struct histogram syncs;
};

/* Creates `path` and its parents if they are missing. */
bool system_disk_open(struct system_disk *disk, const char *path, struct error *err);
/* No job may be outstanding. */
void system_disk_close(struct system_disk *disk);
