#include "core/message/amqp10.h"

#include "core/base/percent.h"
#include "core/message/amqp10_field.h"
#include "core/message/amqp10_mapping.h"
#include "core/message/envelope.h"

/* Room for the properties whose values are not in the encoded message as they stand. */
struct scratch {
    uint8_t mode, timestamp[sizeof(uint64_t)], expiration[sizeof "18446744073709551615"];
    uint8_t message_id[AMQP10_URN_SIZE], correlation_id[AMQP10_URN_SIZE], reply_to[UINT8_MAX];
};

struct decoder {
    struct message_parts parts;
    struct properties properties;
    struct buffer headers;
    size_t annotated_size;  /* How many bytes of `headers` came from the annotations. */
    struct bytes remainder; /* The properties in the remainder. */
    bool is_published;      /* The message comes from a client, which may not claim a route or a remainder. */
    struct scratch scratch;
};

static struct bytes format_number(uint8_t *space, size_t capacity, uint64_t number)
{
    return (struct bytes){space, (size_t)snprintf((char *)space, capacity, "%" PRIu64, number)};
}

static bool read_header(struct decoder *decoder, struct bytes list)
{
    struct scratch *scratch = &decoder->scratch;
    struct scanner in = scanner_of(list);
    for (unsigned field = 0; field < HEADER_FIELD_COUNT && in.rest.size; field++) {
        struct amqp10_value value;
        amqp10_scan(&in, &value);
        if (field == HEADER_DURABLE && value.code == AMQP10_BOOLEAN) {
            scratch->mode = value.number ? DELIVERY_MODE_PERSISTENT : DELIVERY_MODE_TRANSIENT;
            properties_set(&decoder->properties, PROPERTY_DELIVERY_MODE, (struct bytes){&scratch->mode, 1});
        } else if (field == HEADER_PRIORITY && value.code == AMQP10_UBYTE) {
            properties_set(&decoder->properties, PROPERTY_PRIORITY, value.bytes);
        } else if (field == HEADER_TTL && value.code == AMQP10_UINT) {
            properties_set(&decoder->properties, PROPERTY_EXPIRATION,
                           format_number(scratch->expiration, sizeof scratch->expiration, value.number));
        }
    }
    return !in.failed;
}

static void set_text(struct decoder *decoder, enum property property, const struct amqp10_value *value)
{
    if (amqp10_is_short_text(value))
        properties_set(&decoder->properties, property, value->bytes);
}

static bool read_annotation(struct decoder *decoder, struct bytes key, const struct amqp10_value *value)
{
    bool is_stored = !decoder->is_published;
    if (is_stored && bytes_equal(key, ANNOTATION_ROUTING_KEY) && amqp10_is_short_text(value))
        decoder->parts.routing_key = value->bytes;
    else if (is_stored && bytes_equal(key, ANNOTATION_EXCHANGE) && amqp10_is_short_text(value))
        decoder->parts.exchange = value->bytes;
    else if (bytes_equal(key, ANNOTATION_TYPE))
        set_text(decoder, PROPERTY_TYPE, value);
    else if (is_stored && bytes_equal(key, ANNOTATION_REMAINDER) && value->code == AMQP10_BINARY)
        decoder->remainder = value->bytes;
    else if (bytes_equal(key, ANNOTATION_CC))
        return amqp10_add_header(&decoder->headers, HEADER_CC, value);
    else if (amqp10_annotation_is_header(key))
        return amqp10_add_header(&decoder->headers, key, value);
    return true;
}

/* Keys should be symbols in annotations and strings in application properties, but clients write either. */
static bool read_map(struct decoder *decoder, struct bytes map, enum amqp10_section kind)
{
    struct scanner in = scanner_of(map);
    while (in.rest.size) {
        struct amqp10_value key, value;
        amqp10_scan(&in, &key);
        amqp10_scan(&in, &value);
        if (!amqp10_is_short_text(&key))
            continue;
        bool valid = kind == SECTION_ANNOTATIONS ? read_annotation(decoder, key.bytes, &value)
                                                 : amqp10_add_header(&decoder->headers, key.bytes, &value);
        if (!valid)
            return false;
    }
    return !in.failed;
}

