/* The fanout exchange: every binding matches. */
#include "exchange/exchange_type.h"

static void fanout_route(const struct exchange *exchange, const struct message *message, struct router *router)
{
    LIST_EACH (binding, &exchange->bindings, struct binding, in_source)
        router_add_match(router, binding->spec.destination);
}

const struct exchange_type exchange_fanout = {.name = "fanout", .route = fanout_route};
