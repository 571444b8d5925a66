#include "message/message.h"

#include "message/table.h"

void message_decode_properties(const struct message *message, struct properties *properties)
{
    if (!properties_decode(properties, message_properties(message)))
        properties->flags = 0;
}

static void summarise_properties(struct message *message, const struct properties *properties)
{
    struct bytes mode = properties_get(properties, PROPERTY_DELIVERY_MODE);
    if (mode.size && mode.data[0] == DELIVERY_MODE_PERSISTENT)
        message->flags |= MESSAGE_PERSISTENT;
    if (properties_have(properties, PROPERTY_PRIORITY)) {
        message->flags |= MESSAGE_HAS_PRIORITY;
        message->priority = properties->values[PROPERTY_PRIORITY].data[0];
    }
    if (properties_have(properties, PROPERTY_EXPIRATION))
        message->flags |= MESSAGE_HAS_EXPIRATION;
    if (properties_have(properties, PROPERTY_HEADERS))
        message->flags |= MESSAGE_HAS_HEADERS;
}

/* Writes all but the properties, which go at `*properties_space`. */
static struct message *allocate(const struct message_parts *parts, size_t properties_size, uint8_t **properties_space)
{
    assert(parts->exchange.size <= UINT8_MAX && parts->routing_key.size <= UINT8_MAX);
    struct message head = {
        .references = 1,
        .body_size = (uint32_t)parts->body.size,
        .properties_size = (uint32_t)properties_size,
        .bcc_size = (uint32_t)parts->bcc.size,
        .exchange_size = (uint8_t)parts->exchange.size,
        .routing_key_size = (uint8_t)parts->routing_key.size,
    };
    struct message *message = xmalloc(sizeof head + message_data_size(&head));
    *message = head;
    *properties_space = put_bytes(put_bytes(message->data, parts->exchange), parts->routing_key);
    uint8_t *body = put_bytes(*properties_space + properties_size, parts->bcc);
    if (parts->body.data)
        put_bytes(body, parts->body);
    return message;
}

struct message *message_create(const struct message_parts *parts)
{
    uint8_t *space;
    struct message *message = allocate(parts, parts->properties.size, &space);
    put_bytes(space, parts->properties);
    struct properties properties;
    message_decode_properties(message, &properties);
    summarise_properties(message, &properties);
    return message;
}

struct message *message_compose(const struct message_parts *parts, const struct properties *properties)
{
    uint8_t *space;
    struct message *message = allocate(parts, properties_size(properties), &space);
    properties_put(space, properties);
    summarise_properties(message, properties);
    return message;
}

struct message_parts message_parts(const struct message *message)
{
    return (struct message_parts){
        .exchange = message_exchange(message),
        .routing_key = message_routing_key(message),
        .properties = message_properties(message),
        .bcc = message_bcc(message),
        .body = message_body(message),
    };
}

struct bytes message_headers(const struct message *message)
{
    if (!(message->flags & MESSAGE_HAS_HEADERS))
        return BYTES("");
    struct properties properties;
    message_decode_properties(message, &properties);
    return properties_get(&properties, PROPERTY_HEADERS);
}

struct message *message_with_headers(const struct message *message, struct bytes headers)
{
    struct properties properties;
    message_decode_properties(message, &properties);
    struct buffer merged = {0};
    table_add_merged(&merged, properties_get(&properties, PROPERTY_HEADERS), headers);
    properties_set(&properties, PROPERTY_HEADERS, buffer_bytes(&merged));
    struct message_parts parts = message_parts(message);
    struct message *edited = message_compose(&parts, &properties);
    buffer_free(&merged);
    return edited;
}

void message_add_record(struct buffer *out, const struct message *message)
{
    struct bytes data = {message->data, message_data_size(message)};
    uint8_t *at = buffer_extend(out, MESSAGE_RECORD_HEADER_SIZE + data.size);
    at = put_u32(put_u32(put_u32(at, message->body_size), message->properties_size), message->bcc_size);
    at = put_u8(put_u8(at, message->exchange_size), message->routing_key_size);
    put_bytes(put_u8(put_u8(at, message->priority), message->flags), data);
}

bool message_scan_record(struct scanner *in, struct message *head, struct bytes *data)
{
    if (in->rest.size == 0)
        return false;
    const uint8_t *at = scan_bytes(in, MESSAGE_RECORD_HEADER_SIZE).data;
    if (in->failed)
        return false;
    *head = (struct message){
        .references = 1,
        .body_size = load_u32(at),
        .properties_size = load_u32(at + 4),
        .bcc_size = load_u32(at + 8),
        .exchange_size = at[12],
        .routing_key_size = at[13],
        .priority = at[14],
        .flags = at[15],
    };
    *data = scan_bytes(in, message_data_size(head));
    return !in->failed;
}

struct message *message_from_record(const struct message *head, struct bytes data)
{
    struct message *message = xmalloc(sizeof *head + data.size);
    *message = *head;
    put_bytes(message->data, data);
    return message;
}
