/* federation.h: the rule that keeps federated messages from going too far, or round in a circle. */
#pragma once

#include "core/message/message.h"

#define RECEIVED_FROM_KEY BYTES("x-received-from")

/* Whether an array of tables, such as that header, has an entry for the vhost of that cluster. */
bool federation_has_visited(struct bytes trail, struct bytes cluster, struct bytes vhost);
bool federation_may_forward(const struct message *message, int64_t max_hops, struct bytes cluster, struct bytes vhost);
