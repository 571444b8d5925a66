/* Writes a message for an AMQP 1.0 reader. The header and the annotations are the broker's to write. The bare message
 * and the footer come from the envelope, if there is one, and are otherwise converted from the properties. */
#include "core/message/amqp10.h"

#include "core/message/amqp10_field.h"
#include "core/message/amqp10_mapping.h"
#include "core/message/envelope.h"

#define HISTORY_HEADER BYTES("x-death")
#define HISTORY_ANNOTATION BYTES("x-opt-deaths")
#define RECEIVED_HEADER BYTES("timestamp_in_ms")
#define RECEIVED_ANNOTATION BYTES("x-opt-rabbitmq-received-time")

/* The broker writes or removes these headers, so the properties have the last word on their annotations. */
static bool is_written_by_broker(struct bytes key)
{
    static const char *const keys[] = {"x-delivery-count",
                                       "x-stream-offset",
                                       "x-stream-skipped",
                                       "x-stream-partition",
                                       "x-routed-by",
                                       "x-delay",
                                       NULL};
    return bytes_start_with(key, BYTES("x-first-death-")) || bytes_start_with(key, BYTES("x-last-death-")) ||
           bytes_find_word(keys, key) >= 0;
}

static void add_key(struct buffer *out, struct amqp10_section_span *map, struct bytes key)
{
    amqp10_add_sized(out, AMQP10_SYMBOL, key);
    map->count += 2;
}

/* ---- The history of a dead letter ---- */

static void add_routing_keys(struct buffer *out, struct bytes entry)
{
    struct field keys = {0}, key;
    table_find(entry, BYTES("routing-keys"), &keys);
    size_t start = amqp10_begin_array(out, AMQP10_STRING), count = 0;
    for (struct scanner in = scanner_of(keys.type == FIELD_ARRAY ? keys.value : BYTES("")); array_next(&in, &key);) {
        size_t text = buffer_begin_long(out);
        buffer_add_text(out, key.value);
        buffer_end_long(out, text);
        count++;
    }
    amqp10_end_wide(out, start, count);
}

/* Without `times`, only the time of the first death is known, and only to the second. */
static void add_death(struct buffer *out, struct bytes entry, struct scanner *times)
{
    struct field time;
    uint64_t first = table_find(entry, BYTES("time"), &time) && time.type == FIELD_TIMESTAMP
                         ? load_u64(time.value.data) * 1000
                         : 0,
             last = first, ttl;
    if (times->rest.size) {
        first = scan_u64(times);
        last = scan_u64(times);
    }
    struct amqp10_section_span map = {.start = amqp10_begin_wide(out)};
    if (bytes_to_u64(table_string(entry, BYTES("original-expiration")), &ttl) && ttl <= UINT32_MAX) {
        add_key(out, &map, BYTES("ttl"));
        amqp10_add_uint(out, (uint32_t)ttl);
    }
    add_key(out, &map, BYTES("queue"));
    amqp10_add_text(out, table_string(entry, BYTES("queue")));
    add_key(out, &map, BYTES("reason"));
    amqp10_add_sized(out, AMQP10_SYMBOL, table_string(entry, BYTES("reason")));
    add_key(out, &map, BYTES("count"));
    amqp10_add_u64(out, AMQP10_ULONG, (uint64_t)table_integer(entry, BYTES("count"), 1));
    add_key(out, &map, BYTES("first-time"));
    amqp10_add_u64(out, AMQP10_TIMESTAMP, first);
    add_key(out, &map, BYTES("last-time"));
    amqp10_add_u64(out, AMQP10_TIMESTAMP, last);
    add_key(out, &map, BYTES("exchange"));
    amqp10_add_text(out, table_string(entry, BYTES("exchange")));
    add_key(out, &map, BYTES("routing-keys"));
    add_routing_keys(out, entry);
    amqp10_end_wide(out, map.start, map.count);
}

static void add_history(struct buffer *out, struct bytes history, struct bytes death_times)
{
    struct scanner in = scanner_of(history), times = scanner_of(death_times);
    size_t start = amqp10_begin_array(out, AMQP10_MAP), count = 0;
    for (struct field entry; array_next(&in, &entry) && entry.type == FIELD_TABLE; count++)
        add_death(out, entry.value, &times);
    amqp10_end_wide(out, start, count);
}

