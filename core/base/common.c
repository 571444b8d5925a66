#include "core/base/common.h"

#include <errno.h>
#include <sys/random.h>

#include "core/base/logger.h"

void *xcheck(void *memory)
{
    if (!memory)
        logger_fatal("out of memory");
    return memory;
}

void *xmalloc(size_t size)
{
    return xcheck(malloc(size ? size : 1));
}

void *xcalloc(size_t count, size_t size)
{
    return xcheck(calloc(count ? count : 1, size));
}

void *xaligned_alloc(size_t alignment, size_t size)
{
    return xcheck(aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment));
}

void *xrealloc(void *memory, size_t size)
{
    return xcheck(realloc(memory, size ? size : 1));
}

char *xstrdup(const char *text)
{
    return xcheck(strdup(text));
}

char *xformat(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int size = vasprintf(&text, format, args);
    va_end(args);
    return xcheck(size < 0 ? NULL : text);
}

void random_fill(void *out, size_t size)
{
    if (getentropy(out, size) != 0)
        logger_fatal("cannot get random numbers: %s", strerror(errno));
}
