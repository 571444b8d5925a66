/* comparison.h: one sequence played against two brokers in step, and the shrinking of one on which they disagree.
 * Threading: each play is a process of its own, which bounds its memory and contains its failures. */
#pragma once

#include "support/connection.h"

struct comparison_setup {
    struct login brokers[2];
    const char *pacer_queue;
    int length;
};

enum comparison_result {
    RESULT_SAME,
    /* They disagreed once, and agreed when more time was left between operations. */
    RESULT_SAME_ON_REPLAY,
    RESULT_DIFFERENT,
};

struct comparison_options {
    bool shrink;
    bool verbose; /* Print every play, and not only a difference. */
};

/* Declares and deletes the queue that all players share. */
void comparison_setup_open(struct comparison_setup *setup);
void comparison_setup_close(const struct comparison_setup *setup);

/* Prints the case if the brokers differ. */
enum comparison_result comparison_run(const struct comparison_setup *setup, uint64_t seed,
                                      struct comparison_options options);
