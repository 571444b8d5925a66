/* route_trace.h: the way that a message would take, binding by binding. It is much slower than routing, and is for
 * operators. A delayed message is followed to where it goes once it is due.
 * Ownership: the steps point into the topology, and last until that changes. */
#pragma once

#include "exchange/router.h"

struct route_step {
    const struct exchange *source;
    struct destination *destination;
    const struct binding *binding; /* NULL from the default exchange, and to an alternate exchange. */
    bool is_first;                 /* No earlier step has the same destination. */
};

/* Appends a struct route_step for each match. Returns the milliseconds for which an exchange would hold the message. */
uint64_t route_trace(struct router *router, const struct exchange *exchange, const struct message *message,
                     struct ring *steps);
