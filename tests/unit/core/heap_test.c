#include "core/base/heap.h"

#include <criterion/criterion.h>

#include "support/seeded.h"

enum { RANKS = 50, STEPS = 5000 };

struct ranked {
    uint64_t rank, payload;
};

static void pop_lowest(struct ring *heap, unsigned counts[RANKS])
{
    uint64_t lowest = 0;
    while (lowest < RANKS - 1 && counts[lowest] == 0)
        lowest++;
    const struct ranked *first = ring_first(heap);
    cr_assert(counts[lowest] > 0 && first->rank == lowest && first->payload == ~lowest);
    counts[lowest]--;
    heap_pop(heap);
}

Test(heap, gives_the_lowest_rank_whole_as_it_grows_and_empties)
{
    struct seeded random = {1};
    struct ring heap = RING_OF(struct ranked);
    unsigned counts[RANKS] = {0};
    for (unsigned step = 0; step < STEPS; step++) {
        bool growing = step / 500 % 2 == 0;
        if (heap.count && seeded_one_in(&random, 4) == growing) {
            pop_lowest(&heap, counts);
            continue;
        }
        uint64_t rank = seeded_below(&random, RANKS);
        heap_push(&heap, &(struct ranked){rank, ~rank});
        counts[rank]++;
    }
    while (heap.count)
        pop_lowest(&heap, counts);
    cr_assert_arr_eq(counts, (unsigned[RANKS]){0}, sizeof counts);
    ring_free(&heap);
}
