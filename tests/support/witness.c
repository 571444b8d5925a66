#include "support/witness.h"

#include <inttypes.h>

static bool has(const struct ranges *set, uint64_t number)
{
    return ranges_next_absent(set, number) != number;
}

void witness_note(struct ranges *set, uint64_t number)
{
    ranges_add(set, (struct range){number, number + 1});
}

uint64_t witness_exchange(struct sorted_map *map, uint64_t key, uint64_t value)
{
    const struct sorted_pair *found = sorted_map_from(map, key);
    uint64_t before = found && found->key == key ? found->value : 0;
    if (before != value)
        sorted_map_put(map, (struct sorted_pair){key, value});
    return before;
}

const char *witness_stream_delivery(struct witness *witness, struct viewpoint *viewpoint, uint64_t number,
                                    uint64_t offset)
{
    if (!has(&witness->published[SUBJECT_STREAM], number))
        return xformat("%" PRIx64 " was never published", number);
    if (offset != viewpoint->next_offset++)
        return xformat("offset %" PRIu64 " came in place of %" PRIu64, offset, viewpoint->next_offset - 1);
    uint64_t before = witness_exchange(&witness->stream, offset, number);
    if (before)
        return before == number ? NULL : xformat("readers differ at offset %" PRIu64, offset);
    witness_note(&witness->delivered[SUBJECT_STREAM], number);
    before = witness_exchange(&witness->last_in_stream, number >> 32, number);
    return number == MAX(before, number >> 32 << 32) + 1
               ? NULL
               : xformat("%" PRIx64 " follows %" PRIx64 " in the stream", number, before);
}

const char *witness_queue_delivery(struct witness *witness, struct viewpoint *viewpoint, uint64_t number,
                                   bool redelivered)
{
    if (!has(&witness->published[SUBJECT_QUEUE], number))
        return xformat("%" PRIx64 " was never published", number);
    if (has(&witness->settled_for_good, number))
        return xformat("%" PRIx64 " came back after its ack was durable", number);
    witness_note(&witness->delivered[SUBJECT_QUEUE], number);
    if (redelivered)
        return NULL;
    if (has(&witness->delivered_fresh, number))
        return xformat("%" PRIx64 " came twice as new", number);
    witness_note(&witness->delivered_fresh, number);
    uint64_t before = witness_exchange(&viewpoint->last_by_writer, number >> 32, number);
    return before < number || witness->has_released ? NULL : xformat("%" PRIx64 " came after %" PRIx64, number, before);
}

bool witness_has_all(const struct witness *witness, enum subject subject)
{
    const struct ranges *confirmed = &witness->confirmed[subject];
    for (struct range range = ranges_from(confirmed, 0); range.first < range.end;
         range = ranges_from(confirmed, range.end))
        if (ranges_overlap(&witness->delivered[subject], range) < range.end - range.first)
            return false;
    return true;
}

void witness_free(struct witness *witness)
{
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        ranges_free(&witness->published[subject]);
        ranges_free(&witness->confirmed[subject]);
        ranges_free(&witness->delivered[subject]);
    }
    ranges_free(&witness->delivered_fresh);
    ranges_free(&witness->settled_for_good);
    sorted_map_free(&witness->stream);
    sorted_map_free(&witness->last_in_stream);
}
