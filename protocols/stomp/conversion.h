/* conversion.h: between STOMP's headers and a message's properties. A message from STOMP is one of AMQP 0-9-1. */
#pragma once

#include "protocols/stomp/destination.h"

/* `reply_to` replaces the frame's own header, unless it is empty. `scratch` is for the headers. */
struct message *stomp_compose(const struct stomp_frame *frame, const struct stomp_destination *destination,
                              struct bytes reply_to, struct buffer *scratch, struct error *err);
/* Appends the headers of a MESSAGE that come from the message's properties. */
void stomp_add_properties(struct buffer *out, const struct message *message);
