/* group_fifo.h: items that wait in order. The first ones are whole; the rest have no message, and take a few bytes each. */
#pragma once

#include "queues/engine/backlog.h"

struct line {
    struct ring whole; /* Of struct item. Empty only if the line is. */
    struct buffer packed;
    size_t unpacked_size;
    uint64_t last_packed, last_unpacked; /* Offsets. */
    uint32_t count;
};

#define LINE_EMPTY ((struct line){.whole = RING_OF(struct item)})

/* Once one item has no message, those that are added after it may have none either. */
static inline bool line_takes_messages(const struct line *line)
{
    return line->packed.size == 0;
}

static inline struct item *line_first(const struct line *line)
{
    return ring_first(&line->whole);
}

void line_add(struct line *line, const struct item *item);
/* `place` is among the whole ones, or just after them. */
void line_insert(struct line *line, size_t place, const struct item *item);
struct item line_take(struct line *line);
/* The caller has seen to the messages of the whole ones. */
void line_free(struct line *line);
