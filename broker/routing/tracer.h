/* tracer.h: the firehose. While it is on in a vhost, a copy of each message that is published or delivered there goes
 * to amq.rabbitmq.trace. The copies are sent later in the turn and as the disk has room; past a bound they are dropped,
 * and that is logged. */
#pragma once

#include "broker/routing/route.h"
#include "core/net/link.h"

/* Who published the message, or is getting it. */
struct trace_source {
    const struct client *client;
    struct link_name connection;
    uint16_t channel;
};

void tracer_set(struct vhost *vhost, bool on);
/* Call these only while the client's vhost has a tracer. */
void tracer_publish(struct trace_source source, const struct message *message, const struct route *route);
void tracer_deliver(struct trace_source source, const struct queue *queue, const struct delivery *delivery);
