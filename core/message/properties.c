#include "core/message/properties.h"

#include "core/base/scanner.h"

enum { UNUSED_FLAGS = 0x3 };

/* Zero for a value that states its own size. */
static const uint8_t widths[PROPERTY_COUNT] = {
    [PROPERTY_DELIVERY_MODE] = 1,
    [PROPERTY_PRIORITY] = 1,
    [PROPERTY_TIMESTAMP] = 8,
};

struct bytes property_name(enum property property)
{
    static const char *const names[PROPERTY_COUNT] = {
        "content_type", "content_encoding", "headers",   "delivery_mode", "priority", "correlation_id", "reply_to",
        "expiration",   "message_id",       "timestamp", "type",          "user_id",  "app_id",         "cluster_id",
    };
    return bytes_of(names[property]);
}

/* Removes the first property from `flags`. */
static enum property take_property(unsigned *flags)
{
    enum property property = (enum property)(__builtin_clz(*flags) - 16);
    *flags &= ~PROPERTY_FLAG(property);
    return property;
}

bool properties_decode(struct properties *properties, struct bytes wire)
{
    struct scanner in = scanner_of(wire);
    unsigned flags = scan_u16(&in);
    properties->flags = 0;
    if (flags & UNUSED_FLAGS)
        return false;
    while (flags) {
        enum property property = take_property(&flags);
        if (widths[property])
            properties_set(properties, property, scan_bytes(&in, widths[property]));
        else
            properties_set(properties, property, property == PROPERTY_HEADERS ? scan_long(&in) : scan_short(&in));
    }
    return scanner_done(&in);
}

size_t properties_size(const struct properties *properties)
{
    size_t size = sizeof properties->flags;
    for (unsigned flags = properties->flags; flags;) {
        enum property property = take_property(&flags);
        size += properties->values[property].size;
        if (!widths[property])
            size += property == PROPERTY_HEADERS ? 4 : 1;
    }
    return size;
}

uint8_t *properties_put(uint8_t *at, const struct properties *properties)
{
    at = put_u16(at, properties->flags);
    for (unsigned flags = properties->flags; flags;) {
        enum property property = take_property(&flags);
        struct bytes value = properties->values[property];
        if (property == PROPERTY_HEADERS) {
            at = put_u32(at, (uint32_t)value.size);
        } else if (!widths[property]) {
            assert(value.size <= UINT8_MAX);
            at = put_u8(at, (uint8_t)value.size);
        }
        at = put_bytes(at, value);
    }
    return at;
}

void properties_encode(const struct properties *properties, struct buffer *out)
{
    properties_put(buffer_extend(out, properties_size(properties)), properties);
}
