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

#include "core/message/amqp10.h"
#include "core/message/table.h"

enum amqp10_remainder {
    REMAINDER_NO_DELIVERY_MODE = 1 << 0, /* The message had none, although its header section gives one. */
    REMAINDER_WHOLE = 1 << 1, /* It came over AMQP 1.0, and these are all its properties, with a plain table. */
};

enum amqp10_step {
    STEP_ANNOTATION = 1 << 0,  /* The header is the next that the annotations give. */
    STEP_APPLICATION = 1 << 1, /* The header is the next that the application properties give. */
    STEP_LITERAL = 1 << 2,     /* The header follows here, and replaces any that the other flags name. */
};

#define ANNOTATION_EXCHANGE BYTES("x-exchange")
#define ANNOTATION_ROUTING_KEY BYTES("x-routing-key")
#define ANNOTATION_TYPE BYTES("x-basic-type")
/* AMQP 1.0 lets a reader ignore an annotation that begins "x-opt-". */
#define ANNOTATION_REMAINDER BYTES("x-opt-leveret")
#define ENCODED_BODY_TYPE BYTES("amqp-1.0")
#define HEADER_CC BYTES("CC")
#define REPLY_TO_PREFIX BYTES("/queues/")

/* Whether the annotation and the header of this name stand for each other. */
static inline bool amqp10_annotation_is_header(struct bytes key)
{
    return bytes_start_with(key, BYTES("x-")) && !bytes_start_with(key, BYTES("x-basic-")) &&
           !bytes_equal(key, ANNOTATION_EXCHANGE) && !bytes_equal(key, ANNOTATION_ROUTING_KEY) &&
           !bytes_equal(key, ANNOTATION_CC) && !bytes_equal(key, ANNOTATION_REMAINDER);
}

enum { MEMO_SIZE_MAX = 1024 };

/* A section that is a list or a map, while it is written. */
struct amqp10_section_span {
    size_t begin, start, count;
};

static inline struct amqp10_section_span amqp10_begin_section(struct buffer *out, enum amqp10_section kind,
                                                              enum amqp10_code code)
{
    struct amqp10_section_span section = {.begin = out->size};
    amqp10_add_descriptor(out, (uint8_t)kind);
    section.start = amqp10_begin(out, code);
    return section;
}

static ALWAYS_INLINE void amqp10_annotate(struct buffer *out, struct amqp10_section_span *annotations, struct bytes key,
                                          struct bytes text)
{
    amqp10_add_sized(out, AMQP10_SYMBOL, key);
    amqp10_add_text(out, text);
    annotations->count += 2;
}

/* In amqp10_encode.c. The second adds the sections of the bare message that come before the body. */
void amqp10_add_full_header(struct buffer *out, const struct properties *properties, struct amqp10_attempt attempt);
void amqp10_add_converted_sections(struct buffer *out, const struct message *message,
                                   const struct properties *properties);
bool amqp10_header_is_annotation(struct bytes key, struct field field);

/* Takes what comes before the content of a data section, and returns the size of that content. */
static inline size_t amqp10_scan_data_size(struct scanner *in)
{
    uint8_t code = amqp10_scan_code(in);
    if (code == AMQP10_NULL)
        return 0;
    return code & AMQP10_WIDE ? scan_u32(in) : scan_u8(in);
}

/* Takes a descriptor in its usual, short form. Returns whether it is that of `kind`. */
static inline bool amqp10_scan_descriptor(struct scanner *in, enum amqp10_section kind)
{
    return scan_u16(in) == (AMQP10_DESCRIBED << 8 | AMQP10_ULONG_SMALL) && scan_u8(in) == kind;
}

/* Whether `encoded` is `head` and then one section of data, whose content `body` gets. */
static inline bool amqp10_has_head(struct bytes encoded, struct bytes head, struct bytes *body)
{
    if (!bytes_start_with(encoded, head))
        return false;
    struct scanner in = scanner_of(bytes_skip(encoded, head.size));
    bool is_data = amqp10_scan_descriptor(&in, SECTION_DATA);
    uint8_t code = scan_u8(&in);
    *body = code & AMQP10_WIDE ? scan_long(&in) : scan_short(&in);
    return is_data && (code & ~AMQP10_WIDE) == AMQP10_BINARY && scanner_done(&in);
}
