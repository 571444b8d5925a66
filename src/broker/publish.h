/* publish.h: the path of a message from a client to its queues.
 * A sender keeps a route, which remembers the last permission check and the last result until the topology changes. */
#pragma once

#include "broker/client.h"

struct route {
    uint64_t generation;
    struct exchange *exchange; /* Checked for this client in that generation. */
    bool has_key;              /* `queues` serves any message with this routing key and no headers. */
    struct buffer key;
    struct ring queues; /* Of struct declared_queue pointers; valid until the loop's next task. */
};

#define ROUTE_EMPTY ((struct route){.queues = RING_OF(struct declared_queue *)})

void route_free(struct route *route);
/* Checks a client's message, and fills route->queues. May replace the message with one whose BCC is hidden. */
bool route_find(struct route *route, struct client *client, struct message **message, struct error *err);
/* Returns false if the sender should now wait for broker_await_room(). */
bool route_publish(const struct route *route, struct message *message, struct receipt receipt);

/* A route that is used later, as by a transaction, is kept as the ids of its queues. */
void route_save(const struct route *route, struct ring *ids);
/* Takes `count` ids from the front of `ids`, and leaves out the queues that have gone. */
void route_load(struct route *route, const struct broker *broker, struct ring *ids, size_t count);

void broker_await_room(struct broker *broker, struct task *task);
