/*   packed item:  varint offset, less the one before | varint size | u8 flags
 *                 with PACKED_MORE:  varint deadline | varint returns | varint lane
 */
#include "queues/engine/group_fifo.h"

enum { PACKED_TRANSIENT = 1, PACKED_REDELIVERED = 2, PACKED_SUSPECT = 4, PACKED_WAITS = 8, PACKED_MORE = 16 };

static void pack(struct line *line, const struct item *item)
{
    struct buffer *out = &line->packed;
    bool more = item->deadline || item->returns || item->lane;
    assert(item->logged && !item->message && !item->doom);
    buffer_add_varint(out, item->offset - line->last_packed);
    buffer_add_varint(out, item->size);
    buffer_add_u8(out, (uint8_t)(item->transient * PACKED_TRANSIENT | item->redelivered * PACKED_REDELIVERED |
                                 item->suspect * PACKED_SUSPECT | item->waits * PACKED_WAITS | more * PACKED_MORE));
    line->last_packed = item->offset;
    if (!more)
        return;
    buffer_add_varint(out, item->deadline);
    buffer_add_varint(out, item->returns);
    buffer_add_varint(out, item->lane);
}

static struct item unpack(struct line *line)
{
    struct scanner in = scanner_of(bytes_skip(buffer_bytes(&line->packed), line->unpacked_size));
    struct item item = {.offset = line->last_unpacked += scan_varint(&in), .logged = true};
    item.size = (uint32_t)scan_varint(&in);
    uint8_t flags = scan_u8(&in);
    item.transient = flags & PACKED_TRANSIENT;
    item.redelivered = flags & PACKED_REDELIVERED;
    item.suspect = flags & PACKED_SUSPECT;
    item.waits = flags & PACKED_WAITS;
    if (flags & PACKED_MORE) {
        item.deadline = scan_varint(&in);
        item.returns = (uint32_t)scan_varint(&in);
        item.lane = (uint16_t)scan_varint(&in);
    }
    line->unpacked_size = line->packed.size - in.rest.size;
    if (line->unpacked_size > in.rest.size) {
        buffer_consume(&line->packed, line->unpacked_size);
        line->unpacked_size = 0;
    }
    if (line->packed.size == 0)
        buffer_free(&line->packed);
    return item;
}

void line_add(struct line *line, const struct item *item)
{
    if (line->count++ == 0 || item->message)
        *(struct item *)ring_push(&line->whole) = *item;
    else
        pack(line, item);
}

void line_insert(struct line *line, size_t place, const struct item *item)
{
    *(struct item *)ring_insert(&line->whole, place) = *item;
    line->count++;
}

struct item line_take(struct line *line)
{
    struct item item = *line_first(line);
    ring_pop(&line->whole);
    if (--line->count > 0 && line->whole.count == 0)
        *(struct item *)ring_push(&line->whole) = unpack(line);
    return item;
}

void line_free(struct line *line)
{
    ring_free(&line->whole);
    buffer_free(&line->packed);
}
