/* remote_reader.h: finds a stream's entries in the object store, for a cursor. A seek costs at most three requests:
 * a page, the head of an object, and a block. A reader that goes on in order, and has had to wait, prefetches.
 * Ownership: it lives inside its cursor, whose log reader holds the block that is being read, and any fault. */
#pragma once

#include "store/log/log_reader.h"

struct tier;
struct remote_seek;

struct remote_reader {
    struct task loaded;
    struct loop *loop;
    struct task *wake;
    uint64_t block_end, block_read_at; /* Of the last block that was found. */
    uint32_t window;                   /* How many blocks to prefetch. */
    bool has_waited;
    struct remote_seek *seek; /* How far a read that has to wait has come. */
    struct error *outage;     /* Why the last read has to wait, if the store is failing. */
};

void remote_reader_init(struct remote_reader *reader, struct loop *loop, struct task *wake);
/* The reader can be used again. */
void remote_reader_close(struct remote_reader *reader);
/* As log_read(). LOG_READ_END is only for a time, and means that the stream's first offset is the answer. */
enum log_read remote_read(struct remote_reader *reader, const struct tier *tier, struct log_reader *log,
                          struct entry_target target, struct entry *entry);
