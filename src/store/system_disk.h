/* system_disk.h: the disk of disk.h on a real directory, which it locks against a second broker. */
#pragma once

#include "base/error.h"
#include "base/histogram.h"
#include "store/workers.h"

struct system_disk {
    struct disk disk;
    struct workers *workers;
    int directory;
    struct histogram syncs;
};

/* Creates `path` and its parents if they are missing. */
bool system_disk_open(struct system_disk *disk, const char *path, struct error *err);
void system_disk_close(struct system_disk *disk);
