#include "core/base/id_table.h"

#include <criterion/criterion.h>

#include "support/seeded.h"

struct item {
    struct roster_item head;
    uint64_t square;
};

static void add(struct roster *roster, uint64_t id)
{
    ((struct item *)roster_add(roster, id))->square = id * id;
}

Test(roster, agrees_with_flags)
{
    static bool present[20000];
    struct roster roster = ROSTER_OF(struct item);
    struct seeded random = {1};
    for (uint64_t next = 0; next < LENGTH(present);) {
        if (next == 0 || seeded_one_in(&random, 4)) {
            add(&roster, next);
            present[next++] = true;
        }
        uint64_t id = next - 1 - seeded_below(&random, MIN(next, 100)), following = id;
        while (following < next && !present[following])
            following++;
        struct item *found = roster_find(&roster, id), *from = roster_from(&roster, id);
        if (found != (present[id] ? from : NULL) || (from ? roster_id(from) : next) != following ||
            (found && found->square != id * id))
            cr_assert_fail("id %zu", (size_t)id);
        if (found)
            roster_remove(&roster, found);
        present[id] = false;
    }
    cr_assert_null(roster_find(&roster, UINT64_MAX));
    roster_free(&roster);
}

Test(roster, an_item_that_stays_pins_little)
{
    struct roster roster = ROSTER_OF(struct item);
    add(&roster, 1);
    for (uint64_t id = 2; id < 10000; id++) {
        add(&roster, id);
        roster_remove(&roster, roster_find(&roster, id));
    }
    cr_assert(roster.count == 1 && roster_id(roster_first(&roster)) == 1);
    cr_assert_leq(roster.items.capacity, 32);
    roster_free(&roster);
}
