/* disk.h: the files of one data directory, and the threads that wait for them. Tests pass a simulated disk.
 * Threading: the file operations block. Once the broker serves, they are called only from a job's `work`.
 * Failure: they return a negative errno. Paths are relative to the data directory. */
#pragma once

#include <sys/types.h>

#include "core/base/bytes.h"
#include "core/base/error.h"
#include "core/base/ranges.h"
#include "core/base/thread_pool.h"

struct disk;

/* Each worker is one thread, which runs its jobs in order and waits for no other worker. */
enum disk_worker { DISK_JOURNAL, DISK_WRITES, DISK_READS, DISK_CLEANUP, DISK_WORKER_COUNT };

struct disk_job {
    void (*work)(struct disk_job *job, struct disk *disk); /* On a disk thread: touches only what the job owns. */
    void (*done)(struct disk_job *job);                    /* Afterwards, on the loop thread. */
    /* The rest is for the disk that has been given the job. */
    struct thread_job queued;
    struct disk *disk;
};

enum disk_mode {
    DISK_READ,
    DISK_WRITE,
    DISK_CREATE, /* Writes, and creates the file if it is missing. */
    DISK_DIRECT, /* Writes aligned blocks, past the page cache where that is possible. They still need a sync. */
};

enum { DISK_BLOCK = 4096 };

typedef void disk_visitor(void *context, const char *name);

struct disk {
    void (*submit)(struct disk *disk, enum disk_worker worker, struct disk_job *job);

    int (*open)(struct disk *disk, const char *path, enum disk_mode mode);
    void (*close)(struct disk *disk, int file);
    /* Reads fewer bytes than asked only at the end of the file. */
    ssize_t (*read)(struct disk *disk, int file, uint8_t *out, size_t size, uint64_t position);
    int (*write)(struct disk *disk, int file, struct bytes bytes, uint64_t position);
    /* A hint that a sync will follow, so that several files can be on their way at once. */
    void (*start_sync)(struct disk *disk, int file);
    /* A hint that the first `size` bytes need not stay in memory. May be NULL. */
    void (*drop_cache)(struct disk *disk, int file, uint64_t size);
    int (*sync)(struct disk *disk, int file);
    int64_t (*size)(struct disk *disk, int file);
    int (*truncate)(struct disk *disk, int file, uint64_t size);

    /* Also succeeds if the directory exists. */
    int (*make_directory)(struct disk *disk, const char *path);
    int (*sync_directory)(struct disk *disk, const char *path);
    int (*list)(struct disk *disk, const char *path, disk_visitor *visit, void *context);
    int (*rename)(struct disk *disk, const char *from, const char *to);
    int (*remove)(struct disk *disk, const char *path);
};

/* Stops the broker if `result` is an error. A failed sync is never retried: the kernel may have dropped the pages. */
void disk_require(int64_t result, const char *action, const char *path);
/* Fails with "cannot ACTION: CAUSE" if `result` is an error. */
bool disk_check(int64_t result, const char *action, struct error *err);
/* Syncs the directory, or stops the broker. */
void disk_sync_names(struct disk *disk, const char *directory);
bool disk_out_of_space(int64_t result);
/* These two open the file and close it again. */
ssize_t disk_read_file(struct disk *disk, const char *path, uint8_t *out, size_t size, uint64_t position);
int64_t disk_file_size(struct disk *disk, const char *path);
/* Also true for a file that may not be opened. */
bool disk_has(struct disk *disk, const char *path);

/* The quarantine for files, and parts of files, that cannot be trusted. Nothing there is read again, or removed. */
#define DISK_DAMAGED_DIRECTORY "damaged"

/* Moves the file into quarantine, if it exists, under a name that replaces no other. It syncs nothing. */
int disk_quarantine(struct disk *disk, const char *path);
/* Durably copies an unfinished write in the open file `path` into quarantine, and logs it. Returns false on failure. */
bool disk_quarantine_range(struct disk *disk, int file, const char *path, uint64_t position, uint64_t size);
