#include "core/base/error.h"

#include "support/literals.h"

Test(error, a_text_can_wrap_itself)
{
    struct error err;
    cr_assert_not(error_set(&err, ERROR_SYNTAX, "cause %d", 1));
    error_format(&err, ERROR_NOT_FOUND, "place: %s", err.text);
    assert_error(&err, ERROR_NOT_FOUND, "place: cause 1");
    cr_assert_eq(err.code, ERROR_NOT_FOUND);
}

Test(error, a_long_text_is_cut_between_characters)
{
    struct error err;
    int room = sizeof err.text - 1;
    error_format(&err, ERROR_NOT_FOUND, "%*s\xE2\x82\xAC", room - 2, "");
    cr_assert_eq(strlen(err.text), (size_t)room - 2);
    error_format(&err, ERROR_NOT_FOUND, "%*s\xE2\x82\xACmore", room - 3, "");
    cr_assert_eq(strlen(err.text), (size_t)room);
    cr_assert_eq(text_cut("short", 255), 5);
}
