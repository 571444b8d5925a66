#include "delivery_tracker.h"

#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <time.h>

#include "worker_stats.h"

/* Of one producer's messages, at one group. */
struct progress {
    _Atomic uint64_t arrived;
    _Atomic uint64_t awaited; /* The producer sleeps until so many have, unless this is 0. */
    struct ranges seen;       /* Only if the group is shared, and under its lock. */
};

struct group {
    size_t consumers;
    _Atomic uint64_t claimed;
    pthread_mutex_t lock;
    struct progress *by_producer;
};

struct sender {
    _Atomic uint64_t sent;
    sem_t bell;
};

struct delivery_tracker {
    const struct options *options;
    size_t group_count;
    struct group groups[WORKERS_MAX];
    struct sender senders[WORKERS_MAX];
};

static size_t group_of(const struct delivery_tracker *tracker, size_t consumer)
{
    return tracker->options->is_stream ? consumer : consumer % tracker->options->queue_count;
}

static bool reaches(const struct delivery_tracker *tracker, size_t producer, size_t group)
{
    const struct options *options = tracker->options;
    return options->is_broadcast || producer % options->queue_count == group % options->queue_count;
}

struct delivery_tracker *tracker_create(const struct options *options)
{
    struct delivery_tracker *tracker = xcalloc(1, sizeof *tracker);
    tracker->options = options;
    for (size_t i = 0; i < options->consumers; i++) {
        struct group *group = &tracker->groups[group_of(tracker, i)];
        if (group->consumers++ > 0)
            continue;
        group->by_producer = xcalloc(options->producers + 1, sizeof(struct progress));
        pthread_mutex_init(&group->lock, NULL);
        tracker->group_count++;
    }
    for (size_t i = 0; i < options->producers; i++)
        sem_init(&tracker->senders[i].bell, 0, 0);
    return tracker;
}

void tracker_destroy(struct delivery_tracker *tracker)
{
    for (size_t i = 0; i < tracker->group_count; i++) {
        for (size_t producer = 0; producer < tracker->options->producers; producer++)
            ranges_free(&tracker->groups[i].by_producer[producer].seen);
        free(tracker->groups[i].by_producer);
        pthread_mutex_destroy(&tracker->groups[i].lock);
    }
    for (size_t i = 0; i < tracker->options->producers; i++)
        sem_destroy(&tracker->senders[i].bell);
    free(tracker);
}

bool tracker_is_shared(const struct delivery_tracker *tracker, size_t consumer)
{
    return tracker->groups[group_of(tracker, consumer)].consumers > 1;
}

/* The broker decides how consumers share a queue, so their counts are pooled. */
static uint64_t message_limit(const struct delivery_tracker *tracker, const struct group *group)
{
    uint64_t each = tracker->options->consumer_messages;
    return each ? each * group->consumers : UINT64_MAX;
}

size_t tracker_claim(struct delivery_tracker *tracker, size_t consumer, size_t count)
{
    struct group *group = &tracker->groups[group_of(tracker, consumer)];
    uint64_t before = atomic_fetch_add(&group->claimed, count), limit = message_limit(tracker, group);
    return before < limit ? MIN(count, limit - before) : 0;
}

bool tracker_is_satisfied(const struct delivery_tracker *tracker, size_t consumer)
{
    const struct group *group = &tracker->groups[group_of(tracker, consumer)];
    return group->claimed >= message_limit(tracker, group);
}

/* Returns the first of `messages` that was seen before, or their end. */
static uint64_t mark_seen(struct group *group, struct ranges *seen, struct range messages)
{
    pthread_mutex_lock(&group->lock);
    uint64_t known = ranges_from(seen, messages.first).first;
    ranges_add(seen, messages);
    pthread_mutex_unlock(&group->lock);
    return MIN(MAX(known, messages.first), messages.end);
}

bool tracker_arrive(struct delivery_tracker *tracker, size_t consumer, size_t producer, struct range messages,
                    struct error *err)
{
    struct group *group = &tracker->groups[group_of(tracker, consumer)];
    struct progress *progress = &group->by_producer[producer];
    uint64_t repeated = group->consumers > 1 ? mark_seen(group, &progress->seen, messages) : messages.end;
    if (repeated < messages.end)
        return FAIL(err, "message %" PRIu64 " of producer %zu came to two consumers", repeated, producer);
    progress->arrived += messages.end - messages.first;
    uint64_t awaited = progress->awaited;
    if (awaited && progress->arrived >= awaited && atomic_exchange(&progress->awaited, 0))
        sem_post(&tracker->senders[producer].bell);
    return true;
}

uint64_t tracker_missing(const struct delivery_tracker *tracker, size_t consumer)
{
    size_t group = group_of(tracker, consumer);
    uint64_t missing = 0;
    for (size_t i = 0; i < tracker->options->producers; i++) {
        uint64_t sent = tracker->senders[i].sent, arrived = tracker->groups[group].by_producer[i].arrived;
        missing += reaches(tracker, i, group) && sent > arrived ? sent - arrived : 0;
    }
    return missing;
}

void tracker_end_producer(struct delivery_tracker *tracker, size_t producer, uint64_t sent)
{
    tracker->senders[producer].sent = sent;
}

static struct progress *find_slowest(const struct delivery_tracker *tracker, size_t producer)
{
    struct progress *slowest = NULL;
    for (size_t i = 0; i < tracker->group_count; i++) {
        struct progress *progress = &tracker->groups[i].by_producer[producer];
        if ((!slowest || progress->arrived < slowest->arrived) && reaches(tracker, producer, i) &&
            !tracker_is_satisfied(tracker, i))
            slowest = progress;
    }
    return slowest;
}

uint64_t tracker_arrived(const struct delivery_tracker *tracker, size_t producer)
{
    const struct progress *slowest = find_slowest(tracker, producer);
    return slowest ? slowest->arrived : UINT64_MAX;
}

void tracker_await(struct delivery_tracker *tracker, size_t producer, uint64_t count, uint64_t wait_ns)
{
    struct progress *slowest = find_slowest(tracker, producer);
    if (!slowest)
        return;
    struct timespec until = timespec_of(clock_ns() + wait_ns);
    slowest->awaited = count;
    if (slowest->arrived < count)
        sem_clockwait(&tracker->senders[producer].bell, CLOCK_MONOTONIC, &until);
    slowest->awaited = 0;
}
