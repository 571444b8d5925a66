#include "server/usage.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static void write_text(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

Test(usage, the_lowest_limit_on_the_way_to_the_own_control_group_counts)
{
    char root[] = "/tmp/leveret-groups-XXXXXX";
    cr_assert(mkdtemp(root) && chdir(root) == 0 && mkdir("slice", 0700) == 0 && mkdir("slice/unit", 0700) == 0);
    write_text("slice/memory.max", "2000\n");
    write_text("slice/unit/memory.max", "max\n");
    cr_expect_eq(usage_group_limit(root, BYTES("1:cpu:/other\n0::/slice/unit\n")), 2000);
    write_text("slice/unit/memory.max", "1000\n");
    cr_expect_eq(usage_group_limit(root, BYTES("0::/slice/unit\n")), 1000);
    cr_expect_eq(usage_group_limit(root, BYTES("0::/\n")), UINT64_MAX);
    write_text("memory.max", "3000\n");
    cr_expect_eq(usage_group_limit(root, BYTES("")), 3000);

    const char *const made[] = {"memory.max", "slice/unit/memory.max", "slice/unit", "slice/memory.max", "slice", root};
    for (size_t i = 0; i < LENGTH(made); i++)
        cr_expect_eq(remove(made[i]), 0);
}

Test(usage, a_limit_of_version_1_is_read_from_the_own_control_group)
{
    char root[] = "/tmp/leveret-groups-XXXXXX";
    cr_assert(mkdtemp(root) && chdir(root) == 0 && mkdir("memory", 0700) == 0 && mkdir("memory/unit", 0700) == 0);
    write_text("memory/memory.limit_in_bytes", "9000\n");
    write_text("memory/unit/memory.limit_in_bytes", "1000\n");
    cr_expect_eq(usage_group_limit(root, BYTES("5:cpu:/other\n4:memory:/unit\n0::/\n")), 1000);
    cr_expect_eq(usage_group_limit(root, BYTES("4:cpu,memory:/unit/below\n")), 1000);
    /* A container is told its group's name on the host, but has that group mounted as the root. */
    cr_expect_eq(usage_group_limit(root, BYTES("5:cpu:/unit\n4:memory:/docker/1f\n")), 9000);

    const char *const made[] = {"memory/unit/memory.limit_in_bytes", "memory/unit", "memory/memory.limit_in_bytes",
                                "memory", root};
    for (size_t i = 0; i < LENGTH(made); i++)
        cr_expect_eq(remove(made[i]), 0);
}
