/* The x-federation-upstream exchange, which a downstream declares: a fanout that applies that rule. */
#include "exchange/federation.h"

#include "core/message/table.h"
#include "exchange/exchange_type.h"

bool federation_has_visited(struct bytes trail, struct bytes cluster, struct bytes vhost)
{
    struct scanner in = scanner_of(trail);
    for (struct field hop; array_next(&in, &hop);)
        if (hop.type == FIELD_TABLE && bytes_equal(table_string(hop.value, BYTES("cluster-name")), cluster) &&
            bytes_equal(table_string(hop.value, BYTES("vhost")), vhost))
            return true;
    return false;
}

bool federation_may_forward(const struct message *message, int64_t max_hops, struct bytes cluster, struct bytes vhost)
{
    struct field trail, hop;
    if (!table_find(message_headers(message), RECEIVED_FROM_KEY, &trail) || trail.type != FIELD_ARRAY)
        return true;
    int64_t hops = 0;
    for (struct scanner in = scanner_of(trail.value); array_next(&in, &hop);)
        hops++;
    return hops < max_hops && !federation_has_visited(trail.value, cluster, vhost);
}

static void route(const struct exchange *exchange, const struct message *message, struct router *router)
{
    struct bytes arguments = exchange->spec.arguments;
    if (federation_may_forward(message, table_integer(arguments, BYTES("x-max-hops"), 1),
                               table_string(arguments, BYTES("x-downstream-name")),
                               table_string(arguments, BYTES("x-downstream-vhost"))))
        exchange_fanout.route(exchange, message, router);
    router->varies = true;
}

const struct exchange_type exchange_federation_upstream = {.name = "x-federation-upstream", .since = 2, .route = route};
