#include "core/base/clock.h"

#include "core/base/logger.h"

/* The two readings are not taken at the same instant, so a smaller difference need not be a correction. */
enum { LOGGED_CORRECTION_MIN = 500 };

static int64_t offset_of(struct clock_reading reading)
{
    return (int64_t)(reading.system - reading.boot);
}

static const char *direction(int64_t change)
{
    return change > 0 ? "forward" : "back";
}

static double seconds(int64_t change)
{
    return (double)llabs(change) / 1000;
}

void clock_init(struct clock *clock, struct clock_reading reading)
{
    *clock = (struct clock){.offset = offset_of(reading)};
}

static void follow_correction(struct clock *clock, int64_t offset)
{
    int64_t change = offset - clock->offset;
    if (clock->step_pending)
        logger_info("the system clock agrees with the broker's clock again");
    else if (llabs(change) >= LOGGED_CORRECTION_MIN)
        logger_info("the system clock was corrected %s by %.1f s, and the broker's clock follows it", direction(change),
                    seconds(change));
    *clock = (struct clock){.offset = offset};
}

static void track_step(struct clock *clock, int64_t offset, uint64_t boot)
{
    int64_t change = offset - clock->offset;
    if (!clock->step_pending || llabs(offset - clock->step_offset) > CLOCK_CORRECTION_MAX) {
        logger_warning("the system clock has stepped %s by %.1f s; the broker keeps its own time unless the step lasts "
                       "for %d minutes",
                       direction(change), seconds(change), CLOCK_STEP_DELAY / 60000);
        clock->step_pending = true;
        clock->stepped_at = boot;
    }
    clock->step_offset = offset;
    if (boot - clock->stepped_at < CLOCK_STEP_DELAY)
        return;
    logger_warning("the step of the system clock has lasted, so the broker's clock now steps %s by %.1f s",
                   direction(change), seconds(change));
    *clock = (struct clock){.offset = offset};
}

uint64_t clock_advance(struct clock *clock, struct clock_reading reading)
{
    int64_t offset = offset_of(reading);
    if (llabs(offset - clock->offset) <= CLOCK_CORRECTION_MAX)
        follow_correction(clock, offset);
    else
        track_step(clock, offset, reading.boot);
    return reading.boot + (uint64_t)clock->offset;
}
