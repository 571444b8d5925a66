/* common.h: the common standard headers, small macros, and allocation that cannot fail.
 * Failure: every input that sizes an allocation is bounded first, so running out of memory stops the process. */
#pragma once

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* In a PRINTF_LIKE function: formats its arguments into the array `text`, and truncates what does not fit. */
#define FORMAT_ARGUMENTS(text, format)                                                                                 \
    do {                                                                                                               \
        va_list args;                                                                                                  \
        va_start(args, format);                                                                                        \
        vsnprintf(text, sizeof(text), format, args);                                                                   \
        va_end(args);                                                                                                  \
    } while (0)

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

static inline int compare_u64(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* The result is capped at 100. */
static inline uint64_t percent_of(uint64_t part, uint64_t whole)
{
    if (part < whole)
        return (uint64_t)(100.0 * (double)part / (double)whole);
    return part ? 100 : 0;
}

/* Returns the result of an allocation, or stops the process if it is NULL. */
void *xcheck(void *memory) __attribute__((returns_nonnull));
void *xmalloc(size_t size) __attribute__((malloc, returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((malloc, returns_nonnull));
void *xaligned_alloc(size_t alignment, size_t size) __attribute__((malloc, returns_nonnull));
void *xrealloc(void *memory, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((malloc, returns_nonnull));
char *xformat(const char *format, ...) PRINTF_LIKE(1) __attribute__((malloc, returns_nonnull));

/* Fills `out` with at most 256 bytes from the kernel's secure generator. */
void random_fill(void *out, size_t size);
