#include "core/base/buffer.h"

#include "support/literals.h"

Test(buffer, numbers_are_big_endian_and_scan_back)
{
    struct buffer out = {0};
    buffer_add_u8(&out, 1);
    buffer_add_u16(&out, 0x0203);
    buffer_add_u32(&out, 0x04050607);
    buffer_add_u64(&out, 0xF1F2F3F4F5F6F7F8);
    buffer_add_short(&out, BYTES("s"));
    buffer_add_long(&out, BYTES("l"));
    assert_bytes(buffer_bytes(&out), BYTES("\1\2\3\4\5\6\7\xF1\xF2\xF3\xF4\xF5\xF6\xF7\xF8\1s\0\0\0\1l"));

    struct scanner in = scanner_of(literal_keep(&out));
    cr_assert(scan_u8(&in) == 1 && scan_u16(&in) == 0x0203 && scan_u32(&in) == 0x04050607);
    cr_assert_eq(scan_u64(&in), 0xF1F2F3F4F5F6F7F8);
    assert_bytes(scan_short(&in), BYTES("s"));
    cr_assert_not(scanner_done(&in));
    assert_bytes(scan_long(&in), BYTES("l"));
    cr_assert(scanner_done(&in));
}

Test(buffer, a_size_is_filled_in_after_growth)
{
    struct buffer out = {0};
    size_t start = buffer_begin_long(&out);
    buffer_format(&out, "%1000s", "end");
    buffer_end_long(&out, start);
    cr_assert_eq(load_u32(out.data), 1000);
    buffer_consume(&out, 1001);
    assert_bytes(buffer_bytes(&out), BYTES("end"));
    buffer_free(&out);
}

Test(buffer, varints_of_every_length_scan_back)
{
    struct buffer out = {0};
    buffer_add_varint(&out, 300);
    assert_bytes(buffer_bytes(&out), BYTES("\xAC\2"));
    for (unsigned shift = 0; shift < 64; shift++) {
        out.size = 0;
        buffer_add_varint(&out, UINT64_MAX >> shift);
        cr_assert_eq(out.size, (64 - shift + 6) / 7);
        struct scanner in = scanner_of(buffer_bytes(&out));
        cr_assert(scan_varint(&in) == UINT64_MAX >> shift && scanner_done(&in));
    }
    buffer_free(&out);
}

Test(scanner, failure_gives_zeros_and_stays)
{
    struct scanner in = scanner_of(BYTES("\1\2\3"));
    cr_assert(scan_u32(&in) == 0 && scan_u8(&in) == 0 && in.failed && !scanner_done(&in));
    in = scanner_of(BYTES("\xFF\xFF\xFF\xFFxyz"));
    cr_assert(scan_long(&in).size == 0 && in.failed);
}

Test(scanner, a_varint_that_is_cut_or_too_large_fails)
{
    const struct bytes bad[] = {BYTES("\x80"), BYTES("\x80\x80\x80\x80\x80\x80\x80\x80\x80\2"),
                                BYTES("\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\1")};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        struct scanner in = scanner_of(bad[i]);
        scan_varint(&in);
        cr_assert(in.failed, "%s", escaped(bad[i]));
    }
}
