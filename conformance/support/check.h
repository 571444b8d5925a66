/* check.h: assertions and waiting.
 * Failure: a failed check ends the case, and reports the last methods sent and received to show how far it came. */
#pragma once

#include <amqp.h>
#include <stdbool.h>
#include <stdint.h>

/* Only a failing case waits this long, so it can be generous. */
enum { PATIENCE_SECONDS = 30 };

#define CHECK(condition) ((condition) ? (void)0 : check_fail("%s:%d: not true: %s", __FILE__, __LINE__, #condition))
#define CHECK_EQUAL(actual, expected) check_equal(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))
/* An expected text that ends in "..." matches any text that begins with the rest. */
#define CHECK_TEXT(actual, expected) check_text(__FILE__, __LINE__, #actual, (actual), (expected))

/* For what the broker does in its own time: evaluates the condition until it holds. */
#define EVENTUALLY(condition)                                                                                          \
    for (int64_t since_ = clock_ms(); !(condition);)                                                                   \
    check_pause(__FILE__, __LINE__, #condition, since_)

_Noreturn void check_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Each program that uses this library defines how a failure ends it. */
_Noreturn void check_abandon(const char *report);
void check_equal(const char *file, int line, const char *source, int64_t actual, int64_t expected);
void check_text(const char *file, int line, const char *source, const char *actual, const char *expected);
bool check_matches(const char *actual, const char *expected);
void check_pause(const char *file, int line, const char *source, int64_t since_ms);
void check_trace(const char *direction, amqp_channel_t channel, amqp_method_number_t method);
/* Reads have deadlines of their own, but rabbitmq-c would wait for ever to write to a broker that hangs. This ends the
 * process unless it is called again in time. */
void check_start_watchdog(void);

int64_t clock_ms(void);
/* Only for cases whose subject is the passing of time. */
void clock_sleep_ms(int64_t duration);
