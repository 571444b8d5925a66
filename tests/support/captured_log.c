#include "support/captured_log.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/logger.h"
#include "support/literals.h"

static int original;

void captured_log_begin(void)
{
    int memory = memfd_create("log", 0);
    original = dup(STDERR_FILENO);
    cr_assert(memory >= 0 && original >= 0 && dup2(memory, STDERR_FILENO) >= 0);
    close(memory);
    logger_set_level(LOGGER_INFO);
}

const char *captured_log_end(void)
{
    struct buffer text = {0};
    off_t size = lseek(STDERR_FILENO, 0, SEEK_END);
    cr_assert(size >= 0 && pread(STDERR_FILENO, buffer_extend(&text, (size_t)size), (size_t)size, 0) == size);
    buffer_add_u8(&text, 0);
    dup2(original, STDERR_FILENO);
    close(original);
    logger_set_level(LOGGER_NONE);
    return (const char *)literal_keep(&text).data;
}

void assert_contains_at(const char *text, const char *file, int line, const char *format, ...)
{
    char part[512];
    va_list args;
    va_start(args, format);
    vsnprintf(part, sizeof part, format, args);
    va_end(args);
    cr_assert(strstr(text, part), "%s:%d: \"%s\" is not in \"%s\"", file, line, part, text);
}
