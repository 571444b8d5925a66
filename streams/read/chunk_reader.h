/* chunk_reader.h: hands out the committed chunks of this node's member of a stream for a native reader: as they are
 * stored, unless they hold messages in the inline form (core/message/amqp10.h), which are converted. Ownership: it
 * lives inside its user. If the member goes first, the chunk reader is closed and `wake` runs. */
#pragma once

#include "queues/queue.h"
#include "streams/read/cursor.h"
#include "streams/read/filter.h"

struct chunk_reader {
    struct cursor cursor; /* Its stream is NULL unless the chunk reader is open. */
    struct list in_stream;
    struct buffer converted; /* The last chunk, if it was not handed out as stored. */
    struct filter filter;    /* For the user to fill in, once it is open. */
};

struct read_chunk {
    struct bytes wire; /* Lasts until the next call or task. Empty for a chunk that the filter has no use for. */
    uint32_t count;    /* Of messages. */
    int file;          /* Where the page cache has the same bytes, or -1. */
    uint64_t position;
    bool is_converted;
};

/* `local` must have a replica. */
void chunk_reader_open(struct chunk_reader *reader, struct queue *local, struct task *wake);
/* Does nothing unless it is open. */
void chunk_reader_close(struct chunk_reader *reader);
void chunk_reader_seek(struct chunk_reader *reader, struct stream_start start);
/* As log_read(), but `wake` also runs when there is more after LOG_READ_END. */
enum log_read chunk_reader_next(struct chunk_reader *reader, struct read_chunk *chunk);

/* Frees what chunk_reader_next() has made. For a reader that may not ask again for a while. */
static inline void chunk_reader_trim(struct chunk_reader *reader)
{
    buffer_free(&reader->converted);
}

/* Its reader stands by until it is placed again, and so misses nothing that retention removes. */
static inline void chunk_reader_pause(struct chunk_reader *reader)
{
    list_remove(&reader->cursor.in_stream);
}

static inline bool chunk_reader_is_open(const struct chunk_reader *reader)
{
    return reader->cursor.stream != NULL;
}

/* These three need it open. The first gives the first offset of the stream's last committed chunk. */
uint64_t chunk_reader_committed_chunk(const struct chunk_reader *reader);
/* The next offset that it will hand out, and how many committed messages lie from there on. */
uint64_t chunk_reader_offset(const struct chunk_reader *reader);
uint64_t chunk_reader_lag(const struct chunk_reader *reader);
/* For the stream. */
void chunk_reader_close_all(struct stream *stream);
