#include "message/properties.h"

#include "base/scanner.h"

enum { UNUSED_FLAGS = 0x3 };

/* Zero for a value that states its own size. */
static const uint8_t widths[PROPERTY_COUNT] = {
    [PROPERTY_DELIVERY_MODE] = 1,
    [PROPERTY_PRIORITY] = 1,
    [PROPERTY_TIMESTAMP] = 8,
};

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

void properties_encode(const struct properties *properties, struct buffer *out)
{
    buffer_add_u16(out, properties->flags);
    for (unsigned flags = properties->flags; flags;) {
        enum property property = take_property(&flags);
        if (widths[property])
            buffer_add(out, properties->values[property]);
        else if (property == PROPERTY_HEADERS)
            buffer_add_long(out, properties->values[property]);
        else
            buffer_add_short(out, properties->values[property]);
    }
}
