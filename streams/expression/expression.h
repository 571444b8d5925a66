/* expression.h: a reader's filter on the content of a stream's messages: AMQP's property filters and its SQL filter.
 * All that a reader gives must match. They are evaluated on the stored sections, before a message is converted. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/error.h"

#define SQL_FILTER_KEY BYTES("x-stream-sql-filter")
/* These two hold the entries of an AMQP 1.0 map, as a binary. */
#define PROPERTIES_FILTER_KEY BYTES("x-stream-properties-filter")
#define APPLICATION_FILTER_KEY BYTES("x-stream-application-properties-filter")

struct expression;

/* Reads those keys from a consumer's arguments. `*expression` is NULL if there is none of them. */
bool expression_compile(struct expression **expression, struct bytes arguments, struct error *err);
/* Accepts NULL. */
void expression_free(struct expression *expression);

/* `now` is in milliseconds since 1970. It adds the work, in bytes looked at, to `*work`. A message that cannot be
 * judged, because it is malformed or would take too much work, matches. */
bool expression_matches(struct expression *expression, struct bytes encoded, uint64_t now, size_t *work);
