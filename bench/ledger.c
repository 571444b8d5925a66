#include "ledger.h"

#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <time.h>

#include "tally.h"

/* Of one producer's messages, at one audience. */
struct progress {
    _Atomic uint64_t arrived;
    _Atomic uint64_t awaited; /* The producer sleeps until so many have, unless this is 0. */
    struct ranges seen;       /* Only if the audience is shared, and under its lock. */
};

struct audience {
    size_t consumers;
    _Atomic uint64_t claimed;
    pthread_mutex_t lock;
    struct progress *by_producer;
};

struct sender {
    _Atomic uint64_t sent;
    sem_t bell;
};

struct ledger {
    const struct options *options;
    size_t audience_count;
    struct audience audiences[WORKERS_MAX];
    struct sender senders[WORKERS_MAX];
};

static size_t audience_of(const struct ledger *ledger, size_t consumer)
{
    return ledger->options->is_stream ? consumer : consumer % ledger->options->queue_count;
}

static bool reaches(const struct ledger *ledger, size_t producer, size_t audience)
{
    const struct options *options = ledger->options;
    return options->is_broadcast || producer % options->queue_count == audience % options->queue_count;
}

struct ledger *ledger_create(const struct options *options)
{
    struct ledger *ledger = xcalloc(1, sizeof *ledger);
    ledger->options = options;
    for (size_t i = 0; i < options->consumers; i++) {
        struct audience *audience = &ledger->audiences[audience_of(ledger, i)];
        if (audience->consumers++ > 0)
            continue;
        audience->by_producer = xcalloc(options->producers + 1, sizeof(struct progress));
        pthread_mutex_init(&audience->lock, NULL);
        ledger->audience_count++;
    }
    for (size_t i = 0; i < options->producers; i++)
        sem_init(&ledger->senders[i].bell, 0, 0);
    return ledger;
}

void ledger_destroy(struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->audience_count; i++) {
        for (size_t producer = 0; producer < ledger->options->producers; producer++)
            ranges_free(&ledger->audiences[i].by_producer[producer].seen);
        free(ledger->audiences[i].by_producer);
        pthread_mutex_destroy(&ledger->audiences[i].lock);
    }
    for (size_t i = 0; i < ledger->options->producers; i++)
        sem_destroy(&ledger->senders[i].bell);
    free(ledger);
}

bool ledger_is_shared(const struct ledger *ledger, size_t consumer)
{
    return ledger->audiences[audience_of(ledger, consumer)].consumers > 1;
}

/* The broker decides how consumers share a queue, so their counts are pooled. */
static uint64_t appetite(const struct ledger *ledger, const struct audience *audience)
{
    uint64_t each = ledger->options->consumer_messages;
    return each ? each * audience->consumers : UINT64_MAX;
}

size_t ledger_claim(struct ledger *ledger, size_t consumer, size_t count)
{
    struct audience *audience = &ledger->audiences[audience_of(ledger, consumer)];
    uint64_t before = atomic_fetch_add(&audience->claimed, count), limit = appetite(ledger, audience);
    return before < limit ? MIN(count, limit - before) : 0;
}

bool ledger_is_satisfied(const struct ledger *ledger, size_t consumer)
{
    const struct audience *audience = &ledger->audiences[audience_of(ledger, consumer)];
    return audience->claimed >= appetite(ledger, audience);
}

/* Returns the first of `messages` that was seen before, or their end. */
static uint64_t mark_seen(struct audience *audience, struct ranges *seen, struct range messages)
{
    pthread_mutex_lock(&audience->lock);
    uint64_t known = ranges_from(seen, messages.first).first;
    ranges_add(seen, messages);
    pthread_mutex_unlock(&audience->lock);
    return MIN(MAX(known, messages.first), messages.end);
}

bool ledger_arrive(struct ledger *ledger, size_t consumer, size_t producer, struct range messages, struct error *err)
{
    struct audience *audience = &ledger->audiences[audience_of(ledger, consumer)];
    struct progress *progress = &audience->by_producer[producer];
    uint64_t repeated = audience->consumers > 1 ? mark_seen(audience, &progress->seen, messages) : messages.end;
    if (repeated < messages.end)
        return FAIL(err, "message %" PRIu64 " of producer %zu came to two consumers", repeated, producer);
    progress->arrived += messages.end - messages.first;
    uint64_t awaited = progress->awaited;
    if (awaited && progress->arrived >= awaited && atomic_exchange(&progress->awaited, 0))
        sem_post(&ledger->senders[producer].bell);
    return true;
}

uint64_t ledger_missing(const struct ledger *ledger, size_t consumer)
{
    size_t audience = audience_of(ledger, consumer);
    uint64_t missing = 0;
    for (size_t i = 0; i < ledger->options->producers; i++) {
        uint64_t sent = ledger->senders[i].sent, arrived = ledger->audiences[audience].by_producer[i].arrived;
        missing += reaches(ledger, i, audience) && sent > arrived ? sent - arrived : 0;
    }
    return missing;
}

void ledger_end_producer(struct ledger *ledger, size_t producer, uint64_t sent)
{
    ledger->senders[producer].sent = sent;
}

static struct progress *find_slowest(const struct ledger *ledger, size_t producer)
{
    struct progress *slowest = NULL;
    for (size_t i = 0; i < ledger->audience_count; i++) {
        struct progress *progress = &ledger->audiences[i].by_producer[producer];
        if ((!slowest || progress->arrived < slowest->arrived) && reaches(ledger, producer, i) &&
            !ledger_is_satisfied(ledger, i))
            slowest = progress;
    }
    return slowest;
}

uint64_t ledger_arrived(const struct ledger *ledger, size_t producer)
{
    const struct progress *slowest = find_slowest(ledger, producer);
    return slowest ? slowest->arrived : UINT64_MAX;
}

void ledger_await(struct ledger *ledger, size_t producer, uint64_t count, uint64_t wait_ns)
{
    struct progress *slowest = find_slowest(ledger, producer);
    if (!slowest)
        return;
    struct timespec until = timespec_of(clock_ns() + wait_ns);
    slowest->awaited = count;
    if (slowest->arrived < count)
        sem_clockwait(&ledger->senders[producer].bell, CLOCK_MONOTONIC, &until);
    slowest->awaited = 0;
}
