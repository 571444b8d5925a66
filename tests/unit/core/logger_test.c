#include "core/base/logger.h"

#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <stdio.h>
#include <string.h>

TestSuite(logger, .init = cr_redirect_stderr);

Test(logger, lines_are_filtered_and_cannot_be_forged)
{
    logger_set_level(LOGGER_WARNING);
    logger_info("hidden");
    logger_warning("name %s", "a\nb\x7F");
    char line[128];
    cr_assert_not_null(fgets(line, sizeof line, cr_get_redirected_stderr()));
    cr_assert_str_eq(line + strlen("2000-01-01T00:00:00.000"), "Z [warning] name a\\x0ab\\x7f\n");
}

Test(logger, a_long_text_of_control_characters_is_cut)
{
    static char text[5000], line[4 * sizeof text];
    memset(text, '\1', sizeof text - 1);
    logger_error("%s", text);
    cr_assert_not_null(fgets(line, sizeof line, cr_get_redirected_stderr()));
    cr_assert_str_eq(line + strlen(line) - 5, "\\x01\n");
}

Test(logger, a_fatal_fault_exits, .exit_code = EXIT_FAILURE)
{
    logger_fatal("the end");
}
