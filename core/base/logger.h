/* logger.h: messages for the operator, one line each, on standard error and perhaps in a file.
 * Threading: any thread. Control characters and invalid UTF-8 are escaped, so a client cannot forge a line. */
#pragma once

#include "core/base/common.h"

enum logger_level { LOGGER_DEBUG, LOGGER_INFO, LOGGER_WARNING, LOGGER_ERROR, LOGGER_CRITICAL, LOGGER_NONE };

enum logger_output { LOGGER_CONSOLE, LOGGER_FILE /* See log_file.h. */, LOGGER_OUTPUT_COUNT };

/* With `json`, each line is an object with "time", "level" and "msg". */
void logger_configure(enum logger_output output, enum logger_level level, bool json);
/* Sets the level of the outputs that are in use. */
void logger_set_level(enum logger_level level);
void logger_write(enum logger_level level, const char *format, ...) PRINTF_LIKE(2);
/* For faults after which nothing can be promised. Exits at once, with no clean-up that could write more. */
_Noreturn void logger_fatal(const char *format, ...) PRINTF_LIKE(1);

/* For events that can occur once per message. Each call site writes at most one line a second, and the next line says
 * how many were suppressed. Loop thread only. */
#define logger_limited(level, ...)                                                                                     \
    do {                                                                                                               \
        static struct logger_limit limit;                                                                              \
        logger_write_limited(&limit, level, __VA_ARGS__);                                                              \
    } while (0)

struct logger_limit {
    int64_t second;
    uint64_t suppressed;
};

void logger_write_limited(struct logger_limit *limit, enum logger_level level, const char *format, ...) PRINTF_LIKE(3);

#define logger_debug(...) logger_write(LOGGER_DEBUG, __VA_ARGS__)
#define logger_info(...) logger_write(LOGGER_INFO, __VA_ARGS__)
#define logger_warning(...) logger_write(LOGGER_WARNING, __VA_ARGS__)
#define logger_error(...) logger_write(LOGGER_ERROR, __VA_ARGS__)
