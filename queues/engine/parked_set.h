/* parked_set.h: the offsets of a queue's parked messages, with the size of each and why it died. The oldest has the
 * lowest offset. A zeroed set is empty and ready.
 *
 *   saved:  for each message, varint offset less the one before | varint 8 * size + reason
 */
#pragma once

#include "core/base/ranges.h"
#include "core/message/death.h"

struct parked_message {
    uint64_t offset; /* UINT64_MAX for none. */
    uint64_t size;   /* Of its record. */
    enum death_reason reason;
};

struct parked_set {
    struct sorted_map by_offset;
    uint64_t size;
};

void parked_set_add(struct parked_set *set, struct parked_message message);
/* Returns the total size of the messages that it has removed. */
uint64_t parked_set_remove(struct parked_set *set, struct range offsets);
/* The first parked message from `offset` on. */
struct parked_message parked_set_from(const struct parked_set *set, uint64_t offset);
void parked_set_save(const struct parked_set *set, struct buffer *out);
/* Reads all of `in`, and fails it if it is malformed. */
void parked_set_restore(struct parked_set *set, struct scanner *in);
void parked_set_free(struct parked_set *set);

static inline uint64_t parked_set_count(const struct parked_set *set)
{
    return sorted_map_count(&set->by_offset);
}
