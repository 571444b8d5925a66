/* delivery.h: one message for one client: what its subscriptions make of it, and its PUBLISH. */
#pragma once

#include "protocols/mqtt/subscription.h"

struct mqtt_delivery {
    struct message *message;
    uint64_t tag, identity;        /* As in struct flight. */
    uint64_t position;             /* In the session's queue, from one. Zero if it is not from there. */
    uint64_t write;                /* The session's write that it waits for, or zero. */
    struct bytes subscription_ids; /* As properties. They are its own. */
    uint16_t id;
    uint8_t qos;
    bool retains, is_duplicate;
    bool is_retained; /* It comes from the retained messages. */
    bool is_unwanted; /* It is the client's own message, or is too large for it. */
};

/* For a message from a volatile subscription or one of the session's queues, which has that QoS. It is borrowed. */
struct mqtt_delivery mqtt_delivery_for_session(const struct mqtt_connection *connection, struct message *message,
                                               uint8_t qos);
/* For a shared subscription, or for a retained message. */
struct mqtt_delivery mqtt_delivery_for(const struct mqtt_subscription *subscription, struct message *message);
/* Both log why a message is too large for the client. The second then sends nothing, and returns false. */
bool mqtt_delivery_fits(struct mqtt_connection *connection, const struct mqtt_delivery *delivery);
bool mqtt_delivery_send(struct mqtt_connection *connection, const struct mqtt_delivery *delivery);
