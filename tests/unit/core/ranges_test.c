#include "core/base/ranges.h"

#include <criterion/criterion.h>

#include "support/seeded.h"

enum { LIMIT = 200 };

static bool agrees(const struct ranges *set, const bool model[LIMIT + 1], struct range asked)
{
    uint64_t absent = asked.first, overlap = 0;
    while (model[absent])
        absent++;
    for (uint64_t i = asked.first; i < asked.end; i++)
        overlap += model[i];
    size_t runs = 0;
    for (size_t i = 0; i < LIMIT; i++)
        runs += model[i] && !model[i + 1];
    return ranges_next_absent(set, asked.first) == absent && ranges_overlap(set, asked) == overlap &&
           ranges_count(set) == runs;
}

Test(ranges, agrees_with_flags)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct seeded random = {seed};
        struct ranges set = RANGES_EMPTY;
        bool model[LIMIT + 1] = {0};
        for (int round = 0; round < 100; round++) {
            uint64_t first = seeded_below(&random, LIMIT);
            uint64_t end = first + seeded_below(&random, 2 + seed % 20);
            struct range added = {first, MIN(end, LIMIT)}, asked;
            ranges_add(&set, added);
            for (uint64_t i = added.first; i < added.end; i++)
                model[i] = true;
            /* Half of these end before they begin, and so are empty. */
            asked.first = seeded_below(&random, LIMIT);
            asked.end = seeded_below(&random, LIMIT);
            if (!agrees(&set, model, asked))
                cr_assert_fail("seed %zu, round %d", (size_t)seed, round);
        }
        ranges_free(&set);
    }
}
