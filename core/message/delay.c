#include "core/message/delay.h"

#include "core/message/table.h"

#define DELAY_KEY BYTES("x-delay")
#define DELAY_MAX (UINT64_C(100) * 365 * 24 * 3600 * 1000)

uint64_t delay_of(const struct message *message)
{
    struct field field;
    int64_t integer;
    double fraction;
    uint64_t digits;
    if (!table_find(message_headers(message), DELAY_KEY, &field))
        return 0;
    if (field_to_integer(field, &integer))
        return integer > 0 ? MIN((uint64_t)integer, DELAY_MAX) : 0;
    if (field_to_double(field, &fraction))
        return fraction >= 1 ? (uint64_t)MIN(fraction, (double)DELAY_MAX) : 0;
    bool is_text = field.type == FIELD_STRING || field.type == FIELD_BINARY;
    return is_text && bytes_to_u64(field.value, &digits) ? MIN(digits, DELAY_MAX) : 0;
}

struct message *delay_mark_elapsed(const struct message *message)
{
    uint64_t delay = delay_of(message);
    uint8_t wire[sizeof delay];
    put_u64(wire, 0 - delay);
    struct field negated = {FIELD_INT64, {wire, sizeof wire}};
    /* Typed clients expect the plugin's 32 bits. */
    if (delay <= INT32_MAX)
        negated = (struct field){FIELD_INT32, bytes_skip(negated.value, sizeof(int32_t))};
    struct buffer headers = {0};
    table_add(&headers, DELAY_KEY, negated);
    struct message *edited = message_with_headers(message, buffer_bytes(&headers));
    edited->flags |= message->flags & (MESSAGE_DEAD_LETTERED | MESSAGE_IGNORES_CC);
    buffer_free(&headers);
    return edited;
}
