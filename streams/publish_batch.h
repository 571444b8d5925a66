/* publish_batch.h: what a native client sends to a stream, wrapped as one message. So it reaches the leader as a
 * publish does: in order, under flow control, and exactly once across a failover. Only a stream takes one.
 *
 * Its routing key is a name, and its body is in the protocol's own form:
 *
 *   items:   for each, u64 publishing id | if filtered, i16 size and the filter value | an item of a chunk.
 *            The name is the publisher's reference, or empty.
 *   offset:  u64 offset. The name is the consumer's.
 */
#pragma once

#include "core/message/message.h"
#include "streams/chunk.h"

/* The numbers are sent between nodes. */
enum publish_batch_kind { PUBLISH_BATCH_NONE, PUBLISH_BATCH_ITEMS, PUBLISH_BATCH_FILTERED_ITEMS, PUBLISH_BATCH_OFFSET };

/* A publish batch goes into one chunk. It may be larger than this only by its last item. */
enum { PUBLISH_BATCH_SIZE_MAX = 128 * 1024, PUBLISH_BATCH_ITEM_SIZE_MIN = 12 };

struct publish_batch_item {
    uint64_t publishing_id;
    struct bytes filter; /* Empty if it has none. */
    struct chunk_item item;
};

static inline struct message *publish_batch_create(enum publish_batch_kind kind, struct bytes name, struct bytes body)
{
    struct message *message =
        message_create(&(struct message_parts){.routing_key = name, .properties = BYTES("\0\0"), .body = body});
    message->priority = (uint8_t)kind;
    return message;
}

static inline enum publish_batch_kind publish_batch_kind_of(const struct message *message)
{
    return message->flags & MESSAGE_HAS_PRIORITY ? PUBLISH_BATCH_NONE : (enum publish_batch_kind)message->priority;
}

/* Fails `in` if the item is malformed. */
static inline struct publish_batch_item publish_batch_scan_item(struct scanner *in, enum publish_batch_kind kind)
{
    struct publish_batch_item next = {.publishing_id = scan_u64(in)};
    uint16_t filter_size = kind == PUBLISH_BATCH_FILTERED_ITEMS ? scan_u16(in) : UINT16_MAX;
    if (filter_size != UINT16_MAX)
        next.filter = scan_bytes(in, filter_size);
    next.item = chunk_scan_item(in);
    return next;
}
