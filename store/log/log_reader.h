/* log_reader.h: finds the entries of a log that hold given messages, without blocking the loop. A reader holds at most
 * one run of a segment, and is quickest when its targets rise.
 * Ownership: a reader lives inside its user, who closes it before the log is deleted. */
#pragma once

#include "store/log/log.h"

struct read_job;
struct cached_fd;

struct log_reader {
    struct log *log;
    struct task *wake;
    struct read_job *job;
    struct error *fault;
    unsigned truncations; /* The log's count when the run was read. */

    struct entry_target floor; /* Nothing before `run` reaches this. */
    struct block *block;
    size_t block_size;
    struct list in_store;
    struct bytes run;
    uint64_t segment_number, position; /* Where `run` ends on disk; a zero position if that is not known. */
    bool locates;                      /* The user calls log_reader_locate(). */
    struct cached_fd *file;
};

enum log_read {
    LOG_READ_FOUND,
    LOG_READ_END,
    LOG_READ_WAIT,    /* `wake` will run; ask again then. */
    LOG_READ_DAMAGED, /* `fault` names the file and offset, and has been logged. */
};

void log_reader_init(struct log_reader *reader, struct log *log, struct task *wake);
/* Releases all that the reader holds, including a fault. The reader can be used again. */
void log_reader_close(struct log_reader *reader);
/* Finds the first entry that reaches the target. It lasts until the reader's next call, or until another
 * reader needs the memory: see log_reader_holds(). */
enum log_read log_read(struct log_reader *reader, struct entry_target target, struct entry *entry);

/* Gives a closed reader a run of the log's committed and intact entries that has come from elsewhere. No entry before
 * the run reaches `floor`. */
void log_reader_hold(struct log_reader *reader, struct block *block, struct bytes run, struct entry_target floor);
/* As log_read(), but looks only in the run that the reader holds. */
bool log_read_held(struct log_reader *reader, struct entry_target target, struct entry *entry);

/* Reports that the message at `offset` is invalid although its entry's checksum is right. Returns LOG_READ_DAMAGED. */
enum log_read log_reader_refuse(struct log_reader *reader, uint64_t offset, const char *fault);

/* Where bytes of the entry last found lie in an open file, if they were read so lately that they are in the page cache.
 * The file is good only until the loop's next task. */
bool log_reader_locate(const struct log_reader *reader, struct bytes bytes, int *file, uint64_t *position);

/* Whether the entry last found is still there. */
static inline bool log_reader_holds(const struct log_reader *reader)
{
    return reader->block != NULL;
}
