#include <inttypes.h>

#include "payload.h"
#include "worker.h"

/* About this much is handed to the socket at a time, and a protocol adds about so much to a message. */
enum { BURST_BYTES = 256 * 1024, FRAMING_BYTES = 32 };

struct producer {
    struct events events;
    struct worker *worker;
    const struct options *options;
    uint64_t published, confirmed;
    uint64_t *sent_ns; /* By sequence, modulo the window. */
    uint64_t arrived;  /* At its slowest group, if --in-flight cares. */
    uint64_t progress_ns;
    uint8_t *bodies;
    size_t batch_size;
};

static bool on_confirmed(struct events *events, uint64_t first, uint64_t count, struct error *err)
{
    struct producer *producer = CONTAINER_OF(events, struct producer, events);
    if (!producer->options->confirms || first != producer->confirmed || count > producer->published - first)
        return FAIL(err, "%" PRIu64 " messages from %" PRIu64 " were confirmed, but %" PRIu64 " from %" PRIu64 " wait",
                    count, first, producer->published - producer->confirmed, producer->confirmed);

    struct worker_stats *stats = &producer->worker->stats;
    uint64_t now = clock_ns(), window = producer->options->confirms, slot = first % window;
    for (uint64_t left = count; left > 0;) {
        uint64_t sent = producer->sent_ns[slot], same = 0;
        for (; left > 0 && producer->sent_ns[slot] == sent; left--, same++)
            slot = slot + 1 == window ? 0 : slot + 1;
        latencies_add(&stats->confirm, now - sent, same);
    }
    producer->confirmed += count;
    producer->progress_ns = now;
    stats->confirmed += count;
    return true;
}

static bool has_more(const struct producer *producer)
{
    uint64_t limit = producer->options->producer_messages;
    return !producer->worker->run->stopping && (limit == 0 || producer->published < limit);
}

static bool is_congested(const struct producer *producer)
{
    return producer->options->driver->is_congested(producer->worker->session);
}

/* Whether the broker has yet to take or to confirm something. */
static bool is_owed(const struct producer *producer)
{
    return is_congested(producer) || (producer->options->confirms && producer->confirmed < producer->published);
}

static uint64_t room_in(const struct producer *producer, uint64_t window, uint64_t done)
{
    return window && done <= producer->published ? window - MIN(window, producer->published - done) : UINT64_MAX;
}

static uint64_t room_in_flight(const struct producer *producer)
{
    return room_in(producer, producer->options->in_flight, producer->arrived);
}

/* How many messages may go now. Sets how long to wait if that is none. */
static uint64_t allowance(const struct producer *producer, uint64_t now, uint64_t *wait_ns)
{
    const struct options *options = producer->options;
    uint64_t count = MIN(room_in(producer, options->confirms, producer->confirmed), room_in_flight(producer));
    *wait_ns = POLL_INTERVAL_NS;
    if (!has_more(producer) || is_congested(producer))
        return 0;
    if (options->producer_messages)
        count = MIN(count, options->producer_messages - producer->published);
    if (options->rate == 0 || count == 0)
        return count;

    double each_ns = (double)SECOND_NS / (double)options->rate;
    double late_ns = (double)(now - producer->worker->run->start_ns) - (double)producer->published * each_ns;
    if (late_ns >= 0)
        return MIN(count, (uint64_t)(late_ns / each_ns) + 1);
    *wait_ns = MIN(POLL_INTERVAL_NS, (uint64_t)-late_ns + 1);
    return 0;
}

static void note_times(struct producer *producer, size_t count, uint64_t now)
{
    uint64_t window = producer->options->confirms;
    for (uint64_t slot = producer->published % window; count > 0; count--) {
        producer->sent_ns[slot] = now;
        slot = slot + 1 == window ? 0 : slot + 1;
    }
}

static void publish_batch(struct producer *producer, size_t count, uint64_t now)
{
    const struct options *options = producer->options;
    struct worker *worker = producer->worker;
    struct stamp stamp = {worker->run->id | worker->index, producer->published, now};
    for (size_t i = 0; i < count; i++, stamp.sequence++)
        payload_write(producer->bodies + i * options->size, options->size, stamp);
    if (options->confirms)
        note_times(producer, count, now);
    options->driver->publish(worker->session, producer->published, producer->bodies, count);
    producer->published += count;
    producer->progress_ns = now;
    worker->stats.published += count;
}

static bool check_progress(struct producer *producer, uint64_t now, struct error *err)
{
    if (!is_owed(producer) && room_in_flight(producer) > 0)
        producer->progress_ns = now;
    if (now - producer->progress_ns <= TIMEOUT_SECONDS * SECOND_NS)
        return true;
    const char *lacking = is_congested(producer) ? "read" : is_owed(producer) ? "confirmed" : "delivered";
    return FAIL(err, "the broker has %s nothing for %d seconds", lacking, TIMEOUT_SECONDS);
}

static bool step(struct producer *producer, struct error *err)
{
    const struct options *options = producer->options;
    struct worker *worker = producer->worker;
    if (options->in_flight)
        producer->arrived = tracker_arrived(worker->run->tracker, worker->index);
    uint64_t now = clock_ns(), wait_ns, allowed = allowance(producer, now, &wait_ns);
    if (!check_progress(producer, now, err))
        return false;
    if (room_in_flight(producer) == 0 && !is_owed(producer)) {
        /* Waking for a quarter of the window keeps the writes large. */
        tracker_await(worker->run->tracker, worker->index, producer->published - options->in_flight * 3 / 4, wait_ns);
        wait_ns = 0;
    }
    for (size_t bytes = 0; allowed > 0 && bytes < BURST_BYTES; wait_ns = 0) {
        size_t count = MIN(allowed, producer->batch_size);
        publish_batch(producer, count, now);
        allowed -= count;
        bytes += count * (options->size + FRAMING_BYTES);
    }
    return options->driver->poll(worker->session, &producer->events, wait_ns, err);
}

bool producer_run(struct worker *worker, struct error *err)
{
    const struct options *options = worker->run->options;
    size_t batch_size = MIN(options->batch_size, MAX(MIB / options->size, 1));
    struct producer producer = {
        .events = {.confirmed = on_confirmed},
        .worker = worker,
        .options = options,
        .sent_ns = xcalloc(options->confirms + 1, sizeof(uint64_t)),
        .bodies = xmalloc(batch_size * options->size),
        .batch_size = batch_size,
    };
    bool fine = true;
    while (fine && !worker->run->failed && (has_more(&producer) || is_owed(&producer)))
        fine = step(&producer, err);
    worker->end_ns = clock_ns();
    tracker_end_producer(worker->run->tracker, worker->index, producer.published);
    worker->run->producers_left--;
    free(producer.sent_ns);
    free(producer.bodies);
    return fine;
}