/* An id that is not a short string becomes the header `key`. */
static void set_id(struct decoder *decoder, enum property property, struct bytes key, const struct amqp10_value *id,
                   uint8_t space[AMQP10_URN_SIZE])
{
    if (id->code == AMQP10_UUID)
        properties_set(&decoder->properties, property, amqp10_format_urn(space, id->bytes.data));
    else if (id->code == AMQP10_ULONG)
        properties_set(&decoder->properties, property, format_number(space, AMQP10_URN_SIZE, id->number));
    else if (id->code == AMQP10_BINARY)
        table_add(&decoder->headers, key, (struct field){FIELD_BINARY, id->bytes});
    else if (amqp10_is_text(id) && !amqp10_is_short_text(id))
        table_add_string(&decoder->headers, key, id->bytes);
    else
        set_text(decoder, property, id);
}

static void set_reply_to(struct decoder *decoder, const struct amqp10_value *address)
{
    struct bytes queue;
    if (!amqp10_is_text(address) || !bytes_start_with(address->bytes, REPLY_TO_PREFIX))
        set_text(decoder, PROPERTY_REPLY_TO, address);
    else if (percent_decode(bytes_skip(address->bytes, REPLY_TO_PREFIX.size), decoder->scratch.reply_to,
                            sizeof decoder->scratch.reply_to, &queue))
        properties_set(&decoder->properties, PROPERTY_REPLY_TO, queue);
}

static bool read_properties(struct decoder *decoder, struct bytes list)
{
    if (list.size == 0)
        return true;
    struct scratch *scratch = &decoder->scratch;
    struct scanner in = scanner_of(list);
    struct amqp10_value fields[BARE_GROUP_ID + 1];
    for (size_t i = 0; i < LENGTH(fields); i++) {
        fields[i].code = AMQP10_NULL;
        if (in.rest.size)
            amqp10_scan(&in, &fields[i]);
    }
    set_id(decoder, PROPERTY_MESSAGE_ID, BYTES("x-message-id"), &fields[BARE_MESSAGE_ID], scratch->message_id);
    set_id(decoder, PROPERTY_CORRELATION_ID, BYTES("x-correlation-id"), &fields[BARE_CORRELATION_ID],
           scratch->correlation_id);
    set_reply_to(decoder, &fields[BARE_REPLY_TO]);
    set_text(decoder, PROPERTY_USER_ID, &fields[BARE_USER_ID]);
    set_text(decoder, PROPERTY_CONTENT_TYPE, &fields[BARE_CONTENT_TYPE]);
    set_text(decoder, PROPERTY_CONTENT_ENCODING, &fields[BARE_CONTENT_ENCODING]);
    set_text(decoder, PROPERTY_APP_ID, &fields[BARE_GROUP_ID]);
    if (fields[BARE_CREATION_TIME].code == AMQP10_TIMESTAMP) {
        put_u64(scratch->timestamp, (uint64_t)((int64_t)fields[BARE_CREATION_TIME].number / 1000));
        properties_set(&decoder->properties, PROPERTY_TIMESTAMP,
                       (struct bytes){scratch->timestamp, sizeof scratch->timestamp});
    }
    return !in.failed;
}

static bool run_plan(const struct decoder *decoder, struct bytes plan, struct buffer *out)
{
    struct bytes given = buffer_bytes(&decoder->headers);
    struct scanner annotated = scanner_of((struct bytes){given.data, decoder->annotated_size});
    struct scanner application = scanner_of(bytes_skip(given, decoder->annotated_size));
    for (struct scanner steps = scanner_of(plan); steps.rest.size;) {
        unsigned step = scan_u8(&steps);
        struct bytes key;
        struct field field;
        bool found = false;
        if (step & (STEP_ANNOTATION | STEP_APPLICATION))
            found = table_next(step & STEP_ANNOTATION ? &annotated : &application, &key, &field);
        if (step & STEP_LITERAL)
            found = table_next(&steps, &key, &field);
        if (!found)
            return false;
        table_add(out, key, field);
    }
    /* A client that forwards a stored message may have added headers. */
    buffer_add(out, annotated.rest);
    buffer_add(out, application.rest);
    return table_check(buffer_bytes(out)) == TABLE_VALID;
}

static void replace_headers(struct decoder *decoder, struct buffer headers)
{
    buffer_free(&decoder->headers);
    decoder->headers = headers;
    properties_set(&decoder->properties, PROPERTY_HEADERS, buffer_bytes(&headers));
}

