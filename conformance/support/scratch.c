#include "support/scratch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

struct block {
    struct block *next;
    max_align_t data[];
};

static struct block *blocks;

void *scratch_alloc(size_t size)
{
    struct block *block = calloc(1, sizeof *block + size);
    if (!block)
        abort();
    block->next = blocks;
    blocks = block;
    return block->data;
}

void *scratch_copy(const void *source, size_t size)
{
    /* The spare byte ends the copy when it is text. */
    void *copy = scratch_alloc(size + 1);
    return size > 0 ? memcpy(copy, source, size) : copy;
}

void scratch_release(void)
{
    while (blocks) {
        struct block *next = blocks->next;
        free(blocks);
        blocks = next;
    }
}

const char *text_vformat(const char *format, va_list arguments)
{
    char *text;
    int size = vasprintf(&text, format, arguments);
    if (size < 0)
        abort();
    const char *copy = scratch_copy(text, (size_t)size);
    free(text);
    return copy;
}

const char *text_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = text_vformat(format, arguments);
    va_end(arguments);
    return text;
}

const char *text_of(amqp_bytes_t bytes)
{
    return scratch_copy(bytes.bytes, bytes.len);
}

const char *text_repeat(char character, size_t count)
{
    return memset(scratch_alloc(count + 1), character, count);
}

const char *text_append(const char *words, const char *word)
{
    return text_format("%s%s%s", words, *words ? " " : "", word);
}

const char **text_words(const char *words)
{
    size_t size = strlen(words);
    const char **list = scratch_alloc((size / 2 + 2) * sizeof *list);
    const char **end = list;
    char *rest;

    for (char *word = strtok_r(scratch_copy(words, size), " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        *end++ = word;
    return list;
}

const char *text_replace(const char *text, const char *from, const char *to)
{
    const char *found = strstr(text, from);
    if (!found)
        return text;
    return text_format("%.*s%s%s", (int)(found - text), text, to, text_replace(found + strlen(from), from, to));
}

const char *text_unique(void)
{
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) != sizeof number)
        abort();
    return text_format("conformance-%016" PRIx64, number);
}

amqp_bytes_t bytes_of(const char *text)
{
    return amqp_cstring_bytes(text ? text : "");
}
