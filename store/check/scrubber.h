/* scrubber.h: reads every segment once in each period, so that damage is healed while other copies are still whole. The
 * wall clock and a segment's number decide when its turn comes, so a restart does not start the period again. The
 * journal holds only what is in memory too, so it is written afresh and not read.
 * Threading: loop thread only. */
#pragma once

#include "store/store.h"

struct scrub_counts {
    uint64_t bytes, damaged; /* Since the start. The second counts segments. */
    uint64_t healed;         /* Also those in which a reader found the damage. */
    uint64_t waiting;        /* Segments that are due. */
};

/* `period` is in milliseconds, and zero for no scrubbing but scrubber_run(). `rate` is the most bytes a second. */
void scrubber_start(struct store *store, uint64_t period, uint64_t rate);
/* Makes all segments due. `done` runs when they have been read, and what could be healed has been. */
void scrubber_run(struct store *store, struct task *done);
struct scrub_counts scrubber_counts(const struct store *store);
