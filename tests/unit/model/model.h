/* model.h: what a seeded run expects of each queue, kept beside the real one and compared at every delivery.
 * model_test.c runs the node and crashes it, subject.c declares and deletes the queues, and a kind of model does the
 * rest: engine_model.c for classic and quorum queues, stream_model.c for streams. */
#pragma once

#include "support/node.h"
#include "support/numbered.h"

enum { TAKER_COUNT = 3, SUBJECT_COUNT = 4 };

/* What a campaign must have met with to mean something. */
struct coverage {
    uint64_t published, delivered, restarts, crashes_in_jobs, doubts, purges, deletions, overtaken;
    uint64_t checkpoints, segments, rewrites, cold_reads, removals, refusals;
};

enum presence {
    READY,
    DOUBTFUL, /* It is ready, unless a crash lost it or kept its settlement. */
    OUT,
    SETTLING, /* Settled, but a crash may undo that. */
    GONE,
};

struct expected {
    struct numbered numbered; /* Comes first: it is what a ring of these is searched by. */
    enum presence presence;
    bool safe;                  /* No crash may lose it. */
    bool seen, restarted;       /* It has been delivered; it is older than this start. */
    bool purging;               /* By the purge that has yet to be answered. */
    uint64_t return_rank;       /* Its place among those returned in this start, or zero. */
    uint64_t returns, returned; /* The most and the least that its delivery count can be after a crash. */
    bool count_in_doubt;        /* No delivery has shown it since the last start. */
};

/* What a confirm token will vouch for. */
struct claim {
    enum { CLAIM_PUBLISH, CLAIM_SETTLE, CLAIM_RETURN } kind;
    uint64_t number, returns;
};

struct holding {
    uint64_t id, number;
};

struct taker {
    struct consumer consumer;
    struct subject *subject;
    struct ring held; /* Of struct holding. */
    uint64_t next_id, id_before_get;
    uint64_t next_offset; /* In a stream. */
    bool full, getting;
    struct call get;
};

struct subject {
    struct world *world;
    const struct model_kind *kind;
    char name[8];
    struct queue_spec spec;
    uint8_t max_priority;
    bool trims;

    enum { ABSENT, DECLARING, PRESENT, DELETING } stage;
    struct call change;
    struct queue *queue;   /* While it is present. */
    uint64_t id, id_floor; /* Its id must be above all that were known when it was declared. */

    struct ring messages; /* Of struct expected. In a stream, a message's place is its offset. */
    uint64_t doubtful_present;
    uint64_t last_return_rank;
    struct taker takers[TAKER_COUNT];
    bool purging;
    struct call purge;

    struct confirm_tracker *tracker;
    struct task outcomes;
    struct ring claims;
};

struct world {
    uint64_t seed, step;
    struct seeded random;
    struct node node;
    struct subject subjects[SUBJECT_COUNT];
    uint64_t last_number, last_queue_id;
    uint32_t size_max;
    bool crashed;  /* What the old broker still says does not count. */
    bool was_full; /* Writes may be waiting for a timer. */
    struct coverage *coverage;
};

struct model_kind {
    /* Does one random thing other than publishing. */
    void (*act)(struct subject *subject);
    void (*deliver)(struct taker *taker, const struct delivery *delivery, struct numbered numbered);
    void (*check_counts)(struct subject *subject);
    /* All that was asked for has been done, and is durable. */
    void (*rested)(struct subject *subject);
    void (*restarted)(struct subject *subject);
    void (*detach)(struct taker *taker);
    /* Takes every message, and so shows that none is missing. */
    void (*drain)(struct subject *subject);
};

extern const struct model_kind engine_model, stream_model;

/* Cheaper than an assertion of Criterion's, and names the seed. */
#define REQUIRE(subject, condition) ((condition) ? (void)0 : subject_fail(subject, __FILE__, __LINE__, #condition))
_Noreturn void subject_fail(const struct subject *subject, const char *file, int line, const char *condition);

void subject_init(struct subject *subject, struct world *world, unsigned number);
void subject_free(struct subject *subject);
void subject_act(struct subject *subject);
/* Takes note of the requests that have completed, and compares the counts. */
void subject_observe(struct subject *subject);
void subject_rested(struct subject *subject);
/* Its clients leave, as they do before a clean stop. */
void subject_leave(struct subject *subject);
void subject_restarted(struct subject *subject);

/* For the kinds. */
struct expected *subject_message(const struct subject *subject, size_t place);
/* NULL if it is not among them. */
struct expected *subject_find(const struct subject *subject, uint64_t number);
/* The caller gives the confirm token its own answer. */
struct confirm_token subject_claim(struct subject *subject, struct claim claim);
void taker_attach(struct taker *taker, struct consumer settings, struct bytes arguments);
/* Fills up, or has room again. */
void taker_toggle_room(struct taker *taker);
bool taker_is_hungry(const struct taker *taker);

static inline size_t subject_roll(struct subject *subject, size_t limit)
{
    return seeded_below(&subject->world->random, limit);
}

static inline bool numbered_equal(struct numbered a, struct numbered b)
{
    return a.number == b.number && a.size == b.size && a.priority == b.priority && a.transient == b.transient;
}
