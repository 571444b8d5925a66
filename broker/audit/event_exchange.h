/* event_exchange.h: publishes this node's events to amq.rabbitmq.event, as RabbitMQ's plugin does. They are routed
 * later in the turn and as the queues have room; past a bound they are dropped, and that is logged. */
#pragma once

#include "broker/audit/audit.h"

/* Creates the vhost and the exchange if they are missing. Does nothing if events are being published already. */
void event_exchange_start(struct broker *broker, struct bytes vhost);
/* The exchange and its bindings stay, because other nodes may be using them. */
void event_exchange_stop(struct broker *broker);
/* Adds the time to the event's details. */
void event_exchange_publish(struct event_exchange *exchange, struct audit_event *event);
