/* cursor.h: a position in a stream, from which its committed chunks are found in order. It works on any replica.
 * Ownership: it lives inside its user, who closes it before the stream goes. */
#pragma once

#include "store/log/log_reader.h"
#include "streams/chunk.h"
#include "streams/tiering/remote_reader.h"

struct stream;

struct stream_start {
    /* The numbers are the native protocol's. */
    enum { START_FIRST = 1, START_LAST, START_NEXT, START_OFFSET, START_TIME } kind;
    uint64_t value; /* An offset, or milliseconds since 1970. */
};

struct cursor {
    struct stream *stream;
    struct log_reader log;
    struct remote_reader remote; /* For the offsets that are only in the object store. */
    struct entry_target target;  /* What is wanted next: a time only until the first chunk is found. */
    uint64_t skipped;            /* Unread offsets that retention has removed. The user resets this. */
    bool reports;                /* Set if the cursor must report skipped messages itself, having no group. */
    struct list in_stream;       /* Linked if it reports, so that an idle cursor is checked too. */
};

/* `wake` runs when cursor_read() is worth another call. */
void cursor_init(struct cursor *cursor, struct stream *stream, struct task *wake);
/* Also cancels `wake`. The cursor can be used again after a seek. */
void cursor_close(struct cursor *cursor);
/* Resolves `start` to an offset, or to a time that only a read can resolve. */
struct entry_target cursor_target(const struct stream *stream, struct stream_start start);
/* Seeking to an offset that retention has removed counts as skipping. */
void cursor_seek(struct cursor *cursor, struct stream_start start);
/* Finds the chunk that holds the target, and raises the target to an offset in it. The caller advances from there. */
enum log_read cursor_read(struct cursor *cursor, struct chunk *chunk);
/* The stream calls this when its first offset has risen. */
void cursors_skip_trimmed(struct stream *stream);
