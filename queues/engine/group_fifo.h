/* group_fifo.h: the waiting items of one message group, in order. The first ones are whole. The rest are packed into a
 * few bytes each, without their messages. */
#pragma once

#include "queues/engine/backlog.h"

struct group_fifo {
    struct ring whole; /* Of struct queue_item. Empty only if the FIFO is. */
    struct buffer packed;
    size_t unpacked_size;
    uint64_t last_packed, last_unpacked; /* Offsets. */
    uint32_t count;
};

#define GROUP_FIFO_EMPTY ((struct group_fifo){.whole = RING_OF(struct queue_item)})

/* Once an item is packed, those that are added after it must be packed too. */
static inline bool group_fifo_takes_messages(const struct group_fifo *fifo)
{
    return fifo->packed.size == 0;
}

static inline struct queue_item *group_fifo_first(const struct group_fifo *fifo)
{
    return ring_first(&fifo->whole);
}

void group_fifo_add(struct group_fifo *fifo, const struct queue_item *item);
/* `place` is among the whole ones, or just after them. */
void group_fifo_insert(struct group_fifo *fifo, size_t place, const struct queue_item *item);
struct queue_item group_fifo_take(struct group_fifo *fifo);
/* Takes out the item with that offset, and returns the place that it had; or SIZE_MAX if there is none. */
size_t group_fifo_remove(struct group_fifo *fifo, uint64_t offset, struct queue_item *item);
/* The caller must have released the messages of the whole items. */
void group_fifo_free(struct group_fifo *fifo);
