/* cursor.h: a place in a stream, from which its committed chunks are found in order. It works on any member.
 * Ownership: it lives inside its user, who closes it before the stream goes. */
#pragma once

#include "store/log_reader.h"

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
};

/* `wake` runs when cursor_read() is worth another call. */
void cursor_init(struct cursor *cursor, struct stream *stream, struct task *wake);
/* Also cancels `wake`. It can be placed again. */
void cursor_close(struct cursor *cursor);
void cursor_place(struct cursor *cursor, struct stream_start start);
/* Finds the chunk that holds the target, which it moves up to an offset in that chunk. The caller moves it on. */
enum log_read cursor_read(struct cursor *cursor, struct entry *entry);
