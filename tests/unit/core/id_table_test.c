#include "core/base/id_table.h"

#include <criterion/criterion.h>

#include "support/seeded.h"

struct item {
    struct id_table_item head;
    uint64_t square;
};

static void add(struct id_table *table, uint64_t id)
{
    ((struct item *)id_table_add(table, id))->square = id * id;
}

Test(table, agrees_with_flags)
{
    static bool present[20000];
    struct id_table table = ID_TABLE_OF(struct item);
    struct seeded random = {1};
    for (uint64_t next = 0; next < LENGTH(present);) {
        if (next == 0 || seeded_one_in(&random, 4)) {
            add(&table, next);
            present[next++] = true;
        }
        uint64_t id = next - 1 - seeded_below(&random, MIN(next, 100)), following = id;
        while (following < next && !present[following])
            following++;
        struct item *found = id_table_find(&table, id), *from = id_table_from(&table, id);
        if (found != (present[id] ? from : NULL) || (from ? id_table_id(from) : next) != following ||
            (found && found->square != id * id))
            cr_assert_fail("id %zu", (size_t)id);
        if (found)
            id_table_remove(&table, found);
        present[id] = false;
    }
    cr_assert_null(id_table_find(&table, UINT64_MAX));
    id_table_free(&table);
}

Test(table, an_item_that_stays_pins_little)
{
    struct id_table table = ID_TABLE_OF(struct item);
    add(&table, 1);
    for (uint64_t id = 2; id < 10000; id++) {
        add(&table, id);
        id_table_remove(&table, id_table_find(&table, id));
    }
    cr_assert(table.count == 1 && id_table_id(id_table_first(&table)) == 1);
    cr_assert_leq(table.items.capacity, 32);
    id_table_free(&table);
}

Test(id_table, a_large_table_shrinks_only_when_nearly_empty_and_keeps_its_items)
{
    enum { COUNT = 256 * 1024, LEFT = 1000 };
    struct id_table table = ID_TABLE_OF(struct id_table_item);
    for (uint64_t id = 0; id < COUNT; id++)
        id_table_add(&table, id);
    id_table_shrink(&table);
    cr_assert_eq(table.items.capacity, COUNT);
    while (table.count > LEFT)
        id_table_remove(&table, id_table_first(&table));
    id_table_shrink(&table);
    cr_assert_lt(table.items.capacity, COUNT / 16);
    for (uint64_t id = COUNT - LEFT; id < COUNT; id++)
        cr_assert_not_null(id_table_find(&table, id));
    id_table_free(&table);
}
