#include "core/message/amqp10.h"

#include "core/base/percent.h"
#include "core/message/amqp10_field.h"
#include "core/message/amqp10_mapping.h"
#include "core/message/mqtt.h"

struct encoder {
    struct buffer *out;
    struct buffer *remainder; /* NULL for the inline form. */
    enum amqp10_style style;
    const struct properties *properties;
    unsigned preserved; /* The flags of the properties that the sections written so far give back exactly. */
    unsigned steps;     /* The steps that any header takes. */
};

/* Writes a property as one value, unless AMQP 1.0 cannot represent it. */
typedef enum amqp10_fit property_writer(struct buffer *out, struct bytes value, enum amqp10_style style);

struct list_field {
    enum property property;
    property_writer *write; /* NULL for a field that is always null. */
};

static enum amqp10_fit write_durable(struct buffer *out, struct bytes mode, enum amqp10_style style)
{
    bool durable = mode.data[0] == DELIVERY_MODE_PERSISTENT;
    buffer_add_u8(out, durable ? AMQP10_TRUE : AMQP10_FALSE);
    return durable || mode.data[0] == DELIVERY_MODE_TRANSIENT ? AMQP10_EXACT : AMQP10_LOSSY;
}

static enum amqp10_fit write_priority(struct buffer *out, struct bytes priority, enum amqp10_style style)
{
    amqp10_add_field(out, (struct field){FIELD_UINT8, priority}, AMQP10_FIXED_WIDTH);
    return AMQP10_EXACT;
}

static enum amqp10_fit write_ttl(struct buffer *out, struct bytes expiration, enum amqp10_style style)
{
    uint8_t number[sizeof(uint32_t)];
    uint64_t ttl;
    if (!bytes_to_u64(expiration, &ttl) || ttl > UINT32_MAX)
        return AMQP10_UNREPRESENTABLE;
    put_u32(number, (uint32_t)ttl);
    amqp10_add_field(out, (struct field){FIELD_UINT32, {number, sizeof number}}, style);
    return expiration.size > 1 && expiration.data[0] == '0' ? AMQP10_LOSSY : AMQP10_EXACT;
}

static enum amqp10_fit write_binary(struct buffer *out, struct bytes value, enum amqp10_style style)
{
    amqp10_add_sized(out, AMQP10_BINARY, value);
    return AMQP10_EXACT;
}

static enum amqp10_fit write_string(struct buffer *out, struct bytes value, enum amqp10_style style)
{
    if (!amqp10_fits_string(value))
        return AMQP10_UNREPRESENTABLE;
    amqp10_add_sized(out, AMQP10_STRING, value);
    return AMQP10_EXACT;
}

static enum amqp10_fit write_symbol(struct buffer *out, struct bytes value, enum amqp10_style style)
{
    if (!amqp10_fits_symbol(value))
        return AMQP10_UNREPRESENTABLE;
    amqp10_add_sized(out, AMQP10_SYMBOL, value);
    return AMQP10_EXACT;
}

static enum amqp10_fit write_id(struct buffer *out, struct bytes id, enum amqp10_style style)
{
    uint8_t uuid[AMQP10_UUID_SIZE], urn[AMQP10_URN_SIZE];
    if (!amqp10_parse_urn(id, uuid))
        return write_string(out, id, style);
    buffer_add_u8(out, AMQP10_UUID);
    buffer_add(out, (struct bytes){uuid, sizeof uuid});
    return bytes_equal(id, amqp10_format_urn(urn, uuid)) ? AMQP10_EXACT : AMQP10_LOSSY;
}

static enum amqp10_fit write_reply_to(struct buffer *out, struct bytes queue, enum amqp10_style style)
{
    uint8_t address[PERCENT_ESCAPE_SIZE * UINT8_MAX + sizeof "/queues/"];
    uint8_t *end = percent_encode(put_bytes(address, REPLY_TO_PREFIX), queue);
    amqp10_add_sized(out, AMQP10_STRING, (struct bytes){address, (size_t)(end - address)});
    return AMQP10_EXACT;
}

static enum amqp10_fit write_timestamp(struct buffer *out, struct bytes seconds, enum amqp10_style style)
{
    struct field field = {FIELD_TIMESTAMP, seconds};
    enum amqp10_fit fit = amqp10_field_fit(field);
    if (fit != AMQP10_UNREPRESENTABLE)
        amqp10_add_field(out, field, AMQP10_FIXED_WIDTH);
    return fit;
}

static const struct list_field header_fields[HEADER_FIELD_COUNT] = {
    [HEADER_DURABLE] = {PROPERTY_DELIVERY_MODE, write_durable},
    [HEADER_PRIORITY] = {PROPERTY_PRIORITY, write_priority},
    [HEADER_TTL] = {PROPERTY_EXPIRATION, write_ttl},
};

