/* delay.h: the x-delay header, by which a message asks an x-delayed-message exchange to hold it. */
#pragma once

#include "core/message/message.h"

/* Milliseconds, from a number or a string of digits. Zero if there is none, or it is not positive. */
uint64_t delay_of(const struct message *message);
/* A new message with the header negated, so that it is not held again, and its consumer can tell that it was. */
struct message *delay_mark_elapsed(const struct message *message);
