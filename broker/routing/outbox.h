/* outbox.h: messages that have been routed, but not yet given to their queues: those of a transaction, and the rest of
 * a wide fan-out. They go out in order, as fast as the queues have room, so that copies cannot fill the memory. */
#pragma once

#include "broker/routing/route.h"

struct outbox {
    struct ring messages;
    struct ring queue_ids; /* Their routes, one after another. A queue that goes meanwhile is missed. */
    size_t size;           /* About the memory that it holds. */
};

void outbox_init(struct outbox *outbox);
/* Drops the messages without answering their confirm tokens. */
void outbox_clear(struct outbox *outbox);
/* Holds the message for the route's queues from index `first` on. Once they all have it, the outbox gives the sender's
 * own answer for `token`. */
void outbox_add(struct outbox *outbox, struct message *message, const struct route *route, size_t first,
                struct confirm_token token);
/* Returns whether the outbox is now empty. If not, `again` runs when it is worth another call. */
bool outbox_send(struct outbox *outbox, struct broker *broker, struct task *again);
const struct message *outbox_message(const struct outbox *outbox, size_t index);
