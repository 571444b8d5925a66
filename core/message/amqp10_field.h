/* amqp10_field.h: converts between AMQP 0-9-1 field values and AMQP 1.0 values. */
#pragma once

#include "core/message/amqp10_types.h"
#include "core/message/table.h"

/* How well AMQP 1.0 holds something, best first. */
enum amqp10_fit {
    AMQP10_EXACT,
    AMQP10_LOSSY, /* The value has a form there, but would come back changed. */
    AMQP10_UNREPRESENTABLE,
};

/* Which of a value's equivalent encodings is written. */
enum amqp10_style {
    AMQP10_FIXED_WIDTH, /* As in the inline form. */
    AMQP10_COMPACT,     /* RabbitMQ's: small integers and empty lists are short, and booleans take two bytes. */
};

enum amqp10_fit amqp10_field_fit(struct field field);
/* `field` must be representable. */
void amqp10_add_field(struct buffer *out, struct field field, enum amqp10_style style);
/* Appends `value` to a table of headers. What has no form in AMQP 0-9-1, or nests too deep for it, is left out.
 * Returns false if the value is malformed inside. */
bool amqp10_add_header(struct buffer *table, struct bytes key, const struct amqp10_value *value);