/* Any publisher can forge a remainder as an annotation. The message is whole without it, so a bad one is ignored. */
static void apply_remainder(struct decoder *decoder)
{
    struct properties remainder;
    if (!properties_decode(&remainder, decoder->remainder))
        return;
    for (enum property property = 0; property < PROPERTY_COUNT; property++)
        if (property != PROPERTY_HEADERS && properties_have(&remainder, property))
            properties_set(&decoder->properties, property, remainder.values[property]);
    struct buffer planned = {0};
    if (properties_have(&remainder, PROPERTY_HEADERS) &&
        run_plan(decoder, remainder.values[PROPERTY_HEADERS], &planned))
        replace_headers(decoder, planned);
    else
        buffer_free(&planned);
}

static bool read_whole_remainder(struct decoder *decoder, struct bytes remainder)
{
    if (!properties_decode(&decoder->properties, remainder))
        return false;
    decoder->headers.size = 0;
    buffer_add(&decoder->headers, properties_get(&decoder->properties, PROPERTY_HEADERS));
    return table_check(buffer_bytes(&decoder->headers)) == TABLE_VALID;
}

static bool read_sections(struct decoder *decoder, const struct amqp10_sections *sections,
                          struct bytes separate_remainder)
{
    if (!read_header(decoder, sections->header) || !read_map(decoder, sections->annotations, SECTION_ANNOTATIONS))
        return false;
    if (separate_remainder.size && (separate_remainder.data[0] & REMAINDER_WHOLE))
        return read_whole_remainder(decoder, bytes_skip(separate_remainder, 1));
    decoder->annotated_size = decoder->headers.size;
    if (!read_map(decoder, sections->application, SECTION_APPLICATION) ||
        !read_properties(decoder, sections->properties))
        return false;
    if (decoder->headers.size)
        properties_set(&decoder->properties, PROPERTY_HEADERS, buffer_bytes(&decoder->headers));
    if (separate_remainder.size) {
        if (separate_remainder.data[0] & REMAINDER_NO_DELIVERY_MODE)
            properties_clear(&decoder->properties, PROPERTY_DELIVERY_MODE);
        decoder->remainder = bytes_skip(separate_remainder, 1);
    }
    if (decoder->remainder.size)
        apply_remainder(decoder);
    return true;
}

static void add_headers(struct decoder *decoder, struct bytes headers)
{
    if (headers.size == 0)
        return;
    if (decoder->headers.size == 0) {
        properties_set(&decoder->properties, PROPERTY_HEADERS, headers);
        return;
    }
    struct buffer merged = {0};
    table_add_merged(&merged, buffer_bytes(&decoder->headers), headers);
    replace_headers(decoder, merged);
}

static void put_data_sections(uint8_t *outline, uint8_t *body, struct bytes encoded)
{
    for (struct scanner in = scanner_of(encoded); in.rest.size;) {
        struct bytes head = in.rest;
        size_t size = amqp10_scan_data_size(&in);
        if (outline)
            outline = put_bytes(outline, (struct bytes){head.data, head.size - in.rest.size});
        body = put_bytes(body, scan_bytes(&in, size));
    }
}

static struct message *compose(struct decoder *decoder, const struct amqp10_sections *sections, bool keeps_envelope)
{
    bool is_data = sections->body_kind == SECTION_DATA;
    decoder->parts.body = is_data ? sections->data : sections->body;
    if (!is_data)
        properties_set(&decoder->properties, PROPERTY_TYPE, ENCODED_BODY_TYPE);
    bool is_joined = !decoder->parts.body.data;
    struct amqp10_envelope envelope = {
        .annotations = sections->annotations,
        .properties = sections->whole_properties,
        .application = sections->whole_application,
        .outline = {is_joined ? NULL : sections->body.data, sections->body.size - decoder->parts.body.size},
        .footer = sections->footer,
    };
    decoder->parts.envelope.size = keeps_envelope ? amqp10_envelope_size(&envelope) : 0;
    struct message *message = message_compose(&decoder->parts, &decoder->properties);
    uint8_t *body = message_body_space(message);
    if (keeps_envelope)
        amqp10_envelope_put(body - message->envelope_size, &envelope);
    if (is_joined)
        put_data_sections(keeps_envelope ? body - envelope.footer.size - envelope.outline.size : NULL, body,
                          sections->body);
    return message;
}

/* The decoder is not zeroed as a whole, because most of it is space that few messages use. */
static void start(struct decoder *decoder, struct bytes exchange, struct bytes routing_key, bool is_published)
{
    decoder->parts = (struct message_parts){.exchange = exchange, .routing_key = routing_key};
    decoder->properties.flags = 0;
    decoder->headers = (struct buffer){0};
    decoder->remainder = (struct bytes){0};
    decoder->is_published = is_published;
}

