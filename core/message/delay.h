/* delay.h: the x-delay header, by which a message asks an x-delayed-message exchange to hold it. */
#pragma once

#include "core/message/message.h"

/* The delay in milliseconds, from a number or a string of digits. Zero if it is missing or not positive. */
uint64_t delay_of(const struct message *message);
/* Returns a copy with the header negated, so that it is not delayed again and its consumer can tell that it was. */
struct message *delay_mark_elapsed(const struct message *message);