enum { CONVERTED_FIELD_COUNT = BARE_GROUP_ID + 1 };

static const struct list_field bare_fields[CONVERTED_FIELD_COUNT] = {
    [BARE_MESSAGE_ID] = {PROPERTY_MESSAGE_ID, write_id},
    [BARE_USER_ID] = {PROPERTY_USER_ID, write_binary},
    [BARE_REPLY_TO] = {PROPERTY_REPLY_TO, write_reply_to},
    [BARE_CORRELATION_ID] = {PROPERTY_CORRELATION_ID, write_id},
    [BARE_CONTENT_TYPE] = {PROPERTY_CONTENT_TYPE, write_symbol},
    [BARE_CONTENT_ENCODING] = {PROPERTY_CONTENT_ENCODING, write_symbol},
    [BARE_CREATION_TIME] = {PROPERTY_TIMESTAMP, write_timestamp},
    [BARE_GROUP_ID] = {PROPERTY_APP_ID, write_string},
};

static void end_section(struct buffer *out, const struct amqp10_section_span *section)
{
    if (section->count)
        amqp10_end(out, section->start, section->count);
    else
        out->size = section->begin;
}

/* Nulls are written only for the gaps before a field that is present. */
static void add_fields(struct encoder *encoder, struct amqp10_section_span *section, const struct list_field *fields,
                       size_t count)
{
    struct buffer *out = encoder->out;
    for (size_t i = 0; i < count; i++) {
        if (!fields[i].write || !properties_have(encoder->properties, fields[i].property))
            continue;
        for (; section->count < i; section->count++)
            buffer_add_u8(out, AMQP10_NULL);
        enum amqp10_fit fit = fields[i].write(out, encoder->properties->values[fields[i].property], encoder->style);
        if (fit != AMQP10_UNREPRESENTABLE)
            section->count++;
        if (fit == AMQP10_EXACT)
            encoder->preserved |= PROPERTY_FLAG(fields[i].property);
    }
}

static void add_list(struct encoder *encoder, enum amqp10_section kind, const struct list_field *fields, size_t count)
{
    struct amqp10_section_span section = amqp10_begin_section(encoder->out, kind, AMQP10_LIST);
    add_fields(encoder, &section, fields, count);
    end_section(encoder->out, &section);
}

/* As in RabbitMQ, correlation data is binary, and the response topic becomes an address in the message's exchange. */
static void add_bare_fields_of_mqtt(struct buffer *out, const struct message *message, struct properties properties)
{
    static const struct list_field fields[] = {
        [BARE_REPLY_TO] = {PROPERTY_REPLY_TO, write_string},
        [BARE_CORRELATION_ID] = {PROPERTY_CORRELATION_ID, write_binary},
        [BARE_CONTENT_TYPE] = {PROPERTY_CONTENT_TYPE, write_symbol},
    };
    struct bytes headers = properties_get(&properties, PROPERTY_HEADERS);
    struct bytes key = table_string(headers, MQTT_REPLY_HEADER), data = table_string(headers, MQTT_CORRELATION_HEADER);
    struct bytes exchange = message->flags & MESSAGE_DEAD_LETTERED
                                ? table_string(headers, BYTES("x-first-death-exchange"))
                                : message_exchange(message);
    uint8_t address[2 * PERCENT_ESCAPE_SIZE * UINT8_MAX + sizeof "/exchanges//"];
    if (key.size && MAX(key.size, exchange.size) <= UINT8_MAX) {
        uint8_t *end =
            percent_encode(put_u8(percent_encode(put_bytes(address, MQTT_REPLY_PREFIX), exchange), '/'), key);
        properties_set(&properties, PROPERTY_REPLY_TO, (struct bytes){address, (size_t)(end - address)});
    }
    if (data.size && !properties_have(&properties, PROPERTY_CORRELATION_ID))
        properties_set(&properties, PROPERTY_CORRELATION_ID, data);
    add_list(&(struct encoder){out, .style = AMQP10_COMPACT, .properties = &properties}, SECTION_PROPERTIES, fields,
             LENGTH(fields));
}

/* The full header always gives the durability, first-acquirer and the delivery count. */
static void add_full_header(struct encoder *encoder, struct amqp10_attempt attempt)
{
    struct buffer *out = encoder->out;
    struct amqp10_section_span section = amqp10_begin_section(out, SECTION_HEADER, AMQP10_LIST);
    if (!properties_have(encoder->properties, PROPERTY_DELIVERY_MODE)) {
        buffer_add_u8(out, AMQP10_FALSE);
        section.count++;
    }
    add_fields(encoder, &section, header_fields, HEADER_FIELD_COUNT);
    uint8_t *at = buffer_reserve(out, HEADER_FIELD_COUNT + 1);
    for (; section.count < HEADER_FIELD_COUNT; section.count++)
        at = put_u8(at, AMQP10_NULL);
    buffer_commit(out, put_u8(at, attempt.is_repeated ? AMQP10_FALSE : AMQP10_TRUE));
    amqp10_add_uint(out, attempt.failure_count);
    section.count += 2;
    end_section(out, &section);
}

