/* JSON as the API reads and writes it. */
#include "core/json/document.h"

#include "core/json/fields.h"
#include "support/literals.h"

static struct error err;

/* Takes over the value. */
static void assert_written(json_t *value, const char *expected)
{
    struct buffer text = {0};
    cr_assert_not_null(value, "%s", err.text);
    document_write(&text, value);
    json_decref(value);
    assert_bytes(literal_keep(&text), bytes_of(expected));
}

Test(document, what_editors_and_people_add_is_passed_over)
{
    assert_written(document_parse(BYTES("\xEF\xBB\xBF {\r\n\"a\":\xC2\xA0[1, /* \"two\" */ 3], // \" \r\n"
                                        "\"b\": \"# \\\" // \xC2\xA0\" # last\r\n}  # the end"),
                                  &err),
                   "{\"a\":[1,3],\"b\":\"# \\\" // \xC2\xA0\"}");
}

Test(document, a_fault_is_placed)
{
    cr_assert_null(document_parse(BYTES("/* one\ntwo */ {\n\"a\": 1,\n}"), &err));
    cr_assert_not_null(strstr(err.text, "at line 4, column 1"), "%s", err.text);
    cr_assert_null(document_parse(BYTES("{} /* open"), &err));
    cr_assert_null(document_parse(BYTES("\"open\\"), &err));
    cr_assert_null(document_parse(BYTES("\xFF\xFE{\0}\0"), &err));
    cr_assert_not_null(strstr(err.text, "UTF-16"));
}

Test(document, json_comes_back_from_a_field_table)
{
    static const char text[] = "{\"s\":\"a\\u0000b\",\"i\":-9007199254740993,\"r\":0.1,\"l\":[true,null,{\"k\":[]}]}";
    json_t *outer = json_pack("{so}", "arguments", document_parse(bytes_of(text), &err));
    struct fields in = fields_of(outer, &err);
    struct buffer space = {0};
    struct bytes table = fields_table(&in, "arguments", &space);
    cr_assert(!in.failed && table_check(table) == TABLE_VALID);
    assert_written(table_to_json(table), text);
    buffer_free(&space);
    json_decref(outer);
}

Test(document, any_field_table_becomes_valid_json)
{
    assert_written(
        table_to_json(TABLE(ENTRY("k\xFF", field_string("\xFF")), {BYTES("a\0b"), FIELD(FIELD_DECIMAL, "\2\0\0\0\x7B")},
                            ENTRY("n", FIELD(FIELD_FLOAT, "\x7F\xC0\0\0")), ENTRY("n", field_int(2)))),
        "{\"k\xEF\xBF\xBD\":\"Not UTF-8, base64 is: /w==\",\"a\xEF\xBF\xBD"
        "b\":1.23,\"n\":\"NaN\"}");
}

Test(document, the_greatest_double_is_not_rounded_past_what_parsers_take)
{
    assert_written(table_to_json(TABLE(ENTRY("d", FIELD(FIELD_DOUBLE, "\x7F\xEF\xFF\xFF\xFF\xFF\xFF\xFF")))),
                   "{\"d\":1.7976931348623157e308}");
}
