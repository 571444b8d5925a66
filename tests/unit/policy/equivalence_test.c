#include "policy/equivalence.h"

#include "support/literals.h"

static bool compare(struct field received, struct field current, struct error *err)
{
    return equivalent_argument(BYTES("k"), TABLE(ENTRY("k", received)), TABLE(ENTRY("k", current)), "X", err);
}

Test(equivalence, integers_compare_by_value)
{
    struct error err;
    cr_assert(compare(FIELD(FIELD_UINT8, "\7"), field_long(7), &err));
    cr_assert_not(compare(field_string("a"), field_int(1), &err));
    assert_error(&err, ERROR_INVALID, "inequivalent arg 'k' for X: received 'a' but current is '1'");
}

Test(equivalence, the_type_is_named_when_one_side_is_absent)
{
    struct error err;
    struct bytes table = TABLE(ENTRY("k", FIELD(FIELD_BOOLEAN, "\1")));
    cr_assert(equivalent_argument(BYTES("other"), table, NO_TABLE, "X", &err));
    cr_assert_not(equivalent_argument(BYTES("k"), table, NO_TABLE, "X", &err));
    assert_error(&err, ERROR_INVALID,
                 "inequivalent arg 'k' for X: received the value 'true' of type 'bool' but current is none");
}

Test(equivalence, words_and_flags)
{
    struct error err;
    cr_assert(equivalent_flag("internal", true, true, "X", &err));
    cr_assert_not(equivalent_word("type", BYTES("topic"), BYTES("direct"), "X", &err));
    assert_error(&err, ERROR_INVALID, "inequivalent arg 'type' for X: received 'topic' but current is 'direct'");
}
