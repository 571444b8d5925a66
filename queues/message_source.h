/* message_source.h: the messages in a log, one at a time, by offset. Quickest when the offsets rise. */
#pragma once

#include "core/message/record.h"
#include "store/log/log_reader.h"

/* Lasts until the source's next call. */
struct record {
    uint64_t offset;
    struct record_notes notes;
    struct bytes data;
    struct message *head; /* Its sizes and flags only. */
};

/* Lives inside its kind's own struct. */
struct message_source {
    /* Finds the first message from `offset` on. */
    enum log_read (*read)(struct message_source *source, uint64_t offset, struct record *record);
    void (*close)(struct message_source *source);
    struct log_reader *reader; /* It has the fault, after LOG_READ_DAMAGED. */
};

/* For a queue's own log. `wake` runs when a read that had to wait can be asked again. */
struct message_source *message_source_open(struct log *log, struct task *wake);

/* For a message that the log must have. It never gives LOG_READ_END. */
enum log_read message_source_read_exactly(struct message_source *source, uint64_t offset, struct record *record);

/* Does nothing if `*source` is NULL, which it is afterwards. */
static inline void message_source_close(struct message_source **source)
{
    if (*source)
        (*source)->close(*source);
    *source = NULL;
}
