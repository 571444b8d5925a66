/* properties.h: the basic properties of a message. Their wire form is a word of flags, then the values present. */
#pragma once

#include "core/base/buffer.h"

/* In wire order. */
enum property {
    PROPERTY_CONTENT_TYPE,
    PROPERTY_CONTENT_ENCODING,
    PROPERTY_HEADERS,
    PROPERTY_DELIVERY_MODE,
    PROPERTY_PRIORITY,
    PROPERTY_CORRELATION_ID,
    PROPERTY_REPLY_TO,
    PROPERTY_EXPIRATION,
    PROPERTY_MESSAGE_ID,
    PROPERTY_TIMESTAMP,
    PROPERTY_TYPE,
    PROPERTY_USER_ID,
    PROPERTY_APP_ID,
    PROPERTY_CLUSTER_ID,
    PROPERTY_COUNT,
};

enum { DELIVERY_MODE_TRANSIENT = 1, DELIVERY_MODE_PERSISTENT = 2 };

#define PROPERTY_FLAG(property) (0x8000U >> (property))

struct properties {
    uint16_t flags;
    /* Borrowed, and defined only where present. Numbers are big-endian; strings and the table are without a size. */
    struct bytes values[PROPERTY_COUNT];
};

/* Returns a name such as "content_type". */
struct bytes property_name(enum property property);
/* Checks the layout, but not the inside of the headers: see table_check(). */
bool properties_decode(struct properties *properties, struct bytes wire);
void properties_encode(const struct properties *properties, struct buffer *out);
/* The size of the wire form, which properties_put() writes. That returns the position after it. */
size_t properties_size(const struct properties *properties);
uint8_t *properties_put(uint8_t *at, const struct properties *properties);

static inline bool properties_have(const struct properties *properties, enum property property)
{
    return properties->flags & PROPERTY_FLAG(property);
}

/* Empty if absent. */
static inline struct bytes properties_get(const struct properties *properties, enum property property)
{
    return properties_have(properties, property) ? properties->values[property] : BYTES("");
}

static inline void properties_set(struct properties *properties, enum property property, struct bytes value)
{
    properties->flags |= (uint16_t)PROPERTY_FLAG(property);
    properties->values[property] = value;
}

static inline void properties_clear(struct properties *properties, enum property property)
{
    properties->flags &= (uint16_t)~PROPERTY_FLAG(property);
}

/* The encoded width in bytes, or zero for a property that is not a number. */
static inline size_t property_number_width(enum property property)
{
    if (property == PROPERTY_TIMESTAMP)
        return sizeof(uint64_t);
    return property == PROPERTY_DELIVERY_MODE || property == PROPERTY_PRIORITY;
}
