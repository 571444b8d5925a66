/* losses.h: the messages that damage has cost, which stay on record until an operator acknowledges them. The file
 * `losses` has a line for each: time, log id, first offset, end offset, and the damaged file.
 * Threading: loop thread only, except for what takes a disk, which blocks. */
#pragma once

#include "core/base/ranges.h"
#include "store/store.h"

#define LOSSES_FILE "losses"
/* In place of a log's id, if the journal has lost writes that cannot be told. */
#define LOSS_UNKNOWN_LOG UINT64_MAX

struct loss {
    uint64_t time; /* Milliseconds since 1970. */
    uint64_t log_id;
    struct range offsets;
    char file[64];
};

/* Durably appends a ring of struct loss. That must precede whatever makes the damage disappear. */
bool losses_append(struct disk *disk, const struct ring *losses, struct error *err);
/* Returns a ring of struct loss. */
const struct ring *store_losses(const struct store *store);
/* The messages that have been lost since the start, or were on record then. */
uint64_t store_lost_count(const struct store *store);
/* Fails while a repair may add to the losses. */
bool store_may_acknowledge_losses(const struct store *store, struct error *err);
/* Forgets the losses, and moves their file to the directory of damaged files. Fails while a repair may add to them. */
bool store_acknowledge_losses(struct store *store, struct error *err);
