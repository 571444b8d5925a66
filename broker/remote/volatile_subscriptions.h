/* volatile_subscriptions.h: subscriptions that end with their connection and promise nothing, as MQTT's QoS 0 does in a
 * clean session. They have no queue, and are no part of the topology, so they cost no write to a disk.
 *
 * To routing, all such subscribers of one exchange on one node are a single queue, which is bound with their filters.
 * A message thus crosses a link once. That node then matches it against its own subscribers.
 *
 * Ownership: a subscriber lives inside its connection, which zeroes it. Threading: loop thread only. */
#pragma once

#include "broker/model/vhost.h"
#include "broker/remote/announcements.h"

struct volatile_subscriber {
    struct destination destination;
    struct node_queue *queue; /* NULL until its first subscription. */
    /* Returns false if it has no room, and the message is then counted as dropped. It must not unsubscribe. */
    bool (*deliver)(struct volatile_subscriber *subscriber, struct message *message);
};

/* The key must agree with the filter; see mqtt_binding_filter(). A subscriber uses only one exchange. Other nodes know
 * of it after announcements_await(). Both do nothing if that is how things are already. */
void volatile_subscribe(struct volatile_subscriber *subscriber, struct vhost *vhost, struct bytes exchange,
                        struct bytes key, struct bytes filter);
/* A filter with NULL data stands for all. */
void volatile_unsubscribe(struct volatile_subscriber *subscriber, struct bytes filter);

/* For announcements.c. The first returns false if a filter is for a vhost that this node lacks. */
bool volatile_receive(struct broker *broker, uint64_t node, enum announcement_kind kind, struct scanner *in);
void volatile_announce_all(struct broker *broker, uint64_t node);
void volatile_forget_node(struct broker *broker, uint64_t node);
