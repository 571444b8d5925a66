/* message_row.h: a message as get and peek show it. */
#pragma once

#include "mgmt/fields.h"
#include "queues/queue.h"

struct message_row_format {
    uint64_t cut; /* The most bytes of the body to show. */
    bool as_base64;
};

/* From the members `encoding` and `truncate`. */
struct message_row_format message_row_read_format(struct fields *in);
json_t *message_row(const struct delivery *delivery, struct message_row_format format);

/* In bytes on the wire; zero for a property that is no number. */
static inline size_t property_number_width(enum property property)
{
    return property == PROPERTY_TIMESTAMP ? sizeof(uint64_t)
                                          : property == PROPERTY_DELIVERY_MODE || property == PROPERTY_PRIORITY;
}
