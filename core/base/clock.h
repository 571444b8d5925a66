/* clock.h: the broker's time of day, which a wrong step of the system's clock does not disturb.
 *
 * The clock starts from the system's clock and advances with the time since boot. It follows a correction of up to
 * CLOCK_CORRECTION_MAX at once, and adopts a larger step only after that has lasted for CLOCK_STEP_DELAY. It reads no
 * clock itself: a driver (core/net/reactor.h, or a test) passes both readings in, and puts the result in `loop.wall`.
 * All times are in milliseconds.
 * Threading: loop thread only. */
#pragma once

#include "core/base/common.h"

enum { CLOCK_CORRECTION_MAX = 5000, CLOCK_STEP_DELAY = 10 * 60 * 1000 };

struct clock_reading {
    uint64_t boot;   /* Never goes back, and counts the time for which the machine was suspended. */
    uint64_t system; /* Time since 1970. */
};

/* An offset is a time of day minus the time since boot. */
struct clock {
    int64_t offset;
    bool step_pending;   /* The system's clock has stepped, and the broker's has not followed. */
    int64_t step_offset; /* The offset of the system's clock, while a step is pending. */
    uint64_t stepped_at; /* When the step was seen, in time since boot. */
};

void clock_init(struct clock *clock, struct clock_reading reading);
/* Returns the broker's time since 1970. Logs each step, and each correction that is large enough to notice. */
uint64_t clock_advance(struct clock *clock, struct clock_reading reading);
