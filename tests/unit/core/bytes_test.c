#include "core/base/bytes.h"

#include "support/literals.h"

Test(bytes, a_prefix_sorts_first_and_nul_is_a_byte)
{
    cr_assert_lt(bytes_compare(BYTES("a"), BYTES("a\0")), 0);
    cr_assert_gt(bytes_compare(BYTES("\xFF"), BYTES("ab")), 0);
    cr_assert_eq(bytes_compare((struct bytes){0}, BYTES("")), 0);
    cr_assert_not(bytes_equal(BYTES("a\0b"), BYTES("a\0c")));
    cr_assert(bytes_start_with(BYTES("ab"), BYTES("a")) && !bytes_start_with(BYTES("a"), BYTES("ab")));
}

Test(bytes, a_copy_ends_with_nul)
{
    struct bytes copy = bytes_copy((struct bytes){(const uint8_t *)"abc", 2});
    cr_assert_eq(copy.size, 2);
    cr_assert_str_eq((const char *)copy.data, "ab");
    bytes_free(copy);
}

Test(bytes, numbers_are_digits_that_fit)
{
    uint64_t value;
    cr_assert(bytes_to_u64(BYTES("007"), &value) && value == 7);
    cr_assert(bytes_to_u64(BYTES("18446744073709551615"), &value) && value == UINT64_MAX);
    const char *bad[] = {"", "18446744073709551616", "184467440737095516150", "-1", "+1", " 1", "1:", "1/"};
    for (size_t i = 0; i < LENGTH(bad); i++)
        cr_assert_not(bytes_to_u64(bytes_of(bad[i]), &value), "%s", bad[i]);
}

Test(bytes, utf8_is_whole_shortest_and_in_range)
{
    cr_assert_eq(bytes_utf8_prefix(BYTES("\0\xC2\x80\xE2\x82\xAC\xF4\x8F\xBF\xBF")), 10);
    const char *bad[] = {"a\x80",         "a\xC1\xBF",         "a\xE0\x9F\xBF",     "a\xE2\x82", "a\xE2\x82z",
                         "a\xED\xA0\x80", "a\xF0\x8F\xBF\xBF", "a\xF4\x90\x80\x80", "a\xFF"};
    for (size_t i = 0; i < LENGTH(bad); i++)
        cr_assert_eq(bytes_utf8_prefix(bytes_of(bad[i])), 1, "%s", escaped(bytes_of(bad[i])));
}

Test(bytes, crc32_is_the_standard_one_and_continues)
{
    uint32_t crc = bytes_crc32(bytes_crc32(0, BYTES("1234")), (struct bytes){0});
    cr_assert_eq(bytes_crc32(crc, BYTES("56789")), 0xCBF43926);
}
