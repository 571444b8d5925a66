/* scratch.h: memory and text that last as long as a case.
 * Ownership: everything the support library returns lives here, so a case frees nothing.
 * Threading: none; each case is a process of its own. */
#pragma once

#include <amqp.h>
#include <stdarg.h>
#include <stddef.h>

/* The memory is zeroed. */
void *scratch_alloc(size_t size);
void *scratch_copy(const void *source, size_t size);
void scratch_release(void);

const char *text_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *text_vformat(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));
const char *text_of(amqp_bytes_t bytes);
const char *text_repeat(char character, size_t count);
/* Adds a word to a list of words separated by spaces. */
const char *text_append(const char *words, const char *word);
/* Splits such a list. The array ends with NULL. */
const char **text_words(const char *words);
const char *text_replace(const char *text, const char *from, const char *to);
/* A name that no other case and no other run uses. */
const char *text_unique(void);

/* NULL counts as empty. */
amqp_bytes_t bytes_of(const char *text);
