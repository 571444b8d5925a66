/* backup_writer.h: turns the frames of store/backup/backup.h into a data directory. New and changed files are written
 * to `backup.staging/`, and replace the earlier backup only once they are all durable. The marker arrives there last,
 * and from then on backup_settle() can finish the replacement after any crash. Threading: it blocks. Failure: after an
 * error the writer can only be closed, and the directory holds the earlier backup. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/ring.h"
#include "store/disk/disk.h"

struct backup_writer {
    struct disk *disk;
    struct ring segments; /* Holds struct segment: those of the new backup. */
    struct buffer input;  /* The start of a frame. */
    int file;             /* The file in `backup.staging/` that is being written, or negative. */
    uint64_t position, size, unsynced_size;
    unsigned journal_files;
    uint64_t total_size, received_size;
    bool is_claimed, is_finished;
    struct buffer absent_queues; /* Once it is finished: the queues of which the node has no copy, in a line each. */
};

/* Refuses a directory that holds other data than a backup. Appends the request's body to `inventory`. */
bool backup_writer_open(struct backup_writer *writer, struct disk *disk, struct buffer *inventory, struct error *err);
/* Takes the stream in pieces of any size. */
bool backup_writer_feed(struct backup_writer *writer, struct bytes data, struct error *err);
/* Also follows a failed open. */
void backup_writer_close(struct backup_writer *writer);

/* Whether a crash has left files of two backups in the directory, which nothing may read before backup_settle(). */
bool backup_is_unsettled(struct disk *disk);
/* Moves a whole backup from `backup.staging/` into place, or else empties that folder. */
bool backup_settle(struct disk *disk, struct error *err);
