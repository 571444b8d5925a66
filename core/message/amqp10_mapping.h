/* amqp10_mapping.h: where the parts of an AMQP 0-9-1 message go in an AMQP 1.0 one. Private to this folder.
 *
 *   header                  delivery mode, priority, expiration
 *   message annotations     type, CC, headers that begin "x-", exchange, routing key
 *   properties              message id, user id, reply-to, correlation id, content type and encoding, timestamp, app id
 *   application properties  other headers, except arrays and tables
 *   data                    body
 *
 * That is RabbitMQ's mapping. Empty sections are left out, but the header never is. If the mapping would lose or change
 * anything, the message has a remainder, whose properties must replace what the sections give:
 *
 *   u8 flags of enum amqp10_remainder | nothing, or basic properties in wire form
 *
 * In place of a table, its headers are a plan that has one step for each header, in their order:
 *
 *   u8 flags of enum amqp10_step | a table entry, if STEP_LITERAL is among them
 *
 * The inline form has the remainder's properties in one more annotation, a binary. It has only those fields of the
 * header that are set, begins its annotations with the exchange and the routing key, and omits the default exchange.
 * Stored messages are recognised by encoding them again, so not a byte of that form may change. */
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

/* The fields of the header section, and of the properties section, as far as they are used. */
enum { HEADER_DURABLE, HEADER_PRIORITY, HEADER_TTL, HEADER_FIELD_COUNT };
enum {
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
    BARE_FIELD_COUNT,
};

enum amqp10_remainder {
    REMAINDER_NO_DELIVERY_MODE = 1 << 0, /* The message had none, although its header section gives one. */
};

enum amqp10_step {
    STEP_ANNOTATION = 1 << 0,  /* The header is the next that the annotations give. */
    STEP_APPLICATION = 1 << 1, /* The header is the next that the application properties give. */
    STEP_LITERAL = 1 << 2,     /* The header follows here, and replaces any that the other flags name. */
};

#define ANNOTATION_EXCHANGE BYTES("x-exchange")
#define ANNOTATION_ROUTING_KEY BYTES("x-routing-key")
#define ANNOTATION_TYPE BYTES("x-basic-type")
#define ANNOTATION_CC BYTES("x-cc")
/* AMQP 1.0 lets a reader ignore an annotation that begins "x-opt-". */
#define ANNOTATION_REMAINDER BYTES("x-opt-leveret")
#define HEADER_CC BYTES("CC")
#define REPLY_TO_PREFIX BYTES("/queues/")

/* Whether the annotation and the header of this name stand for each other. */
static inline bool amqp10_annotation_is_header(struct bytes key)
{
    return bytes_start_with(key, BYTES("x-")) && !bytes_start_with(key, BYTES("x-basic-")) &&
           !bytes_equal(key, ANNOTATION_EXCHANGE) && !bytes_equal(key, ANNOTATION_ROUTING_KEY) &&
           !bytes_equal(key, ANNOTATION_CC) && !bytes_equal(key, ANNOTATION_REMAINDER);
}

enum { DESCRIPTOR_SIZE = 3, MEMO_SIZE_MAX = 1024 };

/* Takes a descriptor in its usual, short form. Returns whether it is that of `kind`. */
static inline bool amqp10_scan_descriptor(struct scanner *in, enum amqp10_section kind)
{
    return scan_u16(in) == (AMQP10_DESCRIBED << 8 | AMQP10_ULONG_SMALL) && scan_u8(in) == kind;
}

/* Whether `encoded` is `envelope` and then one section of data, whose content `body` gets. */
static inline bool amqp10_has_envelope(struct bytes encoded, struct bytes envelope, struct bytes *body)
{
    if (!bytes_start_with(encoded, envelope))
        return false;
    struct scanner in = scanner_of(bytes_skip(encoded, envelope.size));
    bool is_data = amqp10_scan_descriptor(&in, SECTION_DATA);
    uint8_t code = scan_u8(&in);
    *body = code & AMQP10_WIDE ? scan_long(&in) : scan_short(&in);
    return is_data && (code & ~AMQP10_WIDE) == AMQP10_BINARY && scanner_done(&in);
}
