/* interceptors.h: the headers that message_interceptors.incoming.* adds to each published message. */
#pragma once

#include "broker/model/state.h"

/* Takes over the message, and returns it or a copy with the headers. */
struct message *interceptors_stamp(const struct broker *broker, struct message *message);

static inline void interceptors_apply(const struct broker *broker, struct message **message)
{
    if (broker->options.adds_timestamp || broker->options.adds_routing_node)
        *message = interceptors_stamp(broker, *message);
}
