/* router.h: from a message to the queues that get it, through bindings, alternate exchanges, CC and BCC.
 * Each queue is found once, whatever cycles there are. Routing neither recurses nor allocates per message.
 * Threading: loop thread only. */
#pragma once

#include "core/base/ring.h"
#include "core/message/message.h"
#include "exchange/exchange.h"

struct router;

/* Finds a queue or an exchange of the router's vhost, or returns NULL. */
typedef struct destination *router_lookup(struct router *router, enum destination_kind kind, struct bytes name);

struct router {
    router_lookup *lookup;
    bool (*is_local)(struct destination *queue); /* Whether this node serves it. May be NULL. */
    struct ring queues;                          /* The result of the last route: struct destination pointers. */
    /* Topic exchanges that are in no topology, as pointers. Each adds its bindings to those of the exchange with its
     * name. The router frees them. */
    struct ring volatile_exchanges;
    bool varies; /* The same keys and headers might give another result. */
    /* The rest is the route in progress, kept so that its memory is reused. */
    struct ring exchanges; /* Reached and not yet asked: struct destination pointers. */
    struct ring keys;      /* Holds struct bytes. */
    uint64_t visit;
    bool matched; /* Whether the exchange being asked has named any destination. */
};

void router_init(struct router *router, router_lookup *lookup);
void router_free(struct router *router);
/* Returns NULL if there is none. */
struct exchange *router_find_volatile(const struct router *router, struct bytes name);
/* Fills router->queues. The keys are the routing key, the strings in the CC header, and those in message_bcc(). */
void router_route(struct router *router, struct exchange *exchange, const struct message *message);
