/* chunk_reader.h: hands out the committed chunks of this node's member of a stream for a native reader: as they are stored,
 * unless they hold messages in the inline form (core/message/amqp10.h), which are converted.
 * Ownership: it lives inside its user. If the member goes first, the tap is closed and `wake` runs. */
#pragma once

#include "queues/queue.h"
#include "streams/read/cursor.h"
#include "streams/read/filter.h"

struct tap {
    struct cursor cursor; /* Its stream is NULL unless the tap is open. */
    struct list in_stream;
    struct buffer converted; /* The last chunk, if it was not handed out as stored. */
    struct filter filter;    /* For the user to fill in, once it is open. */
};

struct tapped_chunk {
    struct bytes wire; /* Lasts until the next call or task. Empty for a chunk that the filter has no use for. */
    uint32_t count;    /* Of messages. */
    int file;          /* Where the page cache has the same bytes, or -1. */
    uint64_t position;
    bool is_converted;
};

/* `local` must have a replica. */
void tap_open(struct tap *tap, struct queue *local, struct task *wake);
/* Does nothing unless it is open. */
void tap_close(struct tap *tap);
void tap_place(struct tap *tap, struct stream_start start);
/* As log_read(), but `wake` also runs when there is more after LOG_READ_END. */
enum log_read tap_next(struct tap *tap, struct tapped_chunk *chunk);

/* Frees what tap_next() has made. For a reader that may not ask again for a while. */
static inline void tap_rest(struct tap *tap)
{
    buffer_free(&tap->converted);
}

/* Its reader stands by until it is placed again, and so misses nothing that retention removes. */
static inline void tap_pause(struct tap *tap)
{
    list_remove(&tap->cursor.in_stream);
}

static inline bool tap_is_open(const struct tap *tap)
{
    return tap->cursor.stream != NULL;
}

/* These three need it open. The first gives the first offset of the stream's last committed chunk. */
uint64_t tap_committed_chunk(const struct tap *tap);
/* The next offset that it will hand out, and how many committed messages lie from there on. */
uint64_t tap_offset(const struct tap *tap);
uint64_t tap_lag(const struct tap *tap);
/* For the stream. */
void tap_close_all(struct stream *stream);
