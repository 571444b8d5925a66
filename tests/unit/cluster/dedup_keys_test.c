#include "cluster/dedup_keys.h"

#include <criterion/criterion.h>

enum { WINDOW = 1000 };

static struct loop loop;
static struct dedup_keys_pool pool;

static void set_up(void)
{
    loop_init(&loop);
    loop.wall = 5000;
    pool = (struct dedup_keys_pool){.loop = &loop};
    list_init(&pool.members);
}

static void tear_down(void)
{
    cr_expect_eq(pool.count, 0);
    loop_free(&loop);
}

TestSuite(seen, .init = set_up, .fini = tear_down);

static struct digest key(uint64_t number)
{
    return hash_digest(hash_key_u64(&number));
}

static struct dedup_keys *filled(uint64_t count)
{
    struct dedup_keys *seen = dedup_keys_create(&pool, "a queue");
    dedup_keys_set_window(seen, WINDOW);
    for (uint64_t i = 0; i < count; i++)
        dedup_keys_add(seen, key(i), loop.wall);
    return seen;
}

Test(seen, a_full_queue_forgets_its_oldest_keys_and_counts_them)
{
    struct dedup_keys *seen = filled(DEDUP_KEYS_MAX + 10);
    cr_expect_eq(pool.evicted, 10);
    uint64_t wrong = 0;
    for (uint64_t i = 0; i < DEDUP_KEYS_MAX + 20; i++)
        wrong += dedup_keys_has(seen, key(i), WINDOW) != (i >= 10 && i < DEDUP_KEYS_MAX + 10);
    cr_expect_eq(wrong, 0);

    loop.wall += WINDOW + 1;
    dedup_keys_add(seen, key(0), loop.wall);
    cr_expect_eq(pool.evicted, 10);
    cr_expect_eq(pool.count, 1);
    cr_expect(dedup_keys_has(seen, key(0), WINDOW));
    dedup_keys_destroy(seen);
}

Test(seen, a_full_node_takes_from_its_largest_queue)
{
    struct dedup_keys *large = filled(5000);
    const uint64_t elsewhere = DEDUP_NODE_KEYS_MAX - 5005;
    pool.count += elsewhere;
    struct dedup_keys *small = filled(10);
    cr_expect_gt(pool.evicted, 0);
    cr_expect_leq(pool.count, DEDUP_NODE_KEYS_MAX);
    cr_expect(dedup_keys_has(small, key(0), WINDOW) && dedup_keys_has(large, key(4999), WINDOW));
    cr_expect_not(dedup_keys_has(large, key(0), WINDOW));
    pool.count -= elsewhere;
    dedup_keys_destroy(large);
    dedup_keys_destroy(small);
}

Test(seen, a_snapshot_keeps_the_time_of_each_key)
{
    struct dedup_keys *seen = filled(3), *copy = dedup_keys_create(&pool, "a copy");
    loop.wall += WINDOW;
    dedup_keys_add(seen, key(3), loop.wall);
    struct buffer saved = {0};
    dedup_keys_save(seen, &saved);
    cr_assert(dedup_keys_restore(copy, buffer_bytes(&saved)));
    cr_expect(dedup_keys_has(copy, key(2), WINDOW));
    loop.wall++;
    cr_expect_not(dedup_keys_has(copy, key(2), WINDOW));
    cr_expect(dedup_keys_has(copy, key(3), WINDOW));
    saved.size--;
    cr_expect_not(dedup_keys_restore(copy, buffer_bytes(&saved)));
    buffer_free(&saved);
    dedup_keys_destroy(seen);
    dedup_keys_destroy(copy);
}
