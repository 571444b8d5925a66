/* describe.h: operations and messages as text, for comparison and for reports. */
#pragma once

#include "differential/sequence.h"

const char *describe_operation(const struct operation *op);
/* Leaves out what a broker is free to choose: the delivery tag, and the times in x-death. */
const char *describe_message(const struct message *message);
