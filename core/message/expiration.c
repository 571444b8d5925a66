#include "core/message/expiration.h"

bool expiration_parse(struct bytes text, uint64_t *ttl, struct error *err)
{
    bool negative = bytes_start_with(text, BYTES("-"));
    struct bytes digits = bytes_skip(text, negative || bytes_start_with(text, BYTES("+")));
    const char *fault = NULL;
    if (digits.size == 0 || digits.data[0] < '0' || digits.data[0] > '9')
        fault = "no_integer";
    else if (!bytes_to_u64(digits, ttl))
        fault = "not a number of milliseconds";
    else if (negative && *ttl > 0)
        fault = "it is negative";
    else if (*ttl > TTL_MAX)
        fault = "it is more than ten years";
    return !fault || error_set(err, ERROR_INVALID, "invalid expiration '%.*s': %s", BYTES_ARGS(text), fault);
}

uint64_t expiration_of(const struct message *message)
{
    if (!(message->flags & MESSAGE_HAS_EXPIRATION))
        return UINT64_MAX;
    struct properties properties;
    struct error invalid;
    uint64_t ttl;
    message_decode_properties(message, &properties);
    return expiration_parse(properties_get(&properties, PROPERTY_EXPIRATION), &ttl, &invalid) ? ttl : UINT64_MAX;
}
