#include "core/base/percent.h"

#include "support/literals.h"

Test(percent, only_unreserved_characters_stay)
{
    uint8_t space[64];
    uint8_t *end = percent_encode(space, BYTES("azAZ09-._~ /%@[`{\0\xE1"));
    assert_bytes(((struct bytes){space, (size_t)(end - space)}), BYTES("azAZ09-._~%20%2F%25%40%5B%60%7B%00%E1"));
}

Test(percent, decoding_is_strict_and_bounded)
{
    uint8_t space[4];
    struct bytes decoded;
    cr_assert(percent_decode(BYTES("%2f%2F+a"), space, sizeof space, &decoded));
    assert_bytes(decoded, BYTES("//+a"));
    const char *bad[] = {"%", "%2", "%2g", "%G0", "%@0", "12345"};
    for (size_t i = 0; i < LENGTH(bad); i++)
        cr_assert_not(percent_decode(bytes_of(bad[i]), space, sizeof space, &decoded), "%s", bad[i]);
}
