/* captured_log.h: what the broker logs during part of a test. Standard error is given back afterwards, because the
 * sanitizers report there. */
#pragma once

void captured_log_begin(void);
/* The text lasts until the test's process ends. The logger is left silent. */
const char *captured_log_end(void);

#define assert_contains(text, ...) assert_contains_at(text, __FILE__, __LINE__, __VA_ARGS__)
void assert_contains_at(const char *text, const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
