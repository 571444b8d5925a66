/* history.h: clients on every host of a world, and all that they have seen of one quorum queue and one stream.
 * It fails the test as soon as anything is seen that must not be. */
#pragma once

#include "simulation/world.h"
#include "support/delivery_checker.h"

struct history;

struct writer {
    struct history *history;
    enum subject subject;
    struct confirm_tracker *tracker; /* NULL while its host is down. */
    struct task outcomes;
    uint64_t id, published, answered;
};

struct taker {
    struct consumer consumer;
    struct history *history;
    enum subject subject;
    struct ring held; /* Of struct sorted_pair: the delivery's id and the message's number. */
    struct consumer_view consumer_view;
    struct confirm_tracker *tracker; /* For acks that wait to be durable. */
    struct task outcomes;
    struct ring committing; /* Of numbers. */
};

struct history {
    struct world world;
    uint64_t seed, last_writer_id;
    struct writer writers[HOSTS_MAX][SUBJECT_COUNT];
    struct taker takers[HOSTS_MAX][SUBJECT_COUNT];

    struct delivery_checker checker;
    struct sorted_map leaders, terms; /* By log and term; by log and applied index. */
};

/* Fails the test, with the seed and the state of every replica. */
void history_fail(struct history *history, const char *fault);

#define HISTORY_CHECK(history, condition, ...)                                                                         \
    do {                                                                                                               \
        if (!(condition))                                                                                              \
            history_fail(history, xformat(__VA_ARGS__));                                                               \
    } while (0)

/* Runs the world until the condition holds, which it must within that many milliseconds. */
#define HISTORY_AWAIT(history, limit, condition)                                                                       \
    for (uint64_t deadline = (history)->world.now + (limit); !(condition);) {                                          \
        HISTORY_CHECK(history, (history)->world.now < deadline, "never: %s", #condition);                              \
        world_run(&(history)->world, 1 + (limit) / 1000);                                                              \
    }

/* Starts the founders, and declares the two subjects through the first. */
void history_open(struct history *history, uint64_t seed, unsigned host_count, unsigned founders);
void history_close(struct history *history);
/* NULL while the host does not know it. */
struct declared_queue *history_queue(struct host *host, enum subject subject);

/* These do nothing for a host that is not ready. */
void history_publish(struct history *history, struct host *host, enum subject subject, unsigned count, uint32_t size);
void history_attach(struct history *history, struct host *host, enum subject subject, uint16_t prefetch);
void history_detach(struct history *history, struct host *host, enum subject subject);
/* Settles the oldest deliveries. With `durably`, an acknowledged one must never be seen again once that is answered. */
void history_settle(struct history *history, struct host *host, enum subject subject, size_t count,
                    enum outcome outcome, bool durably);
void history_crash(struct history *history, struct host *host, enum sim_crash kind);

/* Whether every publish of a host that is up has been answered. */
bool history_is_answered(const struct history *history);
/* Reads both subjects to their end through the host, and checks that nothing confirmed is missing. */
void history_verify(struct history *history, struct host *host);
