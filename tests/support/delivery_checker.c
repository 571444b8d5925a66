#include "support/delivery_checker.h"

#include <inttypes.h>

static bool has(const struct ranges *set, uint64_t number)
{
    return ranges_next_absent(set, number) != number;
}

void delivery_checker_note(struct ranges *set, uint64_t number)
{
    ranges_add(set, (struct range){number, number + 1});
}

uint64_t delivery_checker_exchange(struct sorted_map *map, uint64_t key, uint64_t value)
{
    const struct sorted_pair *found = sorted_map_from(map, key);
    uint64_t before = found && found->key == key ? found->value : 0;
    if (before != value)
        sorted_map_put(map, (struct sorted_pair){key, value});
    return before;
}

const char *delivery_checker_stream_delivery(struct delivery_checker *checker, struct consumer_view *consumer_view,
                                             uint64_t number, uint64_t offset)
{
    if (!has(&checker->published[SUBJECT_STREAM], number))
        return xformat("%" PRIx64 " was never published", number);
    if (offset != consumer_view->next_offset++)
        return xformat("offset %" PRIu64 " came in place of %" PRIu64, offset, consumer_view->next_offset - 1);
    uint64_t before = delivery_checker_exchange(&checker->stream, offset, number);
    if (before)
        return before == number ? NULL : xformat("readers differ at offset %" PRIu64, offset);
    delivery_checker_note(&checker->delivered[SUBJECT_STREAM], number);
    before = delivery_checker_exchange(&checker->last_in_stream, number >> 32, number);
    return number == MAX(before, number >> 32 << 32) + 1
               ? NULL
               : xformat("%" PRIx64 " follows %" PRIx64 " in the stream", number, before);
}

const char *delivery_checker_queue_delivery(struct delivery_checker *checker, struct consumer_view *consumer_view,
                                            uint64_t number, bool redelivered)
{
    if (!has(&checker->published[SUBJECT_QUEUE], number))
        return xformat("%" PRIx64 " was never published", number);
    if (has(&checker->settled_for_good, number))
        return xformat("%" PRIx64 " came back after its ack was durable", number);
    delivery_checker_note(&checker->delivered[SUBJECT_QUEUE], number);
    if (redelivered)
        return NULL;
    if (has(&checker->delivered_fresh, number))
        return xformat("%" PRIx64 " came twice as new", number);
    delivery_checker_note(&checker->delivered_fresh, number);
    uint64_t before = delivery_checker_exchange(&consumer_view->last_by_writer, number >> 32, number);
    return before < number || checker->has_released ? NULL : xformat("%" PRIx64 " came after %" PRIx64, number, before);
}

bool delivery_checker_has_all(const struct delivery_checker *checker, enum subject subject)
{
    const struct ranges *confirmed = &checker->confirmed[subject];
    for (struct range range = ranges_from(confirmed, 0); range.first < range.end;
         range = ranges_from(confirmed, range.end))
        if (ranges_overlap(&checker->delivered[subject], range) < range.end - range.first)
            return false;
    return true;
}

void delivery_checker_free(struct delivery_checker *checker)
{
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        ranges_free(&checker->published[subject]);
        ranges_free(&checker->confirmed[subject]);
        ranges_free(&checker->delivered[subject]);
    }
    ranges_free(&checker->delivered_fresh);
    ranges_free(&checker->settled_for_good);
    sorted_map_free(&checker->stream);
    sorted_map_free(&checker->last_in_stream);
}