/* ---- Annotations ---- */

struct annotator {
    struct buffer *out;
    struct amqp10_section_span map;
    bool has_history, has_received_time; /* From the headers. */
};

static void annotate_from_headers(struct annotator *self, const struct message *message, struct bytes headers,
                                  struct bytes death_times)
{
    bool is_converted = message_format(message) != FORMAT_AMQP_10;
    struct scanner in = scanner_of(headers);
    struct bytes key;
    int64_t time;
    for (struct field field; table_next(&in, &key, &field);) {
        if (bytes_equal(key, HISTORY_HEADER) && field.type == FIELD_ARRAY && !self->has_history &&
            (is_converted || death_times.size)) {
            self->has_history = true;
            add_key(self->out, &self->map, HISTORY_ANNOTATION);
            add_history(self->out, field.value, death_times);
        } else if (bytes_equal(key, RECEIVED_HEADER) && field_to_integer(field, &time) && !self->has_received_time) {
            self->has_received_time = true;
            add_key(self->out, &self->map, RECEIVED_ANNOTATION);
            amqp10_add_u64(self->out, AMQP10_TIMESTAMP, (uint64_t)time);
        } else if ((is_converted || is_written_by_broker(key)) && amqp10_header_is_annotation(key, field)) {
            add_key(self->out, &self->map, bytes_equal(key, HEADER_CC) ? ANNOTATION_CC : key);
            amqp10_add_field(self->out, field, AMQP10_COMPACT);
        }
    }
}

static bool is_superseded(const struct annotator *self, struct bytes key)
{
    return is_written_by_broker(key) || bytes_equal(key, ANNOTATION_EXCHANGE) ||
           bytes_equal(key, ANNOTATION_ROUTING_KEY) || bytes_equal(key, ANNOTATION_REMAINDER) ||
           (self->has_history && bytes_equal(key, HISTORY_ANNOTATION)) ||
           (self->has_received_time && bytes_equal(key, RECEIVED_ANNOTATION));
}

/* Takes one entry of a map. Its key is empty unless it is text. */
static bool scan_entry(struct scanner *in, struct bytes *key, struct bytes *entry)
{
    struct amqp10_value name, value;
    *entry = in->rest;
    amqp10_scan(in, &name);
    amqp10_scan(in, &value);
    entry->size -= in->rest.size;
    *key = amqp10_is_text(&name) ? name.bytes : BYTES("");
    return !in->failed;
}

static void add_annotations(struct buffer *out, const struct message *message, const struct properties *properties,
                            const struct amqp10_envelope *envelope)
{
    struct annotator self = {out, .map = amqp10_begin_section(out, SECTION_ANNOTATIONS, AMQP10_MAP)};
    if (properties_have(properties, PROPERTY_HEADERS))
        annotate_from_headers(&self, message, properties->values[PROPERTY_HEADERS], envelope->death_times);
    struct bytes key, entry;
    for (struct scanner in = scanner_of(envelope->annotations); in.rest.size && scan_entry(&in, &key, &entry);) {
        if (is_superseded(&self, key))
            continue;
        buffer_add(out, entry);
        self.map.count += 2;
    }
    if (message_format(message) != FORMAT_AMQP_10 && properties_have(properties, PROPERTY_TYPE))
        amqp10_annotate(out, &self.map, ANNOTATION_TYPE, properties->values[PROPERTY_TYPE]);
    amqp10_annotate(out, &self.map, ANNOTATION_EXCHANGE, message_exchange(message));
    amqp10_annotate(out, &self.map, ANNOTATION_ROUTING_KEY, message_routing_key(message));
    amqp10_end(out, self.map.start, self.map.count);
}

/* ---- The body ---- */

/* Returns false, and adds nothing, unless the outline has a single section. Otherwise the body is left out. */
static bool add_single_section(struct buffer *out, struct bytes outline)
{
    struct scanner in = scanner_of(outline);
    amqp10_scan_data_size(&in);
    if (in.rest.size)
        return false;
    buffer_add(out, outline);
    return true;
}

