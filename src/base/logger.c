#include "base/logger.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { TEXT_MAX = 2048, PREFIX_MAX = 64, ESCAPE_SIZE = 4 };

static _Atomic enum logger_level threshold = LOGGER_INFO;
static const char *const level_names[] = {"debug", "info", "warning", "error", "critical"};

void logger_set_level(enum logger_level level)
{
    threshold = level;
}

static size_t format_prefix(char *line, enum logger_level level)
{
    struct timespec now;
    struct tm parts;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t size = strftime(line, PREFIX_MAX, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    return size +
           (size_t)snprintf(line + size, PREFIX_MAX - size, ".%03ldZ [%s] ", now.tv_nsec / 1000000, level_names[level]);
}

__attribute__((format(printf, 2, 0))) static void write_line(enum logger_level level, const char *format, va_list args)
{
    char text[TEXT_MAX], line[PREFIX_MAX + ESCAPE_SIZE * TEXT_MAX];
    vsnprintf(text, sizeof text, format, args);
    size_t size = format_prefix(line, level);
    for (const char *at = text; *at; at++) {
        if ((uint8_t)*at < ' ' || *at == 0x7F)
            size += (size_t)snprintf(line + size, ESCAPE_SIZE + 1, "\\x%02x", (unsigned)(uint8_t)*at);
        else
            line[size++] = *at;
    }
    line[size++] = '\n';
    /* There is nowhere to report that the log cannot be written. */
    (void)!write(STDERR_FILENO, line, size);
}

void logger_write(enum logger_level level, const char *format, ...)
{
    if (level < threshold)
        return;
    va_list args;
    va_start(args, format);
    write_line(level, format, args);
    va_end(args);
}

void logger_write_limited(struct logger_limit *limit, enum logger_level level, const char *format, ...)
{
    int64_t second = time(NULL);
    if (level < threshold || second == limit->second) {
        limit->left_out++;
        return;
    }
    va_list args;
    va_start(args, format);
    write_line(level, format, args);
    va_end(args);
    if (limit->left_out)
        logger_write(level, "and %llu more like that since the last", (unsigned long long)limit->left_out);
    *limit = (struct logger_limit){.second = second};
}

void logger_fatal(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line(LOGGER_CRITICAL, format, args);
    va_end(args);
    _exit(EXIT_FAILURE);
}
