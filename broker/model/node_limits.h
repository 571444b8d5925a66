/* node_limits.h: the limits that this node's configuration sets. The node that is asked checks them before it submits a
 * change, so changes through several nodes at once can exceed a limit slightly. The texts are RabbitMQ's. */
#pragma once

#include "exchange/exchange.h"
#include "policy/settings.h"

struct broker;

/* Each of these checks that there is room for one more. `planned` counts those that are about to be created. */
bool node_limits_check_connection(const struct broker *broker, struct error *err);
bool node_limits_check_channel(const struct broker *broker, struct error *err);
bool node_limits_check_consumer(const struct broker *broker, size_t on_channel, struct error *err);
bool node_limits_check_vhost(const struct broker *broker, struct bytes name, size_t planned, struct error *err);
/* These two also check that the type is enabled. */
bool node_limits_check_exchange(const struct broker *broker, const struct exchange_spec *spec, size_t planned,
                                struct error *err);
bool node_limits_check_queue(const struct broker *broker, const struct queue_spec *spec, size_t planned,
                             struct error *err);
