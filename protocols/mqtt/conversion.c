#include "protocols/mqtt/conversion.h"

#include <inttypes.h>

#include "broker/broker.h"
#include "core/base/percent.h"
#include "core/message/expiration.h"
#include "core/message/table.h"

/* With this many, the headers for other protocols fit their usual frame. */
#define PROPERTIES_SIZE_MAX (80 * KIB)

/* ---- From MQTT ---- */

static bool has_wildcard(struct bytes topic)
{
    return memchr(topic.data, '+', topic.size) || memchr(topic.data, '#', topic.size);
}

bool mqtt_check_topic(const struct mqtt_server *server, struct bytes topic, struct error *err)
{
    struct topic_space space;
    if (topic.size == 0 || has_wildcard(topic))
        return error_set(err, ERROR_UNEXPECTED_FRAME, "a topic cannot be empty, or have a wildcard");
    bool fits = topic.size <= MQTT_TOPIC_SIZE_MAX &&
                (!server->options.is_sparkplug || mqtt_topic_to_key(&space, topic, true).size <= MQTT_TOPIC_SIZE_MAX);
    return fits || error_set(err, ERROR_SYNTAX, "a topic may have at most %d bytes", MQTT_TOPIC_SIZE_MAX);
}

struct property_converter {
    struct mqtt_server *server;
    struct mqtt_envelope envelope;
    struct properties properties;
    char expiration[sizeof "315360000000"];
};

static void convert_expiry(struct property_converter *converter, uint32_t seconds)
{
    uint64_t ttl = MIN(seconds * UINT64_C(1000), TTL_MAX);
    snprintf(converter->expiration, sizeof converter->expiration, "%" PRIu64, ttl);
    properties_set(&converter->properties, PROPERTY_EXPIRATION, bytes_of(converter->expiration));
    converter->envelope.expires_at = broker_loop(converter->server->set.broker)->wall + ttl;
}

static bool convert_property(struct property_converter *converter, const struct mqtt_property *property,
                             struct error *err)
{
    struct mqtt_server *server = converter->server;
    struct bytes value = property->value;
    struct topic_space space;
    if (property->id == MQTT_MESSAGE_EXPIRY)
        convert_expiry(converter, property->number);
    else if (property->id != MQTT_ALIAS && property->id != MQTT_WILL_DELAY && property->id != MQTT_SUBSCRIPTION_ID)
        buffer_add(&server->list, property->encoded);

    if (property->id == MQTT_RESPONSE_TOPIC) {
        if (!mqtt_check_topic(server, value, err))
            return false;
        table_add_string(&server->table, MQTT_REPLY_HEADER,
                         mqtt_topic_to_key(&space, value, server->options.is_sparkplug));
    } else if (property->id == MQTT_CONTENT_TYPE && value.size <= UINT8_MAX) {
        properties_set(&converter->properties, PROPERTY_CONTENT_TYPE, value);
    } else if (property->id == MQTT_CORRELATION_DATA && value.size <= UINT8_MAX && mqtt_is_text(value)) {
        properties_set(&converter->properties, PROPERTY_CORRELATION_ID, value);
    } else if (property->id == MQTT_CORRELATION_DATA) {
        table_add_string(&server->table, MQTT_CORRELATION_HEADER, value);
    } else if (property->id == MQTT_USER_PROPERTY && property->name.size <= UINT8_MAX) {
        table_add_string(&server->table, property->name, value);
    }
    return true;
}

/* A table cannot repeat a key, as user properties can. The first stays. */
static void remove_repeated_keys(struct buffer *table)
{
    struct ring entries = RING_OF(struct table_entry);
    struct buffer unique = {0};
    table_sort(&entries, buffer_bytes(table));
    for (size_t i = 0; i < entries.count; i++) {
        const struct table_entry *entry = ring_at(&entries, i);
        if (i == 0 || !bytes_equal(entry->key, RING_AT(&entries, struct table_entry, i - 1).key))
            table_add(&unique, entry->key, entry->field);
    }
    ring_free(&entries);
    buffer_free(table);
    *table = unique;
}

static bool convert_properties(struct property_converter *converter, struct bytes properties, struct error *err)
{
    struct mqtt_server *server = converter->server;
    if (properties.size > PROPERTIES_SIZE_MAX)
        return error_set(err, ERROR_NOT_ALLOWED, "a message's properties may have at most %zu KiB",
                         PROPERTIES_SIZE_MAX / KIB);
    server->table.size = server->list.size = 0;
    struct scanner in = scanner_of(properties);
    for (struct mqtt_property property; mqtt_next_property(&in, &property);)
        if (!convert_property(converter, &property, err))
            return false;
    converter->envelope.properties = buffer_bytes(&server->list);
    if (server->table.size) {
        remove_repeated_keys(&server->table);
        properties_set(&converter->properties, PROPERTY_HEADERS, buffer_bytes(&server->table));
    }
    return true;
}