struct message *amqp10_decode_published(const struct amqp10_sections *sections, struct bytes exchange,
                                        struct bytes routing_key)
{
    struct decoder decoder;
    start(&decoder, exchange, routing_key, true);
    struct message *message = read_sections(&decoder, sections, BYTES("")) ? compose(&decoder, sections, true) : NULL;
    buffer_free(&decoder.headers);
    return message;
}

/* A message with a remainder came over AMQP 0-9-1, and its properties say more than its sections. */
static struct message *decode(const struct amqp10_sections *sections, struct bytes remainder, struct bytes default_key,
                              struct bytes headers, bool keeps_envelope)
{
    struct decoder decoder;
    struct message *message = NULL;
    start(&decoder, BYTES(""), default_key, false);
    if (read_sections(&decoder, sections, remainder)) {
        add_headers(&decoder, headers);
        bool has_remainder = decoder.remainder.size || (remainder.size && !(remainder.data[0] & REMAINDER_WHOLE));
        message = compose(&decoder, sections, keeps_envelope && !has_remainder);
    }
    buffer_free(&decoder.headers);
    return message;
}

struct message *amqp10_decode(struct bytes encoded, struct bytes default_key, struct bytes headers)
{
    struct amqp10_sections sections;
    return amqp10_find_sections(&sections, encoded) ? decode(&sections, BYTES(""), default_key, headers, false) : NULL;
}

/* ---- Reusing the last conversion ---- */

/* Only a message that ends with its single data section is memoized. */
static void memo_store(struct amqp10_memo *memo, struct bytes encoded, struct bytes remainder,
                       const struct amqp10_sections *sections, const struct message *message, struct bytes added)
{
    struct bytes head = {encoded.data, encoded.size - sections->body.size};
    memo->head.size = memo->remainder.size = memo->converted.size = 0;
    if (sections->body_kind != SECTION_DATA || !sections->data.data || sections->body.data != head.data + head.size ||
        head.size + remainder.size > MEMO_SIZE_MAX)
        return;
    const uint8_t *start = (const uint8_t *)message;
    struct bytes headers = message_headers(message);
    buffer_add(&memo->head, head);
    buffer_add(&memo->remainder, remainder);
    buffer_add(&memo->converted, (struct bytes){start, (size_t)(message_body(message).data - start)});
    memo->headers_at = added.size ? (size_t)(headers.data + headers.size - added.size - start) : 0;
    memo->headers_size = added.size;
    memo->outline_size = message->envelope_size ? sections->body.size - sections->data.size : 0;
}

static struct message *memo_lookup(const struct amqp10_memo *memo, struct bytes encoded, struct bytes remainder,
                                   struct bytes headers)
{
    struct bytes body;
    if (memo->converted.size == 0 || headers.size != memo->headers_size || encoded.size > AMQP10_ENCODED_SIZE_MAX ||
        !bytes_equal(remainder, buffer_bytes(&memo->remainder)) ||
        !amqp10_has_head(encoded, buffer_bytes(&memo->head), &body))
        return NULL;
    if (memo->outline_size && memo->outline_size != encoded.size - memo->head.size - body.size)
        return NULL;
    /* An envelope ends with the outline, which has the body's size, and which the encoded message has there too. */
    struct message *message = xmalloc(memo->converted.size + body.size);
    uint8_t *outline = put_bytes((uint8_t *)message, buffer_bytes(&memo->converted)) - memo->outline_size;
    put_bytes(outline, (struct bytes){body.data - memo->outline_size, memo->outline_size + body.size});
    put_bytes((uint8_t *)message + memo->headers_at, headers);
    message->body_size = (uint32_t)body.size;
    return message;
}

struct message *amqp10_decode_next(struct amqp10_memo *memo, struct bytes encoded, struct bytes remainder,
                                   struct bytes default_key, struct bytes headers)
{
    struct amqp10_sections sections;
    struct message *message = memo_lookup(memo, encoded, remainder, headers);
    if (!message && amqp10_find_sections(&sections, encoded) &&
        (message = decode(&sections, remainder, default_key, headers, memo->keeps_envelopes)))
        memo_store(memo, encoded, remainder, &sections, message, headers);
    return message;
}

void amqp10_memo_free(struct amqp10_memo *memo)
{
    buffer_free(&memo->head);
    buffer_free(&memo->remainder);
    buffer_free(&memo->converted);
}
