#include <criterion/criterion.h>

#include "core/base/sorted_map.h"
#include "support/seeded.h"

enum { KEYS = 5000 };

static void expect_same(const struct sorted_map *map, const uint64_t values[KEYS])
{
    const struct sorted_pair *pair = sorted_map_from(map, 0);
    size_t count = 0, wrong = 0;
    for (uint64_t key = 0; key < KEYS; key++) {
        if (!values[key])
            continue;
        wrong += !pair || pair->key != key || pair->value != values[key];
        pair = pair ? sorted_map_next(map, pair) : NULL;
        count++;
    }
    cr_assert_eq(wrong, 0);
    cr_assert_null(pair);
    cr_assert_eq(sorted_map_count(map), count);
}

Test(sorted_map, agrees_with_an_array_through_splits_and_removals)
{
    static uint64_t values[KEYS];
    struct sorted_map map = {0};
    struct seeded random = {7};
    for (uint64_t step = 1; step <= 40000; step++) {
        uint64_t key = seeded_below(&random, KEYS);
        if (seeded_below(&random, 400) > 0) {
            values[key] = step;
            sorted_map_put(&map, (struct sorted_pair){key, step});
            continue;
        }
        uint64_t end = key + seeded_below(&random, KEYS - key + 1) / (1 + seeded_below(&random, 8));
        sorted_map_remove(&map, key, end);
        for (; key < end; key++)
            values[key] = 0;
        expect_same(&map, values);
    }
    sorted_map_remove(&map, 0, UINT64_MAX);
    cr_assert_null(sorted_map_from(&map, 0));
    sorted_map_free(&map);
}
