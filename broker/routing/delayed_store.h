/* delayed_store.h: the queue that holds the messages of an x-delayed-message exchange. It is placed, replicated and
 * reached as a quorum queue is, but is in no vhost's table, so no client, policy, limit or listing sees it. The command
 * that declares the exchange also carries its placement. */
#pragma once

#include "broker/model/declared_queue.h"
#include "broker/topology/command.h"

/* These complete the command of a delayed exchange, for a declaration and for a snapshot. It borrows `space`. */
void delayed_store_plan(struct broker *broker, const struct exchange_spec *spec, struct command *command,
                        struct buffer *space);
void delayed_store_describe(const struct exchange *exchange, struct command *command, struct buffer *space);
/* Adds the exchange and its delayed store or, from a snapshot, brings the placement of an existing one up to date. */
bool delayed_store_declare(struct vhost *vhost, const struct exchange_spec *spec, const struct command *command,
                           struct error *err);
/* For struct queue_host. */
const struct ring *delayed_store_route(struct queue_host *host, struct queue *from, const struct message *message);
