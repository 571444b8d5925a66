/* native_stream.h: writing and reading streams over the native protocol.
 * A list of messages is written as their bodies with spaces between. Each is an AMQP 1.0 data section. */
#pragma once

#include "support/native.h"
#include "support/topology.h"

enum offset_type { FROM_UNCHANGED, FROM_FIRST, FROM_LAST, FROM_NEXT, FROM_OFFSET, FROM_TIME };
enum compression { UNCOMPRESSED, GZIP, SNAPPY, LZ4, ZSTD };
enum { AMPLE_CREDIT = 1000 };

/* A delivery, whose checksum and counts were checked. */
struct chunk {
    int version, subscription;
    uint64_t committed; /* Of version 2. */
    uint64_t first, records;
    int64_t timestamp;
    amqp_bytes_t entries;
};

/* `arguments` is a map for wire(). */
const struct queue *stream_create(struct native *native, const char *arguments);
/* A name for a super stream, whose partitions NAME-0, NAME-1... are returned as a list. */
const char *super_stream_name(int count, const char **partitions);
/* Its binding keys are "0", "1"... */
const char *super_stream_create(struct native *native, int count);
int64_t stream_statistic(struct native *native, const struct queue *stream, const char *name);

amqp_bytes_t data_section(amqp_bytes_t body);
/* One entry for each word. */
amqp_bytes_t entries_of(const char *bodies);
/* A sub-entry batch. Only GZIP changes the bytes. */
amqp_bytes_t batch_of(enum compression compression, int count, amqp_bytes_t entries);

/* `reference` is "" for a publisher without deduplication. */
int publisher_declare(struct native *native, int publisher, const char *reference, const struct queue *stream);
/* Publishes one entry, and waits for its confirm. */
void publisher_send_entry(struct native *native, int publisher, uint64_t id, amqp_bytes_t entry);
void publisher_send(struct native *native, int publisher, uint64_t id, const char *body);
/* The ids `first` to `last` are confirmed next, in order. */
void publisher_expect_confirms(struct native *native, int publisher, uint64_t first, uint64_t last);
uint64_t publisher_sequence(struct native *native, const char *reference, const struct queue *stream);

/* These use a publisher of their own, and make one chunk of each entry. `value` is for filters, and may be NULL. */
void stream_write(struct native *native, const struct queue *stream, const char *bodies);
void stream_write_entry(struct native *native, const struct queue *stream, amqp_bytes_t entry);
void stream_write_filtered(struct native *native, const struct queue *stream, const char *value, const char *body);

/* SUBSCRIBE(n, s, .id = 1, .from = FROM_OFFSET, .at = 3) returns the code. By default: from the first message. */
#define SUBSCRIBE(native, ...) subscription_start((native), (struct subscription){.stream = __VA_ARGS__})

struct subscription {
    const struct queue *stream;
    int id;
    enum offset_type from;
    uint64_t at;
    int credit; /* 0 stands for AMPLE_CREDIT, and -1 for none. */
    const char *properties;
};

int subscription_start(struct native *native, struct subscription subscription);
struct chunk chunk_receive(struct native *native);
/* The bodies of a chunk without batches. */
const char *chunk_bodies(struct chunk chunk);
/* The next chunks hold just these. Returns the last. */
struct chunk expect_chunks(struct native *native, const char *bodies);
/* The stream holds just these, up to a marker written now. */
void expect_stream(const struct queue *stream, const char *bodies);

/* Returns -1 if there is none. */
int64_t offset_query(struct native *native, const char *reference, const struct queue *stream);
/* Waits until the offset can be read back. */
void offset_store(struct native *native, const char *reference, const struct queue *stream, uint64_t offset);
/* The broker says that the stream is no longer available. */
void expect_metadata_update(struct native *native, const struct queue *stream);
