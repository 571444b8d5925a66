/* amqp10_sections.h: finds the sections of an encoded AMQP 1.0 message, which is not trusted. */
#pragma once

#include "core/message/amqp10_types.h"

enum amqp10_section {
    SECTION_HEADER = 0x70,
    SECTION_DELIVERY_ANNOTATIONS,
    SECTION_ANNOTATIONS,
    SECTION_PROPERTIES,
    SECTION_APPLICATION,
    SECTION_DATA,
    SECTION_SEQUENCE,
    SECTION_VALUE,
    SECTION_FOOTER,
};

/* The fields of the header section, as far as they are stored, and of the properties section. */
enum { HEADER_DURABLE, HEADER_PRIORITY, HEADER_TTL, HEADER_FIELD_COUNT };
enum bare_field {
    BARE_MESSAGE_ID,
    BARE_USER_ID,
    BARE_TO,
    BARE_SUBJECT,
    BARE_REPLY_TO,
    BARE_CORRELATION_ID,
    BARE_CONTENT_TYPE,
    BARE_CONTENT_ENCODING,
    BARE_EXPIRY_TIME,
    BARE_CREATION_TIME,
    BARE_GROUP_ID,
    BARE_GROUP_SEQUENCE,
    BARE_REPLY_TO_GROUP_ID,
};

#define ANNOTATION_CC BYTES("x-cc")

/* Far above what the broker accepts, and low enough that no size overflows however much a conversion grows. */
#define AMQP10_ENCODED_SIZE_MAX (1024 * MIB)
#define AMQP10_MAPS_SIZE_MAX (16 * MIB)

/* All borrow from the message. Those of an absent section are empty. */
struct amqp10_sections {
    struct bytes header, annotations, properties, application; /* The values inside each. */
    struct bytes whole_properties, whole_application, footer;
    enum amqp10_section body_kind;
    struct bytes body; /* All its sections. */
    struct bytes data; /* For data sections: their total size, and the address if there is only one. */
    bool is_in_order;  /* As the standard requires, and with none repeated. Not every stream client keeps to that. */
};

/* Returns false unless `encoded` is a sequence of sections, with those of the body of one kind, and together. */
bool amqp10_find_sections(struct amqp10_sections *sections, struct bytes encoded);
/* These two give null for what is absent. The first takes the values inside a list, and the second those inside a map
 * with text keys. */
struct amqp10_value amqp10_list_item(struct bytes list, size_t index);
struct amqp10_value amqp10_map_find(struct bytes map, struct bytes key);

/* The value of the first section in `encoded`. */
struct bytes amqp10_skip_descriptor(struct bytes encoded);

enum { DESCRIPTOR_SIZE = 3 };

static inline void amqp10_add_descriptor(struct buffer *out, uint8_t code)
{
    put_u8(put_u8(put_u8(buffer_extend(out, DESCRIPTOR_SIZE), AMQP10_DESCRIBED), AMQP10_ULONG_SMALL), code);
}
