/* amqp10_field.h: between the field values of AMQP 0-9-1 and the values of AMQP 1.0. Private to this folder. */
#pragma once

#include "core/message/amqp10_types.h"
#include "core/message/table.h"

/* How well AMQP 1.0 holds something, best first. */
enum amqp10_fit {
    AMQP10_EXACT,
    AMQP10_LOSSY, /* It has a form there, which would come back changed. */
    AMQP10_UNREPRESENTABLE,
};

/* Which of a value's equivalent encodings is written. */
enum amqp10_style {
    AMQP10_FIXED_WIDTH, /* That of the inline form. */
    AMQP10_COMPACT,     /* RabbitMQ's: small integers and empty lists are short, and booleans take two bytes. */
};

enum amqp10_fit amqp10_field_fit(struct field field);
/* `field` must not be unfit. */
void amqp10_add_field(struct buffer *out, struct field field, enum amqp10_style style);
/* Appends `value` to a table of headers. What has no form in AMQP 0-9-1, or nests too deep for it, is left out.
 * Returns false if the value is malformed inside. */
bool amqp10_add_header(struct buffer *table, struct bytes key, const struct amqp10_value *value);