struct message *mqtt_compose(struct mqtt_server *server, const struct publication *publication, struct error *err)
{
    struct property_converter converter;
    converter.server = server;
    converter.envelope = publication->envelope;
    converter.properties.flags = 0;
    if (publication->properties.size && !convert_properties(&converter, publication->properties, err))
        return NULL;
    properties_set(&converter.properties, PROPERTY_DELIVERY_MODE, converter.envelope.qos ? BYTES("\2") : BYTES("\1"));
    struct bytes topic = publication->topic;
    struct topic_space space;
    struct bytes key = mqtt_topic_to_key(&space, topic, server->options.is_sparkplug);
    if (memchr(topic.data, '.', topic.size))
        converter.envelope.topic = topic;
    server->envelope.size = 0;
    mqtt_envelope_add(&server->envelope, &converter.envelope, key);
    struct message_parts parts = {bytes_of(server->options.exchange), key, .bcc = BYTES(""),
                                  .body = publication->payload, .envelope = buffer_bytes(&server->envelope)};
    return message_compose(&parts, &converter.properties);
}

/* ---- To MQTT ---- */

static void add_response_topic(struct buffer *out, const struct mqtt_server *server, struct bytes key)
{
    struct topic_space space;
    if (key.size && key.size <= MQTT_TOPIC_SIZE_MAX)
        mqtt_add_value(out, MQTT_RESPONSE_TOPIC, mqtt_key_to_topic(&space, key, server->options.is_sparkplug));
}

/* Empty unless the address is one of AMQP 1.0, and leads to MQTT's exchange. */
static struct bytes key_in_address(struct topic_space *space, const struct mqtt_server *server, struct bytes address)
{
    if (!bytes_start_with(address, MQTT_REPLY_PREFIX))
        return BYTES("");
    struct bytes key = bytes_skip(address, MQTT_REPLY_PREFIX.size), exchange = bytes_take_word(&key, '/');
    bool is_valid = percent_decode(exchange, space->data, sizeof space->data, &exchange) &&
                    bytes_equal(exchange, bytes_of(server->options.exchange)) &&
                    percent_decode(key, space->data, sizeof space->data, &key);
    return is_valid ? key : BYTES("");
}

static void add_headers(struct buffer *out, struct bytes headers, bool has_correlation_id)
{
    struct buffer scratch = {0};
    struct scanner in = scanner_of(headers);
    struct bytes key;
    for (struct field field; table_next(&in, &key, &field);) {
        if (!has_correlation_id && bytes_equal(key, MQTT_CORRELATION_HEADER)) {
            mqtt_add_value(out, MQTT_CORRELATION_DATA, field_text(field, &scratch));
            has_correlation_id = true;
        } else if (field.type != FIELD_ARRAY && field.type != FIELD_TABLE && field.type != FIELD_BINARY &&
                   !bytes_equal(key, MQTT_REPLY_HEADER)) {
            mqtt_add_user_property(out, key, field.type == FIELD_VOID ? BYTES("") : field_text(field, &scratch));
        }
    }
    buffer_free(&scratch);
}

static void add_converted(struct buffer *out, const struct mqtt_server *server, const struct message *message)
{
    struct properties properties;
    struct topic_space space;
    message_decode_properties(message, &properties);
    struct bytes headers = properties_get(&properties, PROPERTY_HEADERS);
    if (message_format(message) == FORMAT_AMQP_10 && amqp10_envelope_of(message).outline.size == 0)
        mqtt_add_value(out, MQTT_CONTENT_TYPE, BYTES("message/vnd.rabbitmq.amqp"));
    else if (properties_have(&properties, PROPERTY_CONTENT_TYPE))
        mqtt_add_value(out, MQTT_CONTENT_TYPE, properties.values[PROPERTY_CONTENT_TYPE]);
    struct bytes key = table_string(headers, MQTT_REPLY_HEADER);
    add_response_topic(out, server,
                       key.size ? key : key_in_address(&space, server, properties_get(&properties, PROPERTY_REPLY_TO)));
    if (properties_have(&properties, PROPERTY_CORRELATION_ID))
        mqtt_add_value(out, MQTT_CORRELATION_DATA, properties.values[PROPERTY_CORRELATION_ID]);
    add_headers(out, headers, properties_have(&properties, PROPERTY_CORRELATION_ID));
}

void mqtt_add_message_properties(struct buffer *out, const struct mqtt_server *server, const struct message *message,
                                 const struct mqtt_envelope *envelope)
{
    if (message_format(message) != FORMAT_MQTT) {
        add_converted(out, server, message);
        return;
    }
    uint64_t now = broker_loop(server->set.broker)->wall;
    buffer_add(out, envelope->properties);
    if (envelope->expires_at)
        mqtt_add_number(out, MQTT_MESSAGE_EXPIRY, (uint32_t)((MAX(envelope->expires_at, now) - now + 999) / 1000));
}
