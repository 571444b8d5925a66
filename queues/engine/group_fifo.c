/*   packed item:  varint offset, less the one before | varint size | u8 flags
 *                 with PACKED_MORE:  varint deadline | varint requeue count | varint priority level
 */
#include "queues/engine/group_fifo.h"

enum { PACKED_TRANSIENT = 1, PACKED_REDELIVERED = 2, PACKED_ISOLATED = 4, PACKED_HAS_DUE_TIME = 8, PACKED_MORE = 16 };

static void pack(struct group_fifo *fifo, const struct queue_item *item)
{
    struct buffer *out = &fifo->packed;
    bool more = item->deadline || item->requeue_count || item->level;
    assert(item->logged && !item->message && !item->death_reason);
    buffer_add_varint(out, item->offset - fifo->last_packed);
    buffer_add_varint(out, item->size);
    buffer_add_u8(out, (uint8_t)(item->transient * PACKED_TRANSIENT | item->redelivered * PACKED_REDELIVERED |
                                 item->isolated * PACKED_ISOLATED | item->has_due_time * PACKED_HAS_DUE_TIME |
                                 more * PACKED_MORE));
    fifo->last_packed = item->offset;
    if (!more)
        return;
    buffer_add_varint(out, item->deadline);
    buffer_add_varint(out, item->requeue_count);
    buffer_add_varint(out, item->level);
}

static struct queue_item unpack(struct group_fifo *fifo)
{
    struct scanner in = scanner_of(bytes_skip(buffer_bytes(&fifo->packed), fifo->unpacked_size));
    struct queue_item item = {.offset = fifo->last_unpacked += scan_varint(&in), .logged = true};
    item.size = (uint32_t)scan_varint(&in);
    uint8_t flags = scan_u8(&in);
    item.transient = flags & PACKED_TRANSIENT;
    item.redelivered = flags & PACKED_REDELIVERED;
    item.isolated = flags & PACKED_ISOLATED;
    item.has_due_time = flags & PACKED_HAS_DUE_TIME;
    if (flags & PACKED_MORE) {
        item.deadline = scan_varint(&in);
        item.requeue_count = (uint32_t)scan_varint(&in);
        item.level = (uint16_t)scan_varint(&in);
    }
    fifo->unpacked_size = fifo->packed.size - in.rest.size;
    if (fifo->unpacked_size > in.rest.size) {
        buffer_consume(&fifo->packed, fifo->unpacked_size);
        fifo->unpacked_size = 0;
    }
    if (fifo->packed.size == 0)
        buffer_free(&fifo->packed);
    return item;
}

void group_fifo_add(struct group_fifo *fifo, const struct queue_item *item)
{
    if (fifo->count++ == 0 || item->message)
        RING_PUSH(&fifo->whole, struct queue_item) = *item;
    else
        pack(fifo, item);
}

void group_fifo_insert(struct group_fifo *fifo, size_t place, const struct queue_item *item)
{
    RING_INSERT(&fifo->whole, struct queue_item, place) = *item;
    fifo->count++;
}

struct queue_item group_fifo_take(struct group_fifo *fifo)
{
    struct queue_item item = *group_fifo_first(fifo);
    ring_pop(&fifo->whole);
    if (--fifo->count > 0 && fifo->whole.count == 0)
        RING_PUSH(&fifo->whole, struct queue_item) = unpack(fifo);
    return item;
}

size_t group_fifo_remove(struct group_fifo *fifo, uint64_t offset, struct queue_item *item)
{
    struct group_fifo rest = GROUP_FIFO_EMPTY;
    size_t place = SIZE_MAX, whole_count = fifo->whole.count;
    for (size_t i = 0; fifo->count; i++) {
        struct queue_item next = group_fifo_take(fifo);
        if (next.offset == offset) {
            *item = next;
            place = i;
        } else if (i < whole_count) {
            group_fifo_insert(&rest, rest.count, &next);
        } else {
            group_fifo_add(&rest, &next);
        }
    }
    group_fifo_free(fifo);
    *fifo = rest;
    return place;
}

void group_fifo_free(struct group_fifo *fifo)
{
    ring_free(&fifo->whole);
    buffer_free(&fifo->packed);
}
