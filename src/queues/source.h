/* source.h: the messages in a queue's log, one at a time, by offset. Quickest when the offsets rise. */
#pragma once

#include "message/record.h"
#include "store/log_reader.h"

struct source;

/* Lasts until the source's next call. */
struct record {
    uint64_t offset;
    struct record_notes notes;
    struct bytes data;
    struct message *head; /* Its sizes and flags only. */
};

/* `wake` runs when a read that had to wait can be asked again. */
struct source *source_open(struct log *log, struct task *wake);
/* Takes NULL too. */
void source_close(struct source *source);
/* Finds the first message from `offset` on. */
enum log_read source_read(struct source *source, uint64_t offset, struct record *record);
const struct error *source_fault(const struct source *source);
