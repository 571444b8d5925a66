#include "core/base/ring.h"

#include <criterion/criterion.h>
#include <string.h>

#include "support/seeded.h"

Test(ring, agrees_with_an_array)
{
    uint64_t model[200];
    size_t count = 0;
    struct ring ring = RING_OF(uint64_t);
    struct seeded random = {1};
    for (uint64_t round = 0; round < 50000; round++) {
        size_t index = seeded_below(&random, count + 1);
        if (count < LENGTH(model) && !seeded_one_in(&random, 5)) {
            memmove(model + index + 1, model + index, (count++ - index) * sizeof *model);
            model[index] = RING_INSERT(&ring, uint64_t, index) = round;
        } else {
            size_t removed = seeded_below(&random, MIN(count - index, 9) + 1);
            count -= removed;
            memmove(model + index, model + index + removed, (count - index) * sizeof *model);
            ring_remove(&ring, index, removed);
        }
        for (size_t i = 0; i < count; i++)
            if (ring.count != count || RING_AT(&ring, uint64_t, i) != model[i])
                cr_assert_fail("round %zu", (size_t)round);
    }
    ring_free(&ring);
}

Test(ring, search_finds_the_first_key_that_is_high_enough)
{
    struct ring ring = RING_OF(uint64_t);
    cr_assert(ring_search(&ring, 0, 1) == 0 && !ring_first(&ring) && !ring_last(&ring));
    for (uint64_t key = 10; key <= 60; key += 10) {
        if (ring.count == 4)
            ring_pop(&ring);
        RING_PUSH(&ring, uint64_t) = key;
    }
    cr_assert(RING_AT(&ring, uint64_t, 0) == 30 && RING_AT(&ring, uint64_t, ring.count - 1) == 60);
    cr_assert(ring_search(&ring, 0, 0) == 0 && ring_search(&ring, 0, 50) == 2);
    cr_assert(ring_search(&ring, 0, 51) == 3 && ring_search(&ring, 0, 61) == 4);
    ring_free(&ring);
}

Test(ring, the_memory_of_a_burst_is_given_back)
{
    struct ring ring = RING_OF(uint64_t);
    for (uint64_t i = 0; i < RING_RETAINED_BYTES; i++)
        RING_PUSH(&ring, uint64_t) = i;
    while (ring.count)
        ring_pop(&ring);
    cr_assert(ring.items == NULL && ring.item_size == sizeof(uint64_t));
}
