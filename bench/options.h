/* options.h: what a run of leveret-perf is asked to do. */
#pragma once

#include "base/error.h"

/* Nothing here acts on the code of an error. */
#define FAIL(err, ...) error_set((err), REPLY_INTERNAL_ERROR, __VA_ARGS__)

enum { NAME_CAPACITY = 256 };
enum start { START_FIRST, START_LAST, START_NEXT, START_OFFSET };

struct target {
    const struct driver *driver;
    bool tls;
    char host[NAME_CAPACITY], port[NAME_CAPACITY];
    char user[NAME_CAPACITY], password[NAME_CAPACITY], vhost[NAME_CAPACITY];
};

/* A rate, time or count of zero is no limit. */
struct options {
    struct target target;
    const char *uri, *ca_file, *stream, *offset;
    const char *max_length_bytes, *segment_bytes;
    uint64_t producers, consumers, size, rate, confirms, batch_size, credits;
    uint64_t seconds, producer_messages, consumer_messages, interval;
    bool delete_stream, count_only, json, help;
    enum start start;
    uint64_t start_offset;
};

/* The options borrow from `argv`. */
bool options_parse(struct options *options, int argc, char **argv, struct error *err);
void options_print_usage(void);
