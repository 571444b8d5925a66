#include "broker/routing/interceptors.h"
#include "core/message/table.h"

#define TIMESTAMP_HEADER BYTES("timestamp_in_ms")
#define ROUTING_NODE_HEADER BYTES("x-routed-by")

static bool should_set(enum interception interception, bool is_present)
{
    return interception == INTERCEPT_ALWAYS || (interception == INTERCEPT_IF_ABSENT && !is_present);
}

struct message *interceptors_stamp(const struct broker *broker, struct message *message)
{
    const struct broker_options *options = &broker->options;
    struct properties properties;
    message_decode_properties(message, &properties);
    struct bytes headers = properties_get(&properties, PROPERTY_HEADERS);
    struct buffer added = {0}, merged = {0};
    struct field field;
    uint8_t seconds[sizeof(uint64_t)];
    put_u64(seconds, broker->loop->wall / 1000);
    if (should_set(options->adds_timestamp, properties_have(&properties, PROPERTY_TIMESTAMP)))
        properties_set(&properties, PROPERTY_TIMESTAMP, (struct bytes){seconds, sizeof seconds});
    if (should_set(options->adds_timestamp, table_find(headers, TIMESTAMP_HEADER, &field)))
        table_add_u64(&added, TIMESTAMP_HEADER, FIELD_INT64, broker->loop->wall);
    if (should_set(options->adds_routing_node, table_find(headers, ROUTING_NODE_HEADER, &field)))
        table_add_string(&added, ROUTING_NODE_HEADER, bytes_of(options->node_name));
    table_add_merged(&merged, headers, buffer_bytes(&added));
    properties_set(&properties, PROPERTY_HEADERS, buffer_bytes(&merged));

    struct message_parts parts = message_parts(message);
    struct message *stamped = message_compose(&parts, &properties);
    message_release(message);
    buffer_free(&added);
    buffer_free(&merged);
    return stamped;
}
