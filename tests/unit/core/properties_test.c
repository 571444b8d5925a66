#include "core/message/properties.h"

#include "support/literals.h"

/* Content type, headers, delivery mode, timestamp and cluster id. */
#define WIRE BYTES("\xB0\x44\1j\0\0\0\3\1kV\2\0\0\0\0\0\0\0\7\0")

Test(properties, decode_and_encode_are_inverse)
{
    struct properties properties;
    cr_assert(properties_decode(&properties, WIRE));
    assert_bytes(properties_get(&properties, PROPERTY_CONTENT_TYPE), BYTES("j"));
    assert_bytes(properties_get(&properties, PROPERTY_HEADERS), BYTES("\1kV"));
    assert_bytes(properties_get(&properties, PROPERTY_TIMESTAMP), field_timestamp(7).value);
    cr_assert(properties_have(&properties, PROPERTY_CLUSTER_ID) && !properties_have(&properties, PROPERTY_PRIORITY));
    struct buffer out = {0};
    properties_encode(&properties, &out);
    assert_bytes(literal_keep(&out), WIRE);

    properties_clear(&properties, PROPERTY_HEADERS);
    properties_clear(&properties, PROPERTY_TIMESTAMP);
    properties_set(&properties, PROPERTY_PRIORITY, BYTES("\5"));
    properties_encode(&properties, &out);
    assert_bytes(literal_keep(&out), BYTES("\x98\4\1j\2\5\0"));
}

Test(properties, missing_or_extra_bytes_and_unknown_flags_are_refused)
{
    struct properties properties;
    for (size_t size = 0; size < WIRE.size; size++)
        cr_assert_not(properties_decode(&properties, (struct bytes){WIRE.data, size}), "%zu", size);
    cr_assert_not(properties_decode(&properties, BYTES("\0\0?")));
    cr_assert_not(properties_decode(&properties, BYTES("\0\1")));
    cr_assert_not(properties_decode(&properties, BYTES("\0\2")));
}
