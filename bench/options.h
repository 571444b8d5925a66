/* options.h: what a run of leveret-perf is asked to do. */
#pragma once

#include "target.h"

enum { TARGETS_MAX = 16, WORKERS_MAX = 1000 };
enum start { START_FIRST, START_LAST, START_NEXT, START_OFFSET };

/* A rate, time, count or bound of zero is no limit. */
struct options {
    const char *uris, *ca_file;
    const char *queue, *stream, *queue_pattern, *queue_type, *queue_arguments, *auto_delete_word;
    const char *max_length_bytes, *segment_bytes;
    const char *exchange, *exchange_type, *routing_key, *offset;
    uint64_t first_queue, last_queue, bindings;
    uint64_t producers, consumers, size, rate, confirms, in_flight, batch_size, credits, prefetch, ack_every, mqtt_qos;
    uint64_t seconds, producer_messages, consumer_messages, interval;
    bool quorum_queue, stream_queue, predeclared, delete_queues, persistent, mandatory, auto_ack;
    bool persistent_session, count_only, json, help;

    /* What follows from those. */
    const struct driver *driver, *declarer;
    struct target targets[TARGETS_MAX];
    size_t target_count, queue_count;
    bool is_stream;    /* Each consumer reads every message, where a queue's consumers share them. */
    bool is_broadcast; /* Each producer reaches every queue, and not only its own. */
    bool auto_delete;
    enum start start;
    uint64_t start_offset;
    char own_queue[32];
};

struct queue_name {
    char text[NAME_CAPACITY];
};

/* The options borrow from `argv`. */
bool options_parse(struct options *options, int argc, char **argv, struct error *err);
/* Producers are dealt out to the queues in turn, and so are consumers. This is the queue of the one with `index`. */
struct queue_name options_queue(const struct options *options, size_t index);