void amqp10_add_full_header(struct buffer *out, const struct properties *properties, struct amqp10_attempt attempt)
{
    add_full_header(&(struct encoder){out, .style = AMQP10_COMPACT, .properties = properties}, attempt);
}

static bool is_cc(struct bytes key, struct field field)
{
    return field.type == FIELD_ARRAY && bytes_equal(key, HEADER_CC);
}

/* Where a header goes: flags of enum amqp10_step. */
static unsigned step_of_header(struct bytes key, struct field field)
{
    enum amqp10_fit fit = amqp10_field_fit(field);
    if (fit == AMQP10_UNREPRESENTABLE)
        return STEP_LITERAL;
    unsigned literal = fit == AMQP10_LOSSY ? STEP_LITERAL : 0;
    if (is_cc(key, field) || (amqp10_annotation_is_header(key) && amqp10_fits_symbol(key)))
        return STEP_ANNOTATION | literal;
    bool nested = field.type == FIELD_ARRAY || field.type == FIELD_TABLE;
    if (nested || bytes_start_with(key, BYTES("x-")) || !amqp10_fits_string(key))
        return STEP_LITERAL;
    return STEP_APPLICATION | literal;
}

bool amqp10_header_is_annotation(struct bytes key, struct field field)
{
    return step_of_header(key, field) & STEP_ANNOTATION;
}

/* Without a plan, the headers come back as those of the annotations and then the others, or as absent if empty. */
static void classify_headers(struct encoder *encoder)
{
    struct scanner in = scanner_of(properties_get(encoder->properties, PROPERTY_HEADERS));
    bool in_order = true;
    struct bytes key;
    for (struct field field; table_next(&in, &key, &field);) {
        unsigned step = step_of_header(key, field);
        if ((step & STEP_ANNOTATION) && (encoder->steps & STEP_APPLICATION))
            in_order = false;
        encoder->steps |= step;
    }
    if (encoder->steps && in_order && !(encoder->steps & STEP_LITERAL))
        encoder->preserved |= PROPERTY_FLAG(PROPERTY_HEADERS);
}

static void add_headers(struct encoder *encoder, struct amqp10_section_span *section, enum amqp10_step step)
{
    if (!(encoder->steps & step))
        return;
    struct scanner in = scanner_of(properties_get(encoder->properties, PROPERTY_HEADERS));
    struct bytes key;
    for (struct field field; table_next(&in, &key, &field);) {
        if (!(step_of_header(key, field) & step))
            continue;
        amqp10_add_sized(encoder->out, step == STEP_ANNOTATION ? AMQP10_SYMBOL : AMQP10_STRING,
                         is_cc(key, field) ? ANNOTATION_CC : key);
        amqp10_add_field(encoder->out, field, encoder->style);
        section->count += 2;
    }
}

static void add_plan(struct buffer *plan, struct bytes headers)
{
    struct scanner in = scanner_of(headers);
    struct bytes key;
    for (struct field field; table_next(&in, &key, &field);) {
        unsigned step = step_of_header(key, field);
        buffer_add_u8(plan, (uint8_t)step);
        if (step & STEP_LITERAL)
            table_add(plan, key, field);
    }
}

static void add_lost_properties(const struct encoder *encoder, struct buffer *out)
{
    struct properties lost = *encoder->properties;
    lost.flags &= (uint16_t)~encoder->preserved;
    struct buffer plan = {0};
    if (properties_have(&lost, PROPERTY_HEADERS)) {
        add_plan(&plan, lost.values[PROPERTY_HEADERS]);
        properties_set(&lost, PROPERTY_HEADERS, buffer_bytes(&plan));
    }
    properties_encode(&lost, out);
    buffer_free(&plan);
}

static void add_inline_remainder(struct encoder *encoder, struct amqp10_section_span *annotations)
{
    struct buffer wire = {0};
    add_lost_properties(encoder, &wire);
    amqp10_add_sized(encoder->out, AMQP10_SYMBOL, ANNOTATION_REMAINDER);
    amqp10_add_sized(encoder->out, AMQP10_BINARY, buffer_bytes(&wire));
    annotations->count += 2;
    buffer_free(&wire);
}

static void add_separate_remainder(const struct encoder *encoder)
{
    bool has_mode = properties_have(encoder->properties, PROPERTY_DELIVERY_MODE);
    bool has_lost = encoder->preserved != encoder->properties->flags;
    if (has_lost || !has_mode)
        buffer_add_u8(encoder->remainder, has_mode ? 0 : REMAINDER_NO_DELIVERY_MODE);
    if (has_lost)
        add_lost_properties(encoder, encoder->remainder);
}

