/* unpacker.h: the messages of a chunk one by one, those inside batches too.
 * Ownership: it borrows the chunk's bytes. A zeroed unpacker holds nothing. */
#pragma once

#include "streams/chunk.h"
#include "streams/read/decompress.h"

struct unpacker {
    struct chunk chunk;
    struct scanner items, batch, remainders;
    uint32_t next_item, left_in_batch;
    uint32_t to_skip, position; /* `position` counts the messages before the next. */
    struct buffer inflated;
};

struct unpacked {
    struct bytes message;   /* Lasts until the next call. */
    struct bytes remainder; /* What was stored apart from it, if anything. */
    uint32_t filter;
    uint32_t count;    /* The offsets that it stands for: one, unless there is a fault. */
    const char *fault; /* Why there is no message, or NULL. */
};

/* Goes to the message that has `skip` others before it in the chunk. */
void unpacker_start(struct unpacker *unpacker, struct chunk chunk, uint32_t skip);
/* The chunk must have another message. */
struct unpacked unpacker_next(struct unpacker *unpacker);
void unpacker_free(struct unpacker *unpacker);
