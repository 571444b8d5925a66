/* delayed_store.h: the queue that holds the messages of an x-delayed-message exchange. It is placed, replicated and
 * reached as a quorum queue is, but is in no vhost's table, so no client, policy, limit or listing sees it. The command
 * that declares the exchange also carries its placement. */
#pragma once

#include "broker/topology/command.h"
#include "broker/model/vhost.h"

/* These two complete the command for an exchange that delays, and borrow `space`: a new one, or one in a snapshot. */
void waiting_room_plan(struct broker *broker, const struct exchange_spec *spec, struct command *command,
                       struct buffer *space);
void waiting_room_describe(const struct exchange *exchange, struct command *command, struct buffer *space);
/* Adds the exchange and its waiting room or, from a snapshot, brings the placement of an existing one up to date. */
bool waiting_room_declare(struct vhost *vhost, const struct exchange_spec *spec, const struct command *command,
                          struct error *err);
/* For struct queue_host. */
const struct ring *waiting_room_route(struct queue_host *host, struct queue *from, const struct message *message);

/* NULL unless the exchange delays. */
static inline struct declared_queue *waiting_room_of(const struct exchange *exchange)
{
    return exchange->waiting_room ? declared_queue_at(exchange->waiting_room) : NULL;
}