static inline void annotate_route(struct encoder *encoder, struct amqp10_section_span *section,
                                  const struct message *message)
{
    if (message->exchange_size || encoder->remainder)
        amqp10_annotate(encoder->out, section, ANNOTATION_EXCHANGE, message_exchange(message));
    amqp10_annotate(encoder->out, section, ANNOTATION_ROUTING_KEY, message_routing_key(message));
}

/* Writes the remainder too, and so must run after everything else that can preserve a property. */
static void add_annotations(struct encoder *encoder, const struct message *message)
{
    struct buffer *out = encoder->out;
    struct amqp10_section_span section = amqp10_begin_section(out, SECTION_ANNOTATIONS, AMQP10_MAP);
    if (!encoder->remainder)
        annotate_route(encoder, &section, message);
    if (properties_have(encoder->properties, PROPERTY_TYPE)) {
        amqp10_annotate(out, &section, ANNOTATION_TYPE, encoder->properties->values[PROPERTY_TYPE]);
        encoder->preserved |= PROPERTY_FLAG(PROPERTY_TYPE);
    }
    add_headers(encoder, &section, STEP_ANNOTATION);
    if (encoder->remainder) {
        annotate_route(encoder, &section, message);
        add_separate_remainder(encoder);
    } else if (encoder->preserved != encoder->properties->flags) {
        add_inline_remainder(encoder, &section);
    }
    end_section(out, &section);
}

/* The annotations depend on what the properties section preserves, but come first. So that section is written once as a
 * trial, and removed again. Returns whether it is needed. */
static bool probe_bare_fields(struct encoder *encoder)
{
    if (encoder->preserved == encoder->properties->flags)
        return false;
    size_t size = encoder->out->size;
    add_list(encoder, SECTION_PROPERTIES, bare_fields, CONVERTED_FIELD_COUNT);
    bool needed = encoder->out->size > size;
    encoder->out->size = size;
    return needed;
}

static void add_application_properties(struct encoder *encoder)
{
    if (!(encoder->steps & STEP_APPLICATION))
        return;
    struct amqp10_section_span section = amqp10_begin_section(encoder->out, SECTION_APPLICATION, AMQP10_MAP);
    add_headers(encoder, &section, STEP_APPLICATION);
    end_section(encoder->out, &section);
}

void amqp10_add_converted_sections(struct buffer *out, const struct message *message,
                                   const struct properties *properties)
{
    struct encoder encoder = {out, .style = AMQP10_COMPACT, .properties = properties};
    classify_headers(&encoder);
    if (message_format(message) == FORMAT_MQTT)
        add_bare_fields_of_mqtt(out, message, *properties);
    else
        add_list(&encoder, SECTION_PROPERTIES, bare_fields, CONVERTED_FIELD_COUNT);
    add_application_properties(&encoder);
}

/* The sections give back all the properties, except for the x-death header of a dead letter. */
static void add_as_published(struct buffer *out, struct buffer *remainder, const struct message *message)
{
    struct amqp10_body_place place = amqp10_encode_delivery(out, message, (struct amqp10_attempt){0});
    size_t after = out->size - place.position;
    buffer_extend(out, place.body.size);
    memmove(out->data + place.position + place.body.size, out->data + place.position, after);
    put_bytes(out->data + place.position, place.body);
    if (remainder && (message->flags & MESSAGE_DEAD_LETTERED)) {
        buffer_add_u8(remainder, REMAINDER_WHOLE);
        buffer_add(remainder, message_properties(message));
    }
}

void amqp10_encode_split(struct buffer *out, struct buffer *remainder, const struct message *message)
{
    if (message_format(message) != FORMAT_AMQP_091) {
        add_as_published(out, remainder, message);
        return;
    }
    struct properties properties;
    message_decode_properties(message, &properties);
    struct encoder encoder = {out, remainder, remainder ? AMQP10_COMPACT : AMQP10_FIXED_WIDTH,
                              .properties = &properties};
    if (remainder)
        add_full_header(&encoder, (struct amqp10_attempt){0});
    else
        add_list(&encoder, SECTION_HEADER, header_fields, HEADER_FIELD_COUNT);
    classify_headers(&encoder);
    bool has_bare_fields = probe_bare_fields(&encoder);
    add_annotations(&encoder, message);
    if (has_bare_fields)
        add_list(&encoder, SECTION_PROPERTIES, bare_fields, CONVERTED_FIELD_COUNT);
    add_application_properties(&encoder);
    amqp10_add_descriptor(out, SECTION_DATA);
    amqp10_add_sized(out, AMQP10_BINARY, message_body(message));
}

void amqp10_encode(struct buffer *out, const struct message *message)
{
    amqp10_encode_split(out, NULL, message);
}
