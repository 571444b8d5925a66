/* The x-delayed-message exchange. The router sends a message with a delay to the exchange's delayed store. The type
 * named in x-delayed-type does the actual routing. */
#include "core/message/table.h"
#include "exchange/exchange_type.h"

/* Returns NULL if x-delayed-type is missing or invalid. */
static const struct exchange_type *inner_type(const struct exchange_spec *spec)
{
    struct error unknown;
    const struct exchange_type *type =
        exchange_type_find(table_string(spec->arguments, BYTES("x-delayed-type")), &unknown);
    return type == &exchange_delayed ? NULL : type;
}

static bool check_declare(const struct exchange_spec *spec, struct error *err)
{
    struct exchange_spec inner = *spec;
    inner.type = inner_type(spec);
    return inner.type
               ? exchange_check_declare(&inner, err)
               : error_set(err, ERROR_INVALID, "Invalid argument, 'x-delayed-type' must be an existing exchange type");
}

const struct exchange_type exchange_delayed = {.name = "x-delayed-message", .check_declare = check_declare};

bool exchange_delays(const struct exchange_spec *spec)
{
    return spec->type == &exchange_delayed;
}

const struct exchange_type *exchange_routing_type(const struct exchange_spec *spec)
{
    const struct exchange_type *type = exchange_delays(spec) ? inner_type(spec) : spec->type;
    assert(type);
    return type;
}
