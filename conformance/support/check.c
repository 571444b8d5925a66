#include "support/check.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "support/scratch.h"

enum { TRACE_LENGTH = 8, POLL_MS = 25 };

static const char *trace[TRACE_LENGTH];
static size_t traced;

void check_trace(const char *direction, amqp_channel_t channel, amqp_method_number_t method)
{
    trace[traced++ % TRACE_LENGTH] = text_format("%s on channel %u: %s", direction, channel, amqp_method_name(method));
}

void check_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *report = text_vformat(format, arguments);
    va_end(arguments);

    for (size_t i = traced > TRACE_LENGTH ? traced - TRACE_LENGTH : 0; i < traced; i++)
        report = text_format("%s\n  %s", report, trace[i % TRACE_LENGTH]);
    check_abandon(report);
}

void check_equal(const char *file, int line, const char *source, int64_t actual, int64_t expected)
{
    if (actual != expected)
        check_fail("%s:%d: %s is %" PRId64 ", expected %" PRId64, file, line, source, actual, expected);
}

bool check_matches(const char *actual, const char *expected)
{
    size_t size = strlen(expected);
    if (size >= 3 && strcmp(expected + size - 3, "...") == 0)
        return strncmp(actual, expected, size - 3) == 0;
    return strcmp(actual, expected) == 0;
}

void check_text(const char *file, int line, const char *source, const char *actual, const char *expected)
{
    if (!check_matches(actual, expected))
        check_fail("%s:%d: %s\n      is: %s\nexpected: %s", file, line, source, actual, expected);
}

void check_pause(const char *file, int line, const char *source, int64_t since_ms)
{
    if (clock_ms() - since_ms > PATIENCE_SECONDS * 1000)
        check_fail("%s:%d: never became true: %s", file, line, source);
    clock_sleep_ms(POLL_MS);
}

void check_start_watchdog(void)
{
    alarm(4 * PATIENCE_SECONDS);
}

int64_t clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void clock_sleep_ms(int64_t duration)
{
    struct timespec left = {.tv_sec = duration / 1000, .tv_nsec = duration % 1000 * 1000000};
    while (nanosleep(&left, &left) != 0)
        continue;
}
