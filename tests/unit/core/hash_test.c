#include "core/base/hash.h"

#include <criterion/criterion.h>

#include "support/seeded.h"

struct item {
    uint8_t key[4];
    bool present;
    struct hash_link link;
};

Test(hash, agrees_with_flags_through_growth_and_removal)
{
    static struct item items[2000];
    struct hash_table table = {0};
    struct seeded random = {1};
    size_t count = 0;
    for (int round = 0; round < 100000; round++) {
        struct item *item = &items[seeded_below(&random, LENGTH(items))];
        put_u32(item->key, (uint32_t)(item - items));
        struct bytes key = {item->key, sizeof item->key};
        if (HASH_FIND(&table, key, struct item, link) != (item->present ? item : NULL) ||
            hash_find_hashed(&table, key, hash_bytes(key)) != hash_find(&table, key))
            cr_assert_fail("round %d", round);
        if (item->present)
            hash_remove(&table, &item->link);
        else
            hash_add(&table, &item->link, key);
        item->present = !item->present;
        count = item->present ? count + 1 : count - 1;
    }
    cr_assert_eq(table.count, count);

    HASH_EACH (item, &table, struct item, link) {
        cr_assert(item->present);
        item->present = false;
        hash_remove(&table, &item->link);
        count--;
    }
    cr_assert(count == 0 && table.buckets == NULL);
}

Test(hash, every_byte_and_the_size_count)
{
    uint8_t key[24] = {0};
    for (size_t size = 1; size <= sizeof key; size++) {
        uint64_t plain = hash_bytes((struct bytes){key, size});
        cr_assert_neq(plain, hash_bytes((struct bytes){key, size - 1}));
        for (size_t i = 0; i < size; i++) {
            key[i] = 0x80;
            cr_assert_neq(plain, hash_bytes((struct bytes){key, size}));
            key[i] = 0;
        }
    }
}

Test(hash, a_scan_meets_each_lasting_item_once_while_the_table_grows)
{
    enum { LASTING = 100, ALL = 2000 };
    static struct scanned {
        struct hash_link link;
        uint64_t id;
        unsigned visits;
    } scanned[ALL];
    struct hash_table growing = {0};
    uint32_t cursor = 0;
    uint64_t count = 0;
    do {
        for (uint64_t end = count ? MIN(count + 20, ALL) : LASTING; count < end; count++) {
            scanned[count].id = count;
            hash_add(&growing, &scanned[count].link, hash_key_u64(&scanned[count].id));
        }
        for (struct hash_link *link = hash_scan(&growing, &cursor); link; link = link->next)
            CONTAINER_OF(link, struct scanned, link)->visits++;
    } while (cursor != 0);
    cr_assert_eq(count, ALL);
    for (size_t i = 0; i < ALL; i++)
        cr_assert(scanned[i].visits == 1 || (i >= LASTING && scanned[i].visits == 0));
    hash_free(&growing);
}
