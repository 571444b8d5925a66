#include "queues/engine/parked_set.h"

enum { REASON_LIMIT = 8 };

static struct parked_message unpack(uint64_t offset, uint64_t value)
{
    return (struct parked_message){offset, value / REASON_LIMIT, (enum death_reason)(value % REASON_LIMIT)};
}

void parked_set_add(struct parked_set *set, struct parked_message message)
{
    sorted_map_put(&set->by_offset, (struct sorted_pair){message.offset, message.size * REASON_LIMIT + message.reason});
    set->size += message.size;
}

uint64_t parked_set_remove(struct parked_set *set, struct range offsets)
{
    uint64_t size = 0;
    for (const struct sorted_pair *pair = sorted_map_from(&set->by_offset, offsets.first);
         pair && pair->key < offsets.end; pair = sorted_map_next(&set->by_offset, pair))
        size += unpack(pair->key, pair->value).size;
    sorted_map_remove(&set->by_offset, offsets.first, offsets.end);
    set->size -= size;
    return size;
}

struct parked_message parked_set_from(const struct parked_set *set, uint64_t offset)
{
    const struct sorted_pair *pair = sorted_map_from(&set->by_offset, offset);
    return pair ? unpack(pair->key, pair->value) : (struct parked_message){.offset = UINT64_MAX};
}

void parked_set_save(const struct parked_set *set, struct buffer *out)
{
    uint64_t last = 0;
    for (const struct sorted_pair *pair = sorted_map_from(&set->by_offset, 0); pair;
         pair = sorted_map_next(&set->by_offset, pair)) {
        buffer_add_varint(out, pair->key - last);
        buffer_add_varint(out, pair->value);
        last = pair->key;
    }
}

void parked_set_restore(struct parked_set *set, struct scanner *in)
{
    for (uint64_t offset = 0; in->rest.size;) {
        offset += scan_varint(in);
        struct parked_message message = unpack(offset, scan_varint(in));
        if (message.reason >= DEATH_REASON_COUNT || offset > INT64_MAX)
            scanner_fail(in);
        else
            parked_set_add(set, message);
    }
}

void parked_set_free(struct parked_set *set)
{
    sorted_map_free(&set->by_offset);
    set->size = 0;
}
