/* delivery_checker.h: all that clients have seen of one quorum queue and one stream, and whether it can be so.
 * A message's number is its writer's id times 2^32, plus its place among that writer's, from 1.
 * The checks return NULL, or what is wrong. Zeroed, it has seen nothing. */
#pragma once

#include "core/base/ranges.h"

enum subject { SUBJECT_QUEUE, SUBJECT_STREAM, SUBJECT_COUNT };

struct delivery_checker {
    struct ranges published[SUBJECT_COUNT], confirmed[SUBJECT_COUNT], delivered[SUBJECT_COUNT];
    struct ranges delivered_fresh, settled_for_good; /* Of the queue. */
    /* A consumer has left a node that is up, and what was on its way to it went back as new, behind later messages. */
    bool has_released;
    struct sorted_map stream, last_in_stream; /* Numbers, by offset and by writer. */
};

/* What one consumer has seen. */
struct consumer_view {
    struct sorted_map last_by_writer;
    uint64_t next_offset;
};

void delivery_checker_free(struct delivery_checker *checker);
void delivery_checker_note(struct ranges *set, uint64_t number);
/* Returns what the map had under that key, or zero. */
uint64_t delivery_checker_exchange(struct sorted_map *map, uint64_t key, uint64_t value);

const char *delivery_checker_queue_delivery(struct delivery_checker *checker, struct consumer_view *consumer_view,
                                            uint64_t number, bool redelivered);
const char *delivery_checker_stream_delivery(struct delivery_checker *checker, struct consumer_view *consumer_view,
                                             uint64_t number, uint64_t offset);
/* Whether all that was confirmed has been delivered. */
bool delivery_checker_has_all(const struct delivery_checker *checker, enum subject subject);
