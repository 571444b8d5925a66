/* message_iterator.h: a stream's messages from a position on, one by one, as an AMQP reader gets them.
 * Ownership: it lives inside its user, who closes it before the stream goes. */
#pragma once

#include "core/base/job.h"
#include "core/message/amqp10.h"
#include "queues/consumer.h"
#include "streams/expression/expression.h"
#include "streams/read/cursor.h"
#include "streams/read/filter.h"
#include "streams/read/unpacker.h"

#define OFFSET_KEY BYTES("x-stream-offset")
#define SKIPPED_KEY BYTES("x-stream-skipped")
#define PARTITION_KEY BYTES("x-stream-partition")

struct message_iterator {
    struct cursor cursor;
    struct filter filter;          /* For the user to fill in, as are the next two. */
    struct expression *expression; /* May be NULL. The iterator frees it. */
    bool is_internal;              /* Serves no client, so adds no header and does not report what it cannot decode. */

    bool names_partition;     /* Its messages have the header PARTITION_KEY. */
    struct unpacker unpacker; /* For the current chunk. */
    uint64_t chunk_end;
    size_t unpacked_size; /* Its share of the host's `unpacked_size`. */
    struct buffer headers;
    struct amqp10_memo memo;
};

struct iterated_message {
    struct message *message; /* For the caller to release. NULL if it was filtered out, or cannot be decoded. */
    uint64_t offset, timestamp;
    uint64_t skipped; /* As its header SKIPPED_KEY says. */
    size_t cost;      /* For the budget of a job; one for most messages. */
};

/* `wake` runs when message_iterator_next() is worth another call. */
void message_iterator_init(struct message_iterator *iterator, struct stream *stream, struct task *wake);
/* Gives the messages the headers and the form that this consumer needs. */
void message_iterator_serve(struct message_iterator *iterator, const struct consumer *consumer);
/* Frees what it has read, and cancels `wake`. The iterator can be used again after a seek. */
void message_iterator_stop(struct message_iterator *iterator);
void message_iterator_close(struct message_iterator *iterator);
void message_iterator_seek(struct message_iterator *iterator, struct stream_start start);
enum log_read message_iterator_next(struct message_iterator *iterator, struct iterated_message *next);
/* Call it after each run of message_iterator_next(), to keep the node's unpacked batches within their bound. */
void message_iterator_trim(struct message_iterator *iterator);
