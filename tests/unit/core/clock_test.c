#include "core/base/clock.h"

#include <criterion/criterion.h>

#include "support/captured_log.h"

#define START INT64_C(1700000000000)
#define DAY INT64_C(86400000)

static struct clock subject;
static struct clock_reading reading = {.boot = 5000, .system = START};
static int64_t true_time = START;

static void set_up(void)
{
    clock_init(&subject, reading);
    captured_log_begin();
}

TestSuite(clock, .init = set_up);

/* Lets time pass and steps the system's clock. Returns how far the broker's clock is ahead of the true time. */
static int64_t error_after(uint64_t elapsed, int64_t step)
{
    true_time += (int64_t)elapsed;
    reading.boot += elapsed;
    reading.system += elapsed + (uint64_t)step;
    return (int64_t)clock_advance(&subject, reading) - true_time;
}

Test(clock, is_the_system_clock_while_that_runs_evenly)
{
    cr_expect_eq(error_after(0, 0), 0);
    cr_expect_eq(error_after(DAY, 1), 1);
    cr_expect_eq(error_after(1, -1), 0);
    cr_expect_str_eq(captured_log_end(), "");
}

Test(clock, follows_corrections_at_once)
{
    cr_expect_eq(error_after(10, 5000), 5000);
    cr_expect_eq(error_after(10, 5000), 10000);
    cr_expect_eq(error_after(10, -5000), 5000);
    assert_contains(captured_log_end(), "corrected back by 5.0 s");
}

Test(clock, ignores_a_step_that_is_undone)
{
    cr_expect_eq(error_after(10, DAY), 0);
    cr_expect_eq(error_after(CLOCK_STEP_DELAY - 1, 0), 0);
    cr_expect_eq(error_after(0, -DAY), 0);
    cr_expect_eq(error_after(1, DAY), 0, "the earlier step does not count toward the delay");
    cr_expect_eq(error_after(CLOCK_STEP_DELAY - 1, 0), 0);
    const char *log = captured_log_end();
    assert_contains(log, "[warning] the system clock has stepped forward by 86400.0 s");
    assert_contains(log, "agrees with the broker's clock again");
}

Test(clock, adopts_a_step_that_lasts_with_its_corrections)
{
    cr_expect_eq(error_after(10, -5001), 0);
    cr_expect_eq(error_after(CLOCK_STEP_DELAY - 1, -2000), 0);
    cr_expect_eq(error_after(1, 0), -7001);
    cr_expect_eq(error_after(DAY, 0), -7001);
    assert_contains(captured_log_end(), "the broker's clock now steps back by 7.0 s");
}

Test(clock, waits_anew_after_a_second_step)
{
    cr_expect_eq(error_after(10, DAY), 0);
    cr_expect_eq(error_after(CLOCK_STEP_DELAY - 1, DAY), 0);
    cr_expect_eq(error_after(CLOCK_STEP_DELAY - 1, 0), 0);
    cr_expect_eq(error_after(1, 0), 2 * DAY);
    assert_contains(captured_log_end(), "now steps forward by 172800.0 s");
}
