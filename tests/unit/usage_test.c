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
