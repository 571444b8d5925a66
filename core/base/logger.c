#include "core/base/logger.h"

#include <time.h>
#include <unistd.h>

#include "core/base/log_file.h"

enum { TEXT_MAX = 2048, PREFIX_MAX = 96, ESCAPE_SIZE = 5 };

static _Atomic enum logger_level thresholds[LOGGER_OUTPUT_COUNT] = {LOGGER_INFO, LOGGER_NONE};
static _Atomic bool as_json[LOGGER_OUTPUT_COUNT];
static const char *const level_names[] = {"debug", "info", "warning", "error", "critical"};

void logger_configure(enum logger_output output, enum logger_level level, bool json)
{
    thresholds[output] = level;
    as_json[output] = json;
}

void logger_set_level(enum logger_level level)
{
    thresholds[LOGGER_CONSOLE] = level;
    if (thresholds[LOGGER_FILE] != LOGGER_NONE)
        thresholds[LOGGER_FILE] = MIN(level, LOGGER_CRITICAL);
}

static bool is_wanted(enum logger_level level)
{
    return level >= thresholds[LOGGER_CONSOLE] || level >= thresholds[LOGGER_FILE];
}

static size_t format_prefix(char *line, enum logger_level level, bool json)
{
    struct timespec now;
    struct tm parts;
    char time[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(time, sizeof time, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    return (size_t)snprintf(line, PREFIX_MAX,
                            json ? "{\"time\":\"%s.%03dZ\",\"level\":\"%s\",\"msg\":\"" : "%s.%03dZ [%s] ", time,
                            (int)(now.tv_nsec / 1000000), level_names[level]);
}

/* The message is the same in both forms, so JSON has the backslash of an escape doubled. */
static size_t put_escaped(char *out, struct bytes text, bool json)
{
    size_t size = 0;
    for (size_t i = 0, valid_end = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        if (i >= valid_end)
            valid_end = i + bytes_utf8_prefix(bytes_skip(text, i));
        bool is_plain = i < valid_end && byte >= ' ' && byte != 0x7F;
        if (json && (!is_plain || byte == '"' || byte == '\\'))
            out[size++] = '\\';
        if (is_plain)
            out[size++] = (char)byte;
        else
            size += (size_t)snprintf(out + size, ESCAPE_SIZE, "\\x%02x", (unsigned)byte);
    }
    return size;
}

static void write_to(enum logger_output output, enum logger_level level, const char *text)
{
    char line[PREFIX_MAX + ESCAPE_SIZE * TEXT_MAX];
    bool json = as_json[output];
    size_t size = format_prefix(line, level, json);
    size += put_escaped(line + size, bytes_of(text), json);
    size += (size_t)snprintf(line + size, sizeof line - size, json ? "\"}\n" : "\n");
    /* There is nowhere to report that the log cannot be written. */
    if (output == LOGGER_FILE)
        log_file_write((struct bytes){(const uint8_t *)line, size});
    else
        (void)!write(STDERR_FILENO, line, size);
}

static void write_line(enum logger_level level, const char *text)
{
    for (enum logger_output output = 0; output < LOGGER_OUTPUT_COUNT; output++)
        if (level >= thresholds[output])
            write_to(output, level, text);
}

void logger_write(enum logger_level level, const char *format, ...)
{
    if (!is_wanted(level))
        return;
    char text[TEXT_MAX];
    FORMAT_ARGUMENTS(text, format);
    write_line(level, text);
}

void logger_write_limited(struct logger_limit *limit, enum logger_level level, const char *format, ...)
{
    int64_t second = time(NULL);
    if (!is_wanted(level) || second == limit->second) {
        limit->suppressed++;
        return;
    }
    char text[TEXT_MAX];
    FORMAT_ARGUMENTS(text, format);
    write_line(level, text);
    if (limit->suppressed)
        logger_write(level, "and %llu more like that since the last", (unsigned long long)limit->suppressed);
    *limit = (struct logger_limit){.second = second};
}

void logger_fatal(const char *format, ...)
{
    char text[TEXT_MAX];
    FORMAT_ARGUMENTS(text, format);
    thresholds[LOGGER_CONSOLE] = LOGGER_CRITICAL;
    write_line(LOGGER_CRITICAL, text);
    _exit(EXIT_FAILURE);
}
