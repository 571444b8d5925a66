#include <inttypes.h>

#include "payload.h"
#include "worker.h"

/* A stream may hold the messages of many earlier runs. */
enum { MOST_SOURCES = 1 << 16 };

/* A producer whose messages were seen. */
struct source {
    uint64_t producer, next;
};

struct consumer {
    struct events events;
    struct worker *worker;
    struct source *sources;
    size_t source_count;
    struct source *latest;
    uint64_t consumed, own; /* The second counts the messages of this run. */
    uint64_t progress_ns;
};

static bool is_own(const struct consumer *consumer, uint64_t producer)
{
    return producer >> 32 == consumer->worker->run->id;
}

/* The producers of this run started after the subscription, so they are seen from their first message. */
static struct source *find_source(struct consumer *consumer, struct stamp stamp)
{
    for (size_t i = consumer->source_count; i > 0; i--)
        if (consumer->sources[i - 1].producer == stamp.producer)
            return &consumer->sources[i - 1];
    if (consumer->source_count == MOST_SOURCES)
        return NULL;
    struct source *source = &consumer->sources[consumer->source_count++];
    *source = (struct source){stamp.producer, is_own(consumer, stamp.producer) ? 0 : stamp.sequence};
    return source;
}

static bool check_order(struct consumer *consumer, struct stamp stamp, struct error *err)
{
    if (!consumer->latest || consumer->latest->producer != stamp.producer)
        consumer->latest = find_source(consumer, stamp);
    if (!consumer->latest)
        return FAIL(err, "the stream has messages of more than %d producers", MOST_SOURCES);
    if (stamp.sequence != consumer->latest->next)
        return FAIL(err, "message %" PRIu64 " of producer %" PRIx64 " came in place of its message %" PRIu64,
                    stamp.sequence, stamp.producer, consumer->latest->next);
    consumer->latest->next++;
    return true;
}

/* How many of `count` more messages the consumer still wants. */
static uint64_t wanted(const struct consumer *consumer, uint64_t count)
{
    uint64_t limit = consumer->worker->run->options->consumer_messages;
    return limit ? MIN(count, limit - consumer->consumed) : count;
}

static void on_counted(struct events *events, uint64_t count)
{
    struct consumer *consumer = CONTAINER_OF(events, struct consumer, events);
    consumer->consumed += wanted(consumer, count);
    consumer->worker->tally.consumed = consumer->consumed;
}

static bool on_received(struct events *events, const struct bytes *bodies, size_t count, struct error *err)
{
    struct consumer *consumer = CONTAINER_OF(events, struct consumer, events);
    struct tally *tally = &consumer->worker->tally;
    count = wanted(consumer, count);

    /* Messages that were sent together are timed together. */
    uint64_t now = clock_ns(), sent = now, same = 0;
    for (size_t i = 0; i < count; i++) {
        struct stamp stamp;
        if (!payload_read(bodies[i], &stamp))
            return FAIL(err, "message %" PRIu64 " is damaged, or leveret-perf did not write it",
                        consumer->consumed + i);
        if (!check_order(consumer, stamp, err))
            return false;
        if (!is_own(consumer, stamp.producer))
            continue;
        if (stamp.time != sent) {
            latencies_add(&tally->delivery, now - sent, same);
            sent = stamp.time;
            same = 0;
        }
        same++;
        consumer->own++;
    }
    latencies_add(&tally->delivery, now - sent, same);
    consumer->progress_ns = now;
    on_counted(events, count);
    return true;
}

static bool is_finished(const struct consumer *consumer)
{
    const struct run *run = consumer->worker->run;
    if (run->failed || wanted(consumer, 1) == 0)
        return true;
    return run->options->producers ? run->producers_left == 0 && consumer->own >= run->confirmed : run->stopping;
}

static bool step(struct consumer *consumer, struct error *err)
{
    const struct run *run = consumer->worker->run;
    if (run->options->producers == 0 || run->producers_left > 0)
        consumer->progress_ns = clock_ns();
    else if (clock_ns() - consumer->progress_ns > PATIENCE_SECONDS * SECOND_NS)
        return FAIL(err, "%" PRIu64 " confirmed messages never came", run->confirmed - consumer->own);
    return run->options->target.driver->poll(consumer->worker->session, &consumer->events, GLANCE_NS, err);
}

bool consumer_run(struct worker *worker, struct error *err)
{
    struct consumer consumer = {
        .events = {.received = on_received, .counted = on_counted},
        .worker = worker,
        .sources = xcalloc(MOST_SOURCES, sizeof(struct source)),
        .progress_ns = clock_ns(),
    };
    bool fine = true;
    while (fine && !is_finished(&consumer))
        fine = step(&consumer, err);
    free(consumer.sources);
    return fine;
}
