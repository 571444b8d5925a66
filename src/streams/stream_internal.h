/* stream_internal.h: what the files of the stream type share. */
#pragma once

#include "queues/appender.h"

struct stream {
    struct queue queue;
    struct appender appender;
    uint64_t segment_size;

    /* The logged state. */
    uint64_t first_offset;
    uint64_t last_chunk_offset;

    bool serving;
    struct list readers;
    struct list caught_up; /* The tasks of readers that wait for a commit. */
    uint32_t consumer_count;
    uint64_t unacked_count;

    struct timer retention;
    uint64_t proposed_first_offset;
};

static inline struct stream *stream_of(struct queue *queue)
{
    return CONTAINER_OF(queue, struct stream, queue);
}

static inline uint64_t stream_committed_end(const struct stream *stream)
{
    return stream->appender.replica.applied.offset;
}

/* stream.c */
void stream_propose_trim(struct stream *stream, uint64_t first_offset);

/* retention.c */
void retention_init(struct stream *stream);
/* Has the limits looked at soon. */
void retention_schedule(struct stream *stream);

/* reader.c: the operations of struct queue_ops on consumers. */
bool reader_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err);
void reader_resume(struct consumer *consumer);
void reader_settle(struct consumer *consumer, const struct settlement *settlement);
void reader_cancel(struct consumer *consumer);
void reader_detach(struct consumer *consumer);
void reader_drop_all(struct stream *stream);
