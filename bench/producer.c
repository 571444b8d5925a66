#include <inttypes.h>

#include "payload.h"
#include "worker.h"

/* About this much is handed to the socket at a time. */
enum { BURST_BYTES = 256 * 1024 };

struct producer {
    struct events events;
    struct worker *worker;
    const struct options *options;
    uint64_t published, confirmed;
    uint64_t *sent_ns; /* By sequence, modulo the window. */
    uint64_t progress_ns;
    uint8_t *bodies;
    size_t batch_size;
};

static bool on_confirmed(struct events *events, uint64_t first, uint64_t count, struct error *err)
{
    struct producer *producer = CONTAINER_OF(events, struct producer, events);
    if (first != producer->confirmed || count > producer->published - first)
        return FAIL(err, "%" PRIu64 " messages from %" PRIu64 " were confirmed, but %" PRIu64 " from %" PRIu64 " wait",
                    count, first, producer->published - producer->confirmed, producer->confirmed);

    struct tally *tally = &producer->worker->tally;
    uint64_t now = clock_ns(), window = producer->options->confirms, slot = first % window;
    for (uint64_t left = count; left > 0;) {
        uint64_t sent = producer->sent_ns[slot], same = 0;
        for (; left > 0 && producer->sent_ns[slot] == sent; left--, same++)
            slot = slot + 1 == window ? 0 : slot + 1;
        latencies_add(&tally->confirm, now - sent, same);
    }
    producer->confirmed += count;
    producer->progress_ns = now;
    tally->confirmed += count;
    return true;
}

static bool has_more(const struct producer *producer)
{
    uint64_t limit = producer->options->producer_messages;
    return !producer->worker->run->stopping && (limit == 0 || producer->published < limit);
}

/* How many messages may go now. Sets how long to wait if that is none. */
static uint64_t allowance(const struct producer *producer, uint64_t now, uint64_t *wait_ns)
{
    const struct options *options = producer->options;
    uint64_t count = options->confirms - (producer->published - producer->confirmed);
    *wait_ns = GLANCE_NS;
    if (!has_more(producer) || options->target.driver->is_congested(producer->worker->session))
        return 0;
    if (options->producer_messages)
        count = MIN(count, options->producer_messages - producer->published);
    if (options->rate == 0 || count == 0)
        return count;

    double each_ns = (double)SECOND_NS / (double)options->rate;
    double late_ns = (double)(now - producer->worker->run->start_ns) - (double)producer->published * each_ns;
    if (late_ns >= 0)
        return MIN(count, (uint64_t)(late_ns / each_ns) + 1);
    *wait_ns = MIN(GLANCE_NS, (uint64_t)-late_ns + 1);
    return 0;
}

static void publish_batch(struct producer *producer, size_t count, uint64_t now)
{
    const struct options *options = producer->options;
    struct worker *worker = producer->worker;
    struct stamp stamp = {(uint64_t)worker->run->id << 32 | worker->index, producer->published, now};
    uint64_t slot = producer->published % options->confirms;
    for (size_t i = 0; i < count; i++, stamp.sequence++) {
        payload_write(producer->bodies + i * options->size, options->size, stamp);
        producer->sent_ns[slot] = now;
        slot = slot + 1 == options->confirms ? 0 : slot + 1;
    }
    options->target.driver->publish(worker->session, producer->published, producer->bodies, count);
    producer->published += count;
    worker->tally.published += count;
}

static bool step(struct producer *producer, struct error *err)
{
    uint64_t now = clock_ns(), wait_ns, allowed = allowance(producer, now, &wait_ns);
    if (producer->confirmed == producer->published)
        producer->progress_ns = now;
    if (now - producer->progress_ns > PATIENCE_SECONDS * SECOND_NS)
        return FAIL(err, "message %" PRIu64 " had no confirm in %d seconds", producer->confirmed, PATIENCE_SECONDS);

    for (size_t bytes = 0; allowed > 0 && bytes < BURST_BYTES; wait_ns = 0) {
        size_t count = MIN(allowed, producer->batch_size);
        publish_batch(producer, count, now);
        allowed -= count;
        bytes += count * producer->options->size;
    }
    return producer->options->target.driver->poll(producer->worker->session, &producer->events, wait_ns, err);
}

bool producer_run(struct worker *worker, struct error *err)
{
    const struct options *options = worker->run->options;
    size_t batch_size = MIN(options->batch_size, MIB / options->size);
    struct producer producer = {
        .events = {.confirmed = on_confirmed},
        .worker = worker,
        .options = options,
        .sent_ns = xcalloc(options->confirms, sizeof(uint64_t)),
        .bodies = xmalloc(batch_size * options->size),
        .batch_size = batch_size,
    };
    bool fine = true;
    while (fine && !worker->run->failed && (has_more(&producer) || producer.confirmed < producer.published))
        fine = step(&producer, err);
    worker->run->confirmed += producer.confirmed;
    worker->run->producers_left--;
    free(producer.sent_ns);
    free(producer.bodies);
    return fine;
}