static void add_sections(struct buffer *out, struct bytes outline, struct bytes body)
{
    struct scanner content = scanner_of(body);
    for (struct scanner in = scanner_of(outline); in.rest.size;) {
        struct bytes head = in.rest;
        size_t size = amqp10_scan_data_size(&in);
        buffer_add(out, (struct bytes){head.data, head.size - in.rest.size});
        buffer_add(out, scan_bytes(&content, size));
    }
}

/* That is how a body other than data comes back from an AMQP 0-9-1 client, such as a shovel. */
static bool has_encoded_body(const struct message *message, const struct properties *properties)
{
    struct amqp10_sections sections;
    struct bytes body = message_body(message);
    return bytes_equal(properties_get(properties, PROPERTY_TYPE), ENCODED_BODY_TYPE) &&
           amqp10_find_sections(&sections, body) && sections.is_in_order && sections.body.data == body.data;
}

struct amqp10_body_place amqp10_encode_delivery(struct buffer *out, const struct message *message,
                                                struct amqp10_attempt attempt)
{
    struct properties properties;
    message_decode_properties(message, &properties);
    struct amqp10_envelope envelope = amqp10_envelope_of(message);
    struct bytes body = message_body(message);
    amqp10_add_full_header(out, &properties, attempt);
    add_annotations(out, message, &properties, &envelope);
    if (message_format(message) != FORMAT_AMQP_10) {
        amqp10_add_converted_sections(out, message, &properties);
        if (!has_encoded_body(message, &properties)) {
            amqp10_add_descriptor(out, SECTION_DATA);
            amqp10_add_size(out, AMQP10_BINARY, body.size);
        }
        return (struct amqp10_body_place){out->size, body};
    }
    buffer_add(out, envelope.properties);
    buffer_add(out, envelope.application);
    if (!add_single_section(out, envelope.outline)) {
        add_sections(out, envelope.outline, body);
        body.size = 0;
    }
    struct amqp10_body_place place = {out->size, body};
    buffer_add(out, envelope.footer);
    return place;
}

/* ---- Modifying ---- */

static void add_merged_annotations(struct buffer *out, struct bytes annotations, struct bytes table)
{
    struct bytes key, entry;
    struct field field;
    for (struct scanner in = scanner_of(annotations); in.rest.size && scan_entry(&in, &key, &entry);)
        if (!table_find(table, key, &field))
            buffer_add(out, entry);
    for (struct scanner in = scanner_of(table); table_next(&in, &key, &field);) {
        if (!amqp10_header_is_annotation(key, field))
            continue;
        amqp10_add_sized(out, AMQP10_SYMBOL, key);
        buffer_add(out, field.value);
    }
}

static void add_merged_headers(struct buffer *out, struct bytes headers, struct bytes table)
{
    struct buffer converted = {0};
    struct bytes key;
    struct field field;
    for (struct scanner in = scanner_of(table); table_next(&in, &key, &field);) {
        struct amqp10_value value = amqp10_list_item(field.value, 0);
        size_t size = converted.size;
        if (!amqp10_add_header(&converted, key, &value))
            converted.size = size;
    }
    table_add_merged(out, headers, buffer_bytes(&converted));
    buffer_free(&converted);
}

struct message *amqp10_with_annotations(const struct message *message, struct bytes table)
{
    struct buffer annotations = {0}, stored = {0}, headers = {0};
    struct message_parts parts = message_parts(message);
    if (message_format(message) == FORMAT_AMQP_10) {
        struct amqp10_envelope envelope = amqp10_envelope_of(message);
        add_merged_annotations(&annotations, envelope.annotations, table);
        envelope.annotations = buffer_bytes(&annotations);
        amqp10_envelope_add(&stored, &envelope);
        parts.envelope = buffer_bytes(&stored);
    }
    struct properties properties;
    message_decode_properties(message, &properties);
    add_merged_headers(&headers, properties_get(&properties, PROPERTY_HEADERS), table);
    properties_set(&properties, PROPERTY_HEADERS, buffer_bytes(&headers));
    struct message *modified = message_compose(&parts, &properties);
    modified->flags |= message->flags & MESSAGE_HISTORY_FLAGS;
    buffer_free(&annotations);
    buffer_free(&stored);
    buffer_free(&headers);
    return modified;
}
