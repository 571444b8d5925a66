/* log_scan.h: work of the leader that has to read the log, and so takes several turns of the loop. Most answer a query.
 * Ownership: the stream's. It is freed when it ends, when its query is cancelled, or when the stream stops serving. */
#pragma once

#include "streams/read/message_iterator.h"
#include "streams/stream_internal.h"

struct log_scan;

/* Does a bounded part of the work. LOG_READ_FOUND asks for another call, and LOG_READ_END ends the scan: its query
 * completes once all that the stream has proposed has committed. After LOG_READ_WAIT the iterator wakes it. */
typedef enum log_read log_scan_step(struct log_scan *scan);

struct log_scan {
    struct stream *stream;
    struct query *query; /* May be NULL. */
    log_scan_step *step;
    struct message_iterator iterator;
    struct job job; /* A step may add to its cost. */

    /* For the steps' own use. */
    uint64_t left;
    struct buffer notes;

    struct request ready;
    struct request_slot caller; /* For the request of the query. */
    struct list in_stream;
};

/* The first step runs when all earlier operations have committed. */
struct log_scan *log_scan_start(struct stream *stream, struct query *query, log_scan_step *step);
void log_scans_abandon(struct stream *stream);
