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
/* Returns false if the sender should now wait for broker_await_room(). Then only the first `*served` queues have the
 * message, and the rest are for an outbox. */
bool route_publish(const struct route *route, struct message *message, struct receipt receipt, size_t *served);

static inline struct declared_queue *route_queue(const struct route *route, size_t index)
{
    return *(struct declared_queue **)ring_at(&route->queues, index);
}

void broker_await_room(struct broker *broker, struct task *task);
