/* stream_copy.h: copies a stream of another broker into one of this cluster, with the same offsets and timestamps.
 * It keeps no state of its own. Each connection starts at the local stream's last chunk, and checks that the source has
 * the same one. It writes with the permissions of the worker's owner.
 * Ownership: it lives inside its user. Threading: loop thread only.
 * Failure: it never renumbers or passes over a message. It reports the cause, and tries again with backoff. */
#pragma once

#include "bridges/stream_client.h"
#include "broker/auth/client.h"
#include "streams/copy.h"

/* Stored offsets and sequences refer to messages, so they wait until those have been copied. */
enum tracking_stage {
    TRACKING_NONE,
    TRACKING_OFFERED,
    TRACKING_MEASURING, /* The source has been asked for its end. */
    TRACKING_WAITING,   /* For the copy to reach `tracking_end`. */
    TRACKING_STORING,
};

struct stream_copy {
    struct stream_client source; /* The owner sets its stream, and its outgoing's URIs and delay. */
    /* The owner sets these too, and keeps the names. */
    struct bytes vhost, name;
    enum track_mode track_mode;
    bool reads_tracking; /* From a source that can list it. */

    uint64_t copied;          /* Messages since it was opened. */
    uint64_t tracking_stored; /* How many offers have been. */
    uint64_t next_offset;     /* Of the local stream. */
    uint64_t source_end;      /* As last heard. */
    uint64_t stored_end;      /* All of the source before this offset has been stored, or holds no messages. */
    bool has_measured;

    /* The rest lasts for one connection. */
    bool is_verified;
    uint64_t stream_id;
    struct stream_tail resumed, tail; /* The local stream's, at the start and after all chunks that were received. */
    uint64_t seen_end;
    uint64_t gap;         /* The start of the first gap that retention may have made, or UINT64_MAX. */
    bool is_checking_gap; /* The source has been asked for its first offset since the last gap. */
    bool has_overflowed;  /* Chunks have been dropped, and the next connection fetches them again. */
    uint64_t measure_at, track_at;
    size_t credit, chunk_size, held_size;
    struct buffer batch; /* The question of the next QUERY_COPY. */
    uint64_t batch_count;
    struct query query;
    struct {
        uint64_t end, seen_end, count;
    } sent;
    struct task advance;

    enum tracking_stage tracking_stage;
    struct buffer tracking;
    uint64_t tracking_end;
};

void stream_copy_init(struct stream_copy *copy, struct worker *worker);
void stream_copy_free(struct stream_copy *copy);
/* Call it at each of the worker's ticks. */
void stream_copy_tick(struct stream_copy *copy);
/* Takes records as in streams/copy.h. Only at TRACKING_NONE. */
void stream_copy_offer_tracking(struct stream_copy *copy, struct bytes records);
/* False during an alarm, and while the vhost is over a limit. */
bool stream_copy_may_store(const struct stream_copy *copy);
/* Logs `client` in as the worker's owner, in the copy's vhost. It must be closed before the loop's next task. */
bool stream_copy_visit(const struct stream_copy *copy, struct client *client, struct error *err);

/* NULL if there is none. */
static inline const char *stream_copy_failure(const struct stream_copy *copy)
{
    return copy->source.outgoing.failure.code ? copy->source.outgoing.failure.text : NULL;
}

/* In offsets. It is zero only if all that the source had when it was last asked has been stored. */
static inline uint64_t stream_copy_lag(const struct stream_copy *copy)
{
    return copy->source_end - MIN(copy->stored_end, copy->source_end);
}
