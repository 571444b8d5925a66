/* duel.h: one sequence played against two brokers in step, and the shrinking of one on which they disagree.
 * Threading: each play is a process of its own, which bounds its memory and contains its failures. */
#pragma once

#include "support/connection.h"

struct arena {
    struct login brokers[2];
    const char *pacer_queue;
    int length;
};

enum verdict {
    VERDICT_SAME,
    /* They disagreed once, and agreed when more time was left between operations. */
    VERDICT_SAME_ON_REPLAY,
    VERDICT_DIFFERENT,
};

struct duel_options {
    bool shrink;
    bool verbose; /* Print every play, and not only a difference. */
};

/* Declares and deletes the queue that all players share. */
void arena_open(struct arena *arena);
void arena_close(const struct arena *arena);

/* Prints the case if the brokers differ. */
enum verdict duel_run(const struct arena *arena, uint64_t seed, struct duel_options options);
