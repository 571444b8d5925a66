#include "core/message/table.h"

#include "support/literals.h"

Test(table, entries_have_their_wire_form)
{
    struct buffer out = {0};
    table_add_string(&out, BYTES("s"), BYTES("v"));
    size_t start = table_begin(&out, BYTES("n"), FIELD_TABLE);
    table_add_boolean(&out, BYTES("y"), true);
    buffer_end_long(&out, start);
    table_add_u64(&out, BYTES("t"), FIELD_TIMESTAMP, 1);
    assert_bytes(literal_keep(&out), BYTES("\1sS\0\0\0\1v\1nF\0\0\0\4\1yt\1\1tT\0\0\0\0\0\0\0\1"));
}

Test(table, any_cut_or_unknown_type_is_malformed)
{
    struct bytes table = TABLE(ENTRY("k", field_array(ARRAY(field_string("v"), FIELD(FIELD_DECIMAL, "\1\0\0\0\2")))));
    cr_assert_eq(table_check(table), TABLE_VALID);
    for (size_t size = 1; size < table.size; size++)
        cr_assert_eq(table_check((struct bytes){table.data, size}), TABLE_MALFORMED, "%zu", size);
    cr_assert_eq(table_check(TABLE(ENTRY("k", field_array(BYTES("?"))))), TABLE_MALFORMED);
}

Test(table, nesting_is_bounded)
{
    struct bytes table = NO_TABLE;
    for (int depth = 1; depth <= TABLE_DEPTH_MAX; depth++) {
        cr_assert_eq(table_check(table), TABLE_VALID);
        table = TABLE(ENTRY("k", field_table(table)));
    }
    cr_assert_eq(table_check(table), TABLE_TOO_DEEP);
}

Test(table, repeated_keys_keep_their_order_and_the_first_counts)
{
    struct table_entry a = ENTRY("a", field_int(1)), b = ENTRY("b", field_int(3)), b_again = ENTRY("b", field_int(2));
    struct buffer out = {0};
    table_add_sorted(&out, TABLE(b, b_again, a));
    struct bytes sorted = literal_keep(&out);
    assert_bytes(sorted, TABLE(a, b, b_again));
    struct field found;
    cr_assert(table_find(sorted, BYTES("b"), &found) && field_equal(found, b.field));
    cr_assert_not(table_find(sorted, BYTES("c"), &found));
    table_add_merged(&out, TABLE(b, a, b), TABLE(b_again));
    assert_bytes(literal_keep(&out), TABLE(a, b_again));
}

Test(table, integers_of_every_width_keep_their_sign)
{
    const struct {
        struct field field;
        int64_t value;
    } cases[] = {
        {FIELD(FIELD_INT8, "\xFE"), -2},
        {FIELD(FIELD_UINT8, "\xFE"), 254},
        {FIELD(FIELD_INT16, "\xFF\xFE"), -2},
        {FIELD(FIELD_UINT16, "\xFF\xFE"), 65534},
        {FIELD(FIELD_INT32, "\xFF\xFF\xFF\xFE"), -2},
        {FIELD(FIELD_UINT32, "\xFF\xFF\xFF\xFE"), 4294967294},
        {FIELD(FIELD_INT64_SPEC, "\x80\0\0\0\0\0\0\0"), INT64_MIN},
    };
    int64_t value;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        cr_assert(field_to_integer(cases[i].field, &value) && value == cases[i].value, "%zu", i);
        cr_assert(field_equal(cases[i].field, field_long(value)));
    }
    cr_assert_not(field_to_integer(field_timestamp(1), &value));
}

Test(table, fields_compare_within_their_class)
{
    cr_assert(field_equal(FIELD(FIELD_FLOAT, "\x3F\xC0\0\0"), FIELD(FIELD_DOUBLE, "\x3F\xF8\0\0\0\0\0\0")));
    cr_assert(field_equal(FIELD(FIELD_BOOLEAN, "\1"), FIELD(FIELD_BOOLEAN, "\2")));
    cr_assert_not(field_equal(FIELD(FIELD_BOOLEAN, "\1"), FIELD(FIELD_UINT8, "\1")));
    cr_assert_not(field_equal(field_string("1"), field_int(1)));
    cr_assert_not(field_equal(field_array(NO_TABLE), field_table(NO_TABLE)));
}

Test(table, fields_print_plainly)
{
    const struct field fields[] = {
        field_int(-1),         FIELD(FIELD_FLOAT, "\x3F\xC0\0\0"), FIELD(FIELD_DECIMAL, "\1\0\0\0\x0F"),
        field_string("text"),  FIELD(FIELD_BOOLEAN, "\0"),         FIELD(FIELD_VOID, ""),
        field_table(NO_TABLE),
    };
    struct buffer out = {0};
    for (size_t i = 0; i < LENGTH(fields); i++) {
        field_format(&out, fields[i]);
        buffer_add_u8(&out, ' ');
    }
    assert_bytes(literal_keep(&out), BYTES("-1 1.5 15e-1 text false undefined ... "));
}
