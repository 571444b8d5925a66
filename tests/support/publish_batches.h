/* publish_batches.h: what a native client does to a stream, for directed tests. A message holds its publishing id. */
#pragma once

#include "streams/read/chunk_reader.h"
#include "streams/stream.h"
#include "support/traffic.h"

enum { NOT_TRACKED = -1 };

/* One publish batch, and so one confirm. Each message has `size` bytes, at least eight. */
void batches_publish(struct test_sender *sender, struct queue *stream, const char *reference, struct range ids,
                     uint32_t size);
void batches_store_offset(struct queue *stream, const char *name, uint64_t offset);
void batches_ask(struct query *query, struct queue *stream, enum query_kind kind, const char *name);
void batches_ask_with(struct query *query, struct queue *stream, enum query_kind kind, struct bytes question);
bool batches_is_answered(const struct query *query);
/* Resets the query. May be NOT_TRACKED. */
int64_t batches_take_answer(struct query *query);

/* Takes every chunk that a chunk reader gives. Fails the test if a chunk's checksum, or its copy in a file, is
 * wrong. */
struct chunk_sink {
    struct chunk_reader chunk_reader;
    struct task wake;
    struct node *node;
    struct sink sink; /* Only for what it has received. */
    enum log_read result;
    unsigned located; /* Chunks that came with a place in a file. */
    size_t limit;     /* It pauses when it has this many messages. */
};

/* It begins at the loop's next turn. */
void chunk_sink_open(struct chunk_sink *chunk_sink, struct node *node, const char *stream, struct stream_start start);
void chunk_sink_close(struct chunk_sink *chunk_sink);

#define FROM_FIRST ((struct stream_start){START_FIRST, 0})
#define FROM_OFFSET(offset) ((struct stream_start){START_OFFSET, offset})

#define assert_chunks_read(chunk_sink, text) cr_assert_str_eq(sink_text(&(chunk_sink)->sink), text)
