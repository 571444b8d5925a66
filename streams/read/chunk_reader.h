/* chunk_reader.h: reads the committed chunks of this node's replica of a stream, for a native reader. Chunks are given
 * as stored, unless they hold messages in the inline form (core/message/amqp10.h), which are converted.
 * Ownership: it lives inside its user. If the replica closes first, the chunk reader is closed and `wake` runs. */
#pragma once

#include "queues/queue.h"
#include "streams/read/cursor.h"
#include "streams/read/filter.h"

struct chunk_reader {
    struct cursor cursor; /* Its stream is NULL unless the chunk reader is open. */
    struct list in_stream;
    struct buffer converted; /* The last chunk, if it was not handed out as stored. */
    struct filter filter;    /* For the user to fill in, once it is open. */
    bool with_notes;         /* Its user sets this for a copy, which takes the chunks as they are stored. */
};

struct read_chunk {
    struct bytes wire; /* Lasts until the next call or task. Empty for a chunk that is filtered out. */
    uint32_t count;    /* Of messages. */
    int file;          /* Where the page cache has the same bytes, or -1. */
    uint64_t position;
    bool is_converted;
};

/* `local` must have a replica. */
void chunk_reader_open(struct chunk_reader *reader, struct queue *local, struct task *wake);
/* Does nothing unless the reader is open. */
void chunk_reader_close(struct chunk_reader *reader);
void chunk_reader_seek(struct chunk_reader *reader, struct stream_start start);
/* As log_read(), but `wake` also runs when there is more after LOG_READ_END. */
enum log_read chunk_reader_next(struct chunk_reader *reader, struct read_chunk *chunk);

/* Frees the last converted chunk, as the reader may be idle for a while. */
static inline void chunk_reader_trim(struct chunk_reader *reader)
{
    buffer_free(&reader->converted);
}

/* Until its next seek, the reader does not report what retention removes as skipped. */
static inline void chunk_reader_pause(struct chunk_reader *reader)
{
    list_remove(&reader->cursor.in_stream);
}

static inline bool chunk_reader_is_open(const struct chunk_reader *reader)
{
    return reader->cursor.stream != NULL;
}

/* The next three need an open reader. This one gives the first offset of the stream's last committed chunk. */
uint64_t chunk_reader_committed_chunk(const struct chunk_reader *reader);
/* The next offset that it will hand out, and how many committed messages lie from there on. */
uint64_t chunk_reader_offset(const struct chunk_reader *reader);
uint64_t chunk_reader_lag(const struct chunk_reader *reader);
void chunk_reader_close_all(struct stream *stream);
