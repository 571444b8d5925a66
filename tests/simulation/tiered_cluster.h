/* tiered_cluster.h: a cluster with one tiered stream, its bucket, its clients, and all that they have seen. One more
 * host is a cluster of its own on the same bucket. It fails the test as soon as anything is seen that must not be. */
#pragma once

#include "simulation/world.h"
#include "streams/read/chunk_reader.h"
#include "streams/tiering/tier.h"
#include "support/stored_stream.h"

enum { TIERED_SEGMENT_SIZE = 8192, TIERED_TIMEOUT = 120000 };
enum tiered_user { FIRST_CLUSTER, SECOND_CLUSTER };
/* The first kind follows the end of the stream on each member, so that the test learns what was committed. */
enum reader_kind { READER_TAIL, READER_CHUNKS, READER_AMQP, READER_KIND_COUNT };

#define TIERED_STREAM BYTES("s")

/* Zeroed until a reader has seen it. Only chunk readers see the timestamp. */
struct seen_message {
    uint64_t number, timestamp, size;
};

struct tiered_writer {
    struct confirm_tracker *tracker; /* NULL while its host is down. */
    struct task outcomes;
    struct tiered_cluster *cluster;
    uint64_t id, published, answered;
};

struct tiered_reader {
    struct tiered_cluster *cluster;
    struct consumer consumer;
    struct chunk_reader chunks;
    struct task wake;
    struct stream_start start;
    bool has_begun;
    uint64_t next, delivered, settled;
    uint64_t credit; /* In chunks. */
};

struct tiered_cluster {
    struct world world;
    struct sim_bucket bucket;
    uint64_t seed;
    unsigned size;
    struct host *second;
    struct ring no_peers;
    struct tiered_writer writers[HOSTS_MAX];
    struct tiered_reader readers[HOSTS_MAX][READER_KIND_COUNT];

    struct ring messages; /* Of struct seen_message, by offset. */
    struct ranges confirmed, seen;
    uint64_t last_writer_id, unseen_size, largest_chunk;
    uint64_t first_offset; /* The highest that any member has had. */
};

void tiered_fail(struct tiered_cluster *cluster, const char *fault);

#define TIERED_CHECK(cluster, condition, ...) ((condition) ? (void)0 : tiered_fail(cluster, xformat(__VA_ARGS__)))
#define TIERED_AWAIT(cluster, condition)                                                                               \
    for (uint64_t began = (cluster)->world.now; !(condition);) {                                                       \
        TIERED_CHECK(cluster, (cluster)->world.now < began + TIERED_TIMEOUT, "never: %s", #condition);                 \
        world_run(&(cluster)->world, 5 + ((cluster)->world.now - began) / 8);                                          \
    }

/* Starts no host. */
void tiered_init(struct tiered_cluster *cluster, uint64_t seed, unsigned size);
/* Starts the first cluster, and declares the stream with small segments and those arguments. */
void tiered_start(struct tiered_cluster *cluster, struct bytes arguments);
void tiered_free(struct tiered_cluster *cluster);
void tiered_crash(struct tiered_cluster *cluster, struct host *host, enum sim_crash kind);
/* Takes what the call of an operation returned, and awaits its success. */
void tiered_finish(struct tiered_cluster *cluster, struct call *call, bool started);

/* These three may give NULL. */
struct declared_queue *tiered_queue(struct host *host);
struct stream *tiered_member(struct host *host);
struct stream *tiered_leader(struct tiered_cluster *cluster);
/* Whether all hosts of the first cluster are up, and are voting members that have applied the same entries. */
bool tiered_is_whole(struct tiered_cluster *cluster);
bool tiered_is_answered(const struct tiered_cluster *cluster);
/* Whether the latest checkpoint has all messages. */
bool tiered_is_uploaded(struct tiered_cluster *cluster);

/* These two do nothing on a host that does not have the stream. An AMQP reader needs a time in whole seconds. */
void tiered_publish(struct tiered_cluster *cluster, struct host *host, unsigned count, uint32_t size);
void tiered_seek(struct tiered_cluster *cluster, struct host *host, enum reader_kind kind, struct stream_start start);
/* Lets the host's readers go on for about that many chunks and messages. */
void tiered_read(struct tiered_cluster *cluster, struct host *host, uint64_t count);
void tiered_close_readers(struct tiered_cluster *cluster, struct host *host);
/* Reads up to that offset through a host that is not behind. */
void tiered_read_to(struct tiered_cluster *cluster, struct host *host, enum reader_kind kind, struct stream_start start,
                    uint64_t end);
/* Checks that no confirmed message is missing, unless retention removed it before any reader saw it. */
void tiered_check_messages(struct tiered_cluster *cluster);
/* Restores that epoch's latest checkpoint through the host, which it starts if need be. Returns the next offset. */
uint64_t tiered_restore(struct tiered_cluster *cluster, struct host *host, struct tier_epoch epoch);
