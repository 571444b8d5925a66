#include <inttypes.h>

#include "payload.h"
#include "worker.h"

/* A stream may hold the messages of many earlier runs. */
enum { MOST_STRANGERS = 1 << 16 };

/* A producer whose messages were seen. */
struct source {
    uint32_t producer;
    uint64_t next;
};

struct consumer {
    struct events events;
    struct worker *worker;
    struct run *run;
    struct source *own;       /* This run's producers, by index. */
    struct source *strangers; /* Those of other runs. */
    size_t stranger_count;
    uint64_t checked;
    uint64_t missing, progress_ns;
};

/* Messages of one producer that follow each other, and were sent together. They are checked and timed as one. */
struct series {
    struct stamp first;
    uint64_t count;
};

static bool is_own(const struct consumer *consumer, uint32_t producer)
{
    return (producer & ~(uint32_t)INDEX_MASK) == consumer->run->id &&
           (producer & INDEX_MASK) < consumer->run->options->producers;
}

static struct source *find_unexpected(struct consumer *consumer, struct stamp stamp)
{
    for (size_t i = consumer->stranger_count; i > 0; i--)
        if (consumer->strangers[i - 1].producer == stamp.producer)
            return &consumer->strangers[i - 1];
    if (consumer->stranger_count == MOST_STRANGERS)
        return NULL;
    struct source *source = &consumer->strangers[consumer->stranger_count++];
    *source = (struct source){stamp.producer, stamp.sequence};
    return source;
}

/* A gap is no loss where another consumer may have had those messages, and what one has given back comes out of turn.
 * This run's producers started after the subscription, and its consumers give nothing back. */
static bool is_in_order(const struct consumer *consumer, struct stamp stamp, uint64_t next)
{
    if (stamp.sequence == next || consumer->run->options->is_stream)
        return stamp.sequence == next;
    if (!is_own(consumer, stamp.producer))
        return stamp.sequence > next || consumer->events.has_redeliveries;
    return stamp.sequence > next && tracker_is_shared(consumer->run->tracker, consumer->worker->index);
}

static bool check_series(struct consumer *consumer, struct series series, uint64_t now, struct error *err)
{
    struct stamp stamp = series.first;
    bool own = is_own(consumer, stamp.producer);
    struct source *source = own ? &consumer->own[stamp.producer & INDEX_MASK] : find_unexpected(consumer, stamp);
    if (!source)
        return FAIL(err, "there are messages of more than %d producers", MOST_STRANGERS);
    if (!is_in_order(consumer, stamp, source->next))
        return FAIL(err, "message %" PRIu64 " of producer %" PRIx32 " came in place of its message %" PRIu64,
                    stamp.sequence, stamp.producer, source->next);
    source->next = stamp.sequence + series.count;
    if (!own)
        return true;
    latencies_add(&consumer->worker->stats.delivery, (now - stamp.time) & PAYLOAD_FIELD_MAX, series.count);
    return tracker_arrive(consumer->run->tracker, consumer->worker->index, stamp.producer & INDEX_MASK,
                          (struct range){stamp.sequence, source->next}, err);
}

static bool continues(struct series series, struct stamp stamp)
{
    return stamp.producer == series.first.producer && stamp.sequence == series.first.sequence + series.count &&
           stamp.time == series.first.time;
}

static bool on_received(struct events *events, const struct bytes *bodies, size_t count, struct error *err)
{
    struct consumer *consumer = CONTAINER_OF(events, struct consumer, events);
    uint64_t now = clock_ns();
    struct series series = {0};
    for (size_t i = 0; i < count; i++, series.count++, consumer->checked++) {
        struct stamp stamp;
        if (!payload_read(bodies[i], &stamp) ||
            (bodies[i].size != consumer->run->options->size && is_own(consumer, stamp.producer)))
            return FAIL(err, "message %" PRIu64 " is damaged, or leveret-perf did not write it", consumer->checked);
        if (continues(series, stamp))
            continue;
        if (series.count && !check_series(consumer, series, now, err))
            return false;
        series = (struct series){stamp, 0};
    }
    return series.count == 0 || check_series(consumer, series, now, err);
}

static size_t on_claim(struct events *events, size_t count)
{
    struct consumer *consumer = CONTAINER_OF(events, struct consumer, events);
    count = tracker_claim(consumer->run->tracker, consumer->worker->index, count);
    consumer->worker->stats.consumed += count;
    return count;
}

static bool is_finished(const struct consumer *consumer)
{
    const struct run *run = consumer->run;
    if (run->failed || tracker_is_satisfied(run->tracker, consumer->worker->index))
        return true;
    if (run->options->producers == 0)
        return run->stopping;
    return run->producers_left == 0 && tracker_missing(run->tracker, consumer->worker->index) == 0;
}

static bool step(struct consumer *consumer, struct error *err)
{
    const struct run *run = consumer->run;
    uint64_t missing = run->producers_left ? 0 : tracker_missing(run->tracker, consumer->worker->index);
    if (missing != consumer->missing) {
        consumer->missing = missing;
        consumer->progress_ns = clock_ns();
    } else if (missing && clock_ns() - consumer->progress_ns > TIMEOUT_SECONDS * SECOND_NS) {
        return FAIL(err, "%" PRIu64 " messages never came", missing);
    }
    uint64_t before = consumer->worker->stats.consumed;
    bool fine = run->options->driver->poll(consumer->worker->session, &consumer->events, POLL_INTERVAL_NS, err);
    if (consumer->worker->stats.consumed > before)
        consumer->worker->end_ns = clock_ns();
    return fine;
}

bool consumer_run(struct worker *worker, struct error *err)
{
    struct consumer consumer = {
        .events = {.claim = on_claim, .received = on_received},
        .worker = worker,
        .run = worker->run,
        .own = xcalloc(WORKERS_MAX, sizeof(struct source)),
        .strangers = xmalloc(MOST_STRANGERS * sizeof(struct source)),
    };
    bool fine = true;
    while (fine && !is_finished(&consumer))
        fine = step(&consumer, err);
    free(consumer.own);
    free(consumer.strangers);
    return fine;
}
