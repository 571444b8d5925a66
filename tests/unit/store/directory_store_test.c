#include "store/object/directory_store.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/captured_log.h"
#include "support/objects.h"

static struct object_bench bench;
static char directory[] = "/tmp/leveret-objects-XXXXXX";

static void set_up(void)
{
    cr_assert(mkdtemp(directory) && chdir(directory) == 0);
    reactor_open(&bench.reactor);
    cr_assert(directory_store_create("new/root"));
    bench.store = directory_store_open(&bench.reactor, "new/root");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position)
{
    return remove(path);
}

static void tear_down(void)
{
    objects_close(&bench);
    nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

TestSuite(directory_store, .init = set_up, .fini = tear_down);

static void create_file(const char *path)
{
    cr_assert_eq(close(creat(path, 0600)), 0);
}

static const char *listing(const char *prefix, const char *after)
{
    cr_assert_eq(objects_list(&bench, prefix, after), ERROR_NONE, "%s", bench.last->err.text);
    return objects_listed(bench.last);
}

Test(directory_store, a_put_of_many_slices_is_read_in_ranges)
{
    enum { COUNT = 3000 };
    struct object_request *put = object_put(object_name_of("a/b/c"));
    for (int i = COUNT; i-- > 0;)
        object_put_prepend(put, bytes_of(object_name_of("%04d", i).text));
    cr_assert_eq(objects_try(&bench, put), ERROR_NONE);
    cr_assert_eq(objects_get(&bench, "a/b/c", 4 * COUNT - 8, 8), ERROR_NONE);
    cr_assert_arr_eq(bench.last->block->data, "29982999", 8);
    cr_assert_eq(objects_get(&bench, "a/b/c", 4 * COUNT - 8, 9), ERROR_INVALID);
    cr_assert_eq(objects_get(&bench, "a/b/c", UINT64_MAX, 1), ERROR_INVALID);
    cr_assert_eq(objects_get(&bench, "a/b/d", 0, 1), ERROR_NOT_FOUND);
    cr_assert_eq(objects_get(&bench, "a/b", 0, 1), ERROR_NOT_FOUND);
    cr_assert_str_eq(listing("a/", ""), "a/b/c ");
    const struct listed_object *object = ring_first(&bench.last->listed);
    cr_assert(object->size == 4 * COUNT && object->modified > UINT64_C(1700000000000));
}

Test(directory_store, a_listing_is_in_the_order_of_whole_names)
{
    static const char *const names[] = {"p/a0", "p/a/z", "p/a-b", "p/a.c/d", "p/b", "q/a"};
    for (size_t i = 0; i < LENGTH(names); i++)
        cr_assert_eq(objects_put(&bench, names[i], ""), ERROR_NONE);
    create_file("new/root/p/b.part-00ff");
    char *too_long = xformat("new/root/p/%0200d", 0);
    create_file(too_long);
    free(too_long);
    cr_assert_str_eq(listing("p/", ""), "p/a-b p/a.c/d p/a/z p/a0 p/b p/b.part-00ff ");
    cr_assert_str_eq(listing("p/", "p/a/y"), "p/a/z p/a0 p/b p/b.part-00ff ");
    cr_assert_str_eq(listing("", "p/b"), "p/b.part-00ff q/a ");
    cr_assert_str_eq(listing("none/", ""), "");
    cr_assert_not(bench.last->is_truncated);
}

Test(directory_store, a_long_listing_has_pages_even_after_many_empty_directories)
{
    enum { COUNT = 2500 };
    cr_assert_eq(mkdir("new/root/p", 0700), 0);
    for (int i = 0; i < COUNT; i++) {
        cr_assert_eq(mkdir(object_name_of("new/root/p/empty%d", i).text, 0700), 0);
        create_file(object_name_of("new/root/p/file%04d", i).text);
    }
    int count = 0;
    for (struct object_name after = {0}; count < COUNT; after = bench.last->resume) {
        listing("p/", after.text);
        cr_assert_eq(bench.last->listed.count, (uint32_t)MIN(COUNT - count, OBJECT_LIST_MAX));
        RING_EACH (object, &bench.last->listed, struct listed_object)
            cr_assert_eq(strcmp(object->name.text, object_name_of("p/file%04d", count++).text), 0);
        cr_assert_eq(bench.last->is_truncated, count < COUNT);
    }
}

Test(directory_store, a_delete_removes_empty_parents_but_not_the_root)
{
    cr_assert(!objects_put(&bench, "a/b/c", "1") && !objects_put(&bench, "a/d", "1"));
    cr_assert(!objects_delete(&bench, "a/b/c") && !objects_delete(&bench, "a/b/c"));
    cr_assert(access("new/root/a/b", F_OK) != 0 && access("new/root/a/d", F_OK) == 0);
    cr_assert_eq(objects_delete(&bench, "a/d"), ERROR_NONE);
    cr_assert(access("new/root/a", F_OK) != 0 && access("new/root", F_OK) == 0);
}

Test(directory_store, a_put_survives_deletes_that_remove_its_directories)
{
    for (int round = 0; round < 100; round++) {
        for (int i = 0; i < 6; i++) {
            struct object_request *other =
                object_store_try(bench.store, object_delete(object_name_of("a/b/c/x")), NULL);
            object_request_release(&other);
        }
        cr_assert_eq(objects_put(&bench, "a/b/c/d", "1"), ERROR_NONE, "%s", bench.last->err.text);
        cr_assert(!objects_get(&bench, "a/b/c/d", 0, 1) && !objects_delete(&bench, "a/b/c/d"));
    }
}

Test(directory_store, without_its_root_the_store_is_unavailable)
{
    cr_assert(!objects_put(&bench, "a/b", "1") && rename("new/root", "away") == 0);
    cr_assert_eq(objects_put(&bench, "a/c", "1"), ERROR_UNAVAILABLE);
    cr_assert_eq(objects_get(&bench, "a/b", 0, 1), ERROR_UNAVAILABLE);
    cr_assert_eq(objects_list(&bench, "a/", ""), ERROR_UNAVAILABLE);
    cr_assert_eq(objects_delete(&bench, "a/b"), ERROR_UNAVAILABLE);
    cr_assert(access("new/root", F_OK) != 0 && rename("away", "new/root") == 0);
    cr_assert_eq(objects_get(&bench, "a/b", 0, 1), ERROR_NONE);
}

Test(directory_store, an_empty_mount_point_is_not_taken_for_the_store)
{
    cr_assert(rename("new/root", "away") == 0 && mkdir("new/root", 0700) == 0);
    cr_assert_eq(objects_put(&bench, "a/c", "1"), ERROR_UNAVAILABLE);
    cr_assert_eq(objects_get(&bench, "a/b", 0, 1), ERROR_UNAVAILABLE);
    cr_assert_eq(objects_list(&bench, "a/", ""), ERROR_UNAVAILABLE);
    cr_assert_eq(objects_delete(&bench, "a/b"), ERROR_UNAVAILABLE);
    assert_contains(bench.last->err.text, "new/root/leveret-store");
    create_file("new/root/leveret-store");
    cr_assert_str_eq(listing("", ""), "");
}

Test(directory_store, a_root_that_cannot_be_created_is_logged)
{
    create_file("file");
    object_store_close(bench.store);
    captured_log_begin();
    cr_assert_not(directory_store_create("file/root"));
    bench.store = directory_store_open(&bench.reactor, "file/root");
    assert_contains(captured_log_end(), "cannot create the object store's directory file/root");
    cr_assert_eq(objects_get(&bench, "a", 0, 1), ERROR_UNAVAILABLE);
}

Test(directory_store, no_name_leads_out_of_the_root)
{
    create_file("new/outside");
    cr_assert_eq(objects_delete(&bench, "../outside"), ERROR_INVALID);
    cr_assert_eq(objects_delete(&bench, object_name_of("%s/new/outside", directory).text), ERROR_INVALID);
    cr_assert_eq(access("new/outside", F_OK), 0);
}
