/* The default exchange: each key is the name of a queue. */
#include "exchange/exchange_type.h"

static void default_route(const struct exchange *exchange, const struct message *message, struct router *router)
{
    for (size_t i = 0; i < router->keys.count; i++) {
        struct destination *queue = router->lookup(router, DESTINATION_QUEUE, router_key(router, i));
        if (queue)
            router_add_match(router, queue);
    }
}

const struct exchange_type exchange_default = {.name = "direct", .route = default_route};
