#include "core/message/message.h"

#include "core/message/table.h"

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
static ALWAYS_INLINE struct message *allocate(const struct message_parts *parts, size_t properties_size,
                                              uint8_t **properties_space)
{
    assert(parts->exchange.size <= UINT8_MAX && parts->routing_key.size <= UINT8_MAX);
    struct message head = {
        .references = 1,
        .body_size = (uint32_t)parts->body.size,
        .properties_size = (uint32_t)properties_size,
        .bcc_size = (uint32_t)parts->bcc.size,
        .envelope_size = (uint32_t)parts->envelope.size,
        .exchange_size = (uint8_t)parts->exchange.size,
        .routing_key_size = (uint8_t)parts->routing_key.size,
    };
    struct message *message = xmalloc(sizeof head + message_data_size(&head));
    *message = head;
    *properties_space = put_bytes(put_bytes(message->data, parts->exchange), parts->routing_key);
    uint8_t *envelope = put_bytes(*properties_space + properties_size, parts->bcc);
    if (parts->envelope.data)
        put_bytes(envelope, parts->envelope);
    if (parts->body.data)
        put_bytes(envelope + parts->envelope.size, parts->body);
    return message;
}

struct message *message_create_decoded(const struct message_parts *parts, const struct properties *properties)
{
    uint8_t *space;
    struct message *message = allocate(parts, parts->properties.size, &space);
    put_bytes(space, parts->properties);
    summarise_properties(message, properties);
    return message;
}

struct message *message_create(const struct message_parts *parts)
{
    struct properties properties;
    if (!properties_decode(&properties, parts->properties))
        properties.flags = 0;
    return message_create_decoded(parts, &properties);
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
        .envelope = message_envelope(message),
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

struct bytes message_header_text(const struct message *message, struct bytes key, struct buffer *scratch)
{
    struct field field;
    if (!table_find(message_headers(message), key, &field) || field.type == FIELD_VOID)
        return (struct bytes){0};
    return field_text(field, scratch);
}

/* Frees `headers`. */
static struct message *compose_with_headers(struct message_parts parts, struct properties *properties,
                                            struct buffer *headers)
{
    properties_set(properties, PROPERTY_HEADERS, buffer_bytes(headers));
    struct message *message = message_compose(&parts, properties);
    buffer_free(headers);
    return message;
}

struct message *message_with_headers(const struct message *message, struct bytes headers)
{
    struct properties properties;
    message_decode_properties(message, &properties);
    struct buffer merged = {0};
    table_add_merged(&merged, properties_get(&properties, PROPERTY_HEADERS), headers);
    return compose_with_headers(message_parts(message), &properties, &merged);
}

struct message *message_trim_headers(const struct message *message, size_t size_max, struct bytes preferred)
{
    enum { NOTE_SIZE_MAX = 32 };
    struct properties properties;
    message_decode_properties(message, &properties);
    struct bytes all = properties_get(&properties, PROPERTY_HEADERS), key;
    size_t room = size_max - (message->properties_size - all.size) - NOTE_SIZE_MAX;
    struct buffer retained = {0};
    struct field field;
    uint64_t omitted = 0;
    for (int pass = 0; pass < 2; pass++) {
        struct scanner in = scanner_of(all);
        for (struct bytes entry = in.rest; table_next(&in, &key, &field); entry = in.rest) {
            entry.size -= in.rest.size;
            if (bytes_start_with(key, preferred) != (pass == 0))
                continue;
            if (retained.size + entry.size <= room)
                buffer_add(&retained, entry);
            else
                omitted++;
        }
    }
    table_add_u64(&retained, BYTES("x-headers-omitted"), FIELD_INT64, omitted);
    return compose_with_headers(message_parts(message), &properties, &retained);
}

struct message *message_without_header(const struct message *message, const struct message_parts *parts,
                                       struct bytes key)
{
    struct properties properties;
    message_decode_properties(message, &properties);
    struct buffer headers = {0};
    table_add_without(&headers, properties_get(&properties, PROPERTY_HEADERS), key);
    return compose_with_headers(*parts, &properties, &headers);
}

struct bytes message_cc(const struct message *message)
{
    struct field cc;
    bool has_cc = (message->flags & (MESSAGE_HAS_HEADERS | MESSAGE_IGNORES_CC)) == MESSAGE_HAS_HEADERS &&
                  table_find(message_headers(message), BYTES("CC"), &cc);
    return has_cc && cc.type == FIELD_ARRAY ? cc.value : BYTES("");
}

void message_add_routing_keys(struct buffer *out, const struct message *message)
{
    array_add(out, (struct field){FIELD_STRING, message_routing_key(message)});
    struct scanner in = scanner_of(message_cc(message));
    for (struct field field; array_next(&in, &field);)
        if (field.type == FIELD_STRING)
            array_add(out, field);
}
