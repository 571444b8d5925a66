/* fault.h: an error with its condition, as AMQP 1.0 sends it. */
#pragma once

#include "protocols/amqp10/composite.h"

#define CONDITION_UNAUTHORIZED "amqp:unauthorized-access"
#define CONDITION_RESOURCE_LIMIT "amqp:resource-limit-exceeded"
#define CONDITION_RESOURCE_DELETED "amqp:resource-deleted"
#define CONDITION_FRAMING "amqp:connection:framing-error"
#define CONDITION_MESSAGE_SIZE "amqp:link:message-size-exceeded"

struct fault {
    const char *condition; /* NULL for the one that goes with the error's code. */
    struct error err;
};

/* Always false, as error_set() is. */
#define fault_set(fault, name, ...) ((fault)->condition = (name), error_set(&(fault)->err, ERROR_INVALID, __VA_ARGS__))

const char *fault_condition(const struct fault *fault);
/* As in RabbitMQ, a missing permission and a message that is too large end the session, and not only the link. */
bool fault_ends_session(const struct fault *fault);
/* Writes a null for a NULL fault. The text is cut so that the frame stays within `frame_max`. */
void write_fault(struct list_writer *list, const struct fault *fault, uint32_t frame_max);
