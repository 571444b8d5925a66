#include "protocols/stomp/conversion.h"

static const char *const header_names[PROPERTY_COUNT] = {
    [PROPERTY_CONTENT_TYPE] = "content-type",
    [PROPERTY_CONTENT_ENCODING] = "content-encoding",
    [PROPERTY_DELIVERY_MODE] = "persistent",
    [PROPERTY_PRIORITY] = "priority",
    [PROPERTY_CORRELATION_ID] = "correlation-id",
    [PROPERTY_REPLY_TO] = "reply-to",
    [PROPERTY_EXPIRATION] = "expiration",
    [PROPERTY_MESSAGE_ID] = "amqp-message-id",
    [PROPERTY_TIMESTAMP] = "timestamp",
    [PROPERTY_TYPE] = "type",
    [PROPERTY_USER_ID] = "user-id",
    [PROPERTY_APP_ID] = "app-id",
};

/* Returns PROPERTY_COUNT if the header is no property. */
static enum property find_property(struct bytes name)
{
    enum property property = 0;
    while (property < PROPERTY_COUNT &&
           !(header_names[property] && bytes_equal(name, bytes_of(header_names[property]))))
        property++;
    return property;
}

/* ---- From STOMP ---- */

static bool take_texts(struct properties *properties, struct buffer *headers, const struct stomp_frame *frame,
                       struct error *err)
{
    struct scanner in = scanner_of(frame->headers);
    struct bytes name;
    for (struct field field; table_next(&in, &name, &field);) {
        enum property property = find_property(name);
        if (property == PROPERTY_COUNT && !bytes_equal(name, BYTES("destination")))
            table_add(headers, name, field);
        if (property == PROPERTY_COUNT || property_number_width(property))
            continue;
        if (field.value.size > UINT8_MAX)
            return error_set(err, ERROR_SYNTAX, "the header %s may have at most 255 bytes", header_names[property]);
        properties_set(properties, property, field.value);
    }
    return true;
}

struct message *stomp_compose(const struct stomp_frame *frame, const struct stomp_destination *destination,
                              struct bytes reply_to, struct buffer *scratch, struct error *err)
{
    struct properties properties = {0};
    int64_t priority = -1, timestamp = -1;
    uint8_t priority_space, timestamp_space[sizeof timestamp];
    scratch->size = 0;
    if (!take_texts(&properties, scratch, frame, err) ||
        !stomp_integer(frame, "priority", 0, UINT8_MAX, &priority, err) ||
        !stomp_integer(frame, "timestamp", 0, INT64_MAX, &timestamp, err))
        return NULL;
    properties_set(&properties, PROPERTY_HEADERS, buffer_bytes(scratch));
    priority_space = (uint8_t)priority;
    put_u64(timestamp_space, (uint64_t)timestamp);
    if (priority >= 0)
        properties_set(&properties, PROPERTY_PRIORITY, (struct bytes){&priority_space, 1});
    if (timestamp >= 0)
        properties_set(&properties, PROPERTY_TIMESTAMP, (struct bytes){timestamp_space, sizeof timestamp_space});
    if (stomp_flag(frame, "persistent", false))
        properties_set(&properties, PROPERTY_DELIVERY_MODE, BYTES("\2"));
    if (reply_to.size)
        properties_set(&properties, PROPERTY_REPLY_TO, reply_to);
    struct message_parts parts = {name_bytes(&destination->exchange), name_bytes(&destination->key), .bcc = BYTES(""),
                                  .body = frame->body};
    return message_compose(&parts, &properties);
}

/* ---- To STOMP ---- */

/* Some clients take the last of several headers, so a publisher could otherwise replace the broker's. */
static bool is_reserved(struct bytes name, const struct properties *properties)
{
    static const char *const names[] = {"content-length", "destination", "message-id", "subscription", "ack",
                                        "redelivered",    NULL};
    enum property property = find_property(name);
    return bytes_find_word(names, name) >= 0 || (property < PROPERTY_COUNT && properties_have(properties, property));
}

static void add_own_headers(struct buffer *out, const struct properties *properties)
{
    struct buffer scratch = {0};
    struct scanner in = scanner_of(properties_get(properties, PROPERTY_HEADERS));
    struct bytes name;
    for (struct field field; table_next(&in, &name, &field);)
        if (name.size && field.type != FIELD_ARRAY && field.type != FIELD_TABLE && field.type != FIELD_BINARY &&
            field.type != FIELD_VOID && !is_reserved(name, properties))
            stomp_add_header(out, name, field_text(field, &scratch));
    buffer_free(&scratch);
}

static void add_property(struct buffer *out, enum property property, struct bytes value)
{
    struct bytes name = bytes_of(header_names[property]);
    if (property == PROPERTY_DELIVERY_MODE && value.data[0] == DELIVERY_MODE_PERSISTENT) {
        stomp_add_header(out, name, BYTES("true"));
    } else if (property_number_width(property)) {
        stomp_add_number(out, name, property == PROPERTY_TIMESTAMP ? load_u64(value.data) : value.data[0]);
    } else if (property == PROPERTY_REPLY_TO && !stomp_is_destination(value)) {
        buffer_add(out, BYTES("reply-to:/reply-queue/"));
        stomp_add_escaped(out, value);
        buffer_add_u8(out, '\n');
    } else {
        stomp_add_header(out, name, value);
    }
}

void stomp_add_properties(struct buffer *out, const struct message *message)
{
    struct properties properties;
    message_decode_properties(message, &properties);
    add_own_headers(out, &properties);
    for (enum property property = 0; property < PROPERTY_COUNT; property++)
        if (header_names[property] && properties_have(&properties, property))
            add_property(out, property, properties.values[property]);
}
