/* message_source.h: the messages in a log, one at a time, by offset. Quickest when the offsets rise. */
#pragma once

#include "core/message/record.h"
#include "store/log/log_reader.h"

/* Lasts until the source's next call. */
struct record {
    uint64_t offset;
    struct record_notes notes;
    struct bytes data;
    struct message *head; /* Only the message's sizes and flags. */
};

/* Lives inside the struct of its implementation. */
struct message_source {
    /* Finds the first message from `offset` on. */
    enum log_read (*read)(struct message_source *source, uint64_t offset, struct record *record);
    void (*close)(struct message_source *source);
    struct log_reader *reader; /* Holds the fault after LOG_READ_DAMAGED. */
};

/* Opens a source on a queue's own log. `wake` runs when a read that had to wait can be repeated. */
struct message_source *message_source_open(struct log *log, struct task *wake);

/* Reads a message that the log must have. A missing one is damage, so the result is never LOG_READ_END. */
enum log_read message_source_read_exactly(struct message_source *source, uint64_t offset, struct record *record);

/* Sets `*source` to NULL. Does nothing if it is NULL already. */
static inline void message_source_close(struct message_source **source)
{
    if (*source)
        (*source)->close(*source);
    *source = NULL;
}
