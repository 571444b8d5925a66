/* reply_queue.h: direct reply-to. A consumer of the pseudo-queue gets its own queue under a secret name, which replaces
 * the pseudo-queue's name in the reply-to of its channel's messages. That queue is no part of the topology: it needs no
 * permission and no sync, only the default exchange reaches it, and it goes with its consumer. Its name tells its node.
 * Other nodes pass replies on to that one, and do not wait to hear that they have arrived. */
#pragma once

#include "broker/auth/client.h"

#define REPLY_PSEUDO_QUEUE BYTES("amq.rabbitmq.reply-to")
/* On success the consumer is attached to a new queue, whose name is the address for replies. */
bool reply_queue_attach(struct client *client, struct consumer *consumer, struct error *err);
struct declared_queue *reply_queue_find(struct vhost *vhost, struct bytes name);
/* Destroys the queue later in this turn. */
void reply_queue_discard(struct broker *broker, struct declared_queue *queue);
/* Handles a REMOTE_REPLY frame. Returns false if it is malformed. */
bool reply_queue_receive(struct broker *broker, struct scanner *in);
