/* mqtt.h: MQTT's topics, and the envelope of a message that was published over MQTT (see envelope.h).
 *
 *   u8 format | u8 flags | the optional members of the struct, in its order | MQTT 5 properties
 *
 * A topic becomes a routing key with dots for its slashes. That cannot be undone if the topic has dots of its own, so
 * the envelope then keeps the topic. It also keeps a checksum of the key, because a dead letter may get another. */
#pragma once

#include "core/base/hash.h"
#include "core/message/envelope.h"

/* The argument that marks a binding as an MQTT subscription, and holds its topic filter. */
#define MQTT_FILTER_KEY BYTES("x-mqtt-filter")

/* Other protocols find a response topic here, as a routing key. */
#define MQTT_REPLY_HEADER BYTES("x-reply-to-topic")
/* In AMQP 1.0 it is an address that begins so. */
#define MQTT_REPLY_PREFIX BYTES("/exchanges/")
/* For correlation data that is too long for the property, or is no text. */
#define MQTT_CORRELATION_HEADER BYTES("x-correlation-id")

/* A topic or a filter must fit a routing key. */
enum { MQTT_TOPIC_SIZE_MAX = UINT8_MAX };

struct mqtt_envelope {
    uint8_t qos;
    bool retains;
    bool is_deduplicated; /* Its publisher may send it again, with the same identity. */
    /* These are optional: zero or empty if they are absent. */
    uint64_t expires_at;   /* Milliseconds since 1970. */
    uint64_t publisher;    /* A hash of the client id, if that client does not want its own messages. */
    struct bytes identity; /* A struct digest, for QoS 2. */
    struct bytes topic;
    struct bytes properties; /* Those that subscribers get unchanged. */
};

/* Zeroed for a message of another format. */
struct mqtt_envelope mqtt_envelope_of(const struct message *message);
/* `key` is the message's routing key. */
void mqtt_envelope_add(struct buffer *out, const struct mqtt_envelope *envelope, struct bytes key);
/* Returns a copy whose expiry interval begins at `now`. */
struct message *mqtt_restart_expiry(const struct message *message, uint64_t now);

/* Empty unless the message was published over MQTT to a topic that its routing key does not tell. */
static inline struct bytes mqtt_kept_topic(const struct message *message)
{
    return message_format(message) == FORMAT_MQTT ? mqtt_envelope_of(message).topic : (struct bytes){0};
}

/* Room for a topic or a key. Sparkplug's conversion adds two bytes. */
struct topic_space {
    uint8_t data[MQTT_TOPIC_SIZE_MAX + 2];
};

/* With `is_sparkplug`, the dot in a first level such as "spBv1.0" becomes "___" and back, as in RabbitMQ. The first
 * also takes a filter, and its result may be too long for a key. The second gives a valid topic for any key. */
struct bytes mqtt_topic_to_key(struct topic_space *space, struct bytes topic, bool is_sparkplug);
struct bytes mqtt_key_to_topic(struct topic_space *space, struct bytes key, bool is_sparkplug);
struct bytes mqtt_message_topic(struct topic_space *space, const struct message *message, bool is_sparkplug);

/* The filter of a binding. Empty unless its key agrees, because topic permissions judge only the key. */
struct bytes mqtt_binding_filter(struct bytes key, struct bytes arguments);
/* Whether its size and its wildcards are right. */
bool mqtt_filter_is_valid(struct bytes filter);
bool mqtt_filter_matches(struct bytes filter, struct bytes topic);
/* What every topic that the filter matches begins with. */
struct bytes mqtt_filter_prefix(struct bytes filter);
