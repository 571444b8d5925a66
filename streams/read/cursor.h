/* cursor.h: a place in a stream, from which its committed chunks are found in order. It works on any member.
 * Ownership: it lives inside its user, who closes it before the stream goes. */
#pragma once

#include "store/log/log_reader.h"
#include "streams/chunk.h"

struct stream;

struct stream_start {
    /* The numbers are the native protocol's. */
    enum { START_FIRST = 1, START_LAST, START_NEXT, START_OFFSET, START_TIME } kind;
    uint64_t value; /* An offset, or milliseconds since 1970. */
};

struct cursor {
    struct stream *stream;
    struct log_reader log;
    struct entry_target target; /* What is wanted next: a time only until the first chunk is found. */
    uint64_t skipped;           /* Offsets that retention has taken from it, until its user resets this. */
    bool reports;               /* Set by a client's reader that has no group to report those for it. */
    struct list in_stream;      /* While it reports, so that it is found although it does not read. */
};

/* `wake` runs when cursor_read() is worth another call. */
void cursor_init(struct cursor *cursor, struct stream *stream, struct task *wake);
/* Also cancels `wake`. It can be placed again. */
void cursor_close(struct cursor *cursor);
/* Where that is now: an offset, or a time that takes a read to find. */
struct entry_target cursor_target(const struct stream *stream, struct stream_start start);
/* An offset that retention has passed counts as skipping. */
void cursor_seek(struct cursor *cursor, struct stream_start start);
/* Finds the chunk that holds the target, which it moves up to an offset in that chunk. The caller moves it on. */
enum log_read cursor_read(struct cursor *cursor, struct chunk *chunk);
/* For the stream, whose first offset has risen. */
void cursors_skip_trimmed(struct stream *stream);
