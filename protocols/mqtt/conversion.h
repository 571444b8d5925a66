/* conversion.h: between MQTT's messages and the broker's. A message from MQTT keeps its own properties in its envelope,
 * and gets those of AMQP 0-9-1 beside them, as RabbitMQ would convert them. */
#pragma once

#include "core/message/mqtt.h"
#include "protocols/mqtt/mqtt_protocol.h"
#include "protocols/mqtt/packet.h"

/* A PUBLISH or a will. */
struct publication {
    struct bytes topic, properties, payload;
    struct mqtt_envelope envelope; /* Only its flags, its publisher and its identity. */
};

/* Fails with ERROR_UNEXPECTED_FRAME for a topic that MQTT forbids, and with ERROR_SYNTAX for one that is too long. */
bool mqtt_check_topic(const struct mqtt_server *server, struct bytes topic, struct error *err);
/* The topic must have passed that check, and the properties mqtt_scan_properties(). */
struct message *mqtt_compose(struct mqtt_server *server, const struct publication *publication, struct error *err);
/* Appends the properties of its PUBLISH, but for those that depend on the subscriber. */
void mqtt_add_message_properties(struct buffer *out, const struct mqtt_server *server, const struct message *message,
                                 const struct mqtt_envelope *envelope);
