/* sim_disk.h: the disk of store/disk/disk.h in memory, with no threads, and with faults. A seed decides all that it
 * does.
 *
 * A crash does not change the disk: it makes another, which holds what the next start would find. The store on the old
 * one can then finish its jobs and free its memory, and none of that counts. */
#pragma once

#include "store/disk/disk.h"
#include "support/sim_file.h"

enum sim_crash {
    SIM_POWER_CUT, /* Any unsynced write or change of a directory may be lost. */
    SIM_KILL,      /* All is still there, and what was unsynced still is. */
};

struct sim_path {
    char text[96];
};

/* Counts go on across crashes. */
struct sim_counts {
    uint64_t jobs[DISK_WORKER_COUNT], files_made[DISK_WORKER_COUNT];
    uint64_t removals, refusals, bytes_written;
};

struct sim_disk {
    struct disk disk;
    struct seeded random;
    uint64_t capacity;     /* A file cannot grow once sim_disk_usage() has reached this. */
    const char *forbidden; /* The pattern of the files that cannot be opened, or NULL. No crash inherits it. */
    bool stalled[DISK_WORKER_COUNT];
    struct sim_counts counts;
    unsigned open_files;

    struct ring files; /* Of struct sim_file. */
    struct ring names, durable_names, name_changes;
    struct list queued[DISK_WORKER_COUNT], worked[DISK_WORKER_COUNT];
    enum disk_worker level; /* Of the job at work, or DISK_WORKER_COUNT. */

    /* Runs before every write, sync and change of a name, and may call sim_disk_crash(). No crash inherits it. */
    void (*before_change)(void *context, bool is_sync);
    void *context;

    unsigned fuse;
    enum sim_crash fuse_kind;
    struct sim_disk *wreck; /* What was left when the fuse blew. */
};

struct sim_disk *sim_disk_create(uint64_t seed);
void sim_disk_destroy(struct sim_disk *disk);

/* Runs the `work` or the `done` of the next job of some worker that is not stalled. Returns false if there is none. */
bool sim_disk_step(struct sim_disk *disk);

/* Returns the disk that a crash now would leave, or the wreck if there is one. The caller owns it. */
struct sim_disk *sim_disk_crash(struct sim_disk *disk, enum sim_crash kind);
/* Crashes in place of the `count`th write, sync or change of a name from now, which may be in the middle of a job. */
void sim_disk_set_fuse(struct sim_disk *disk, unsigned count, enum sim_crash kind);

/* A pattern is a path with the wildcards of fnmatch(). Usage is in whole blocks. */
uint64_t sim_disk_usage(const struct sim_disk *disk, const char *pattern);
size_t sim_disk_count(const struct sim_disk *disk, const char *pattern);
/* The match of that rank, from the oldest name on. It must exist, as must the files named below. */
struct sim_path sim_disk_find(const struct sim_disk *disk, const char *pattern, size_t rank);
struct sim_file *sim_disk_file(const struct sim_disk *disk, const char *path);
/* Where `bytes` first occur in the file, or -1. */
int64_t sim_disk_search(const struct sim_disk *disk, const char *path, struct bytes bytes);

/* Damage that is durable at once. */
void sim_disk_flip_bit(struct sim_disk *disk, const char *path, uint64_t position);
void sim_disk_truncate(struct sim_disk *disk, const char *path, uint64_t size);
