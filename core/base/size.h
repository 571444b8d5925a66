/* size.h: a number of bytes as an operator writes it, such as "50MB" or "2GiB". */
#pragma once

#include "core/base/bytes.h"

/* Digits and perhaps a unit, in either case: k, M, G or T, then "i" for powers of 1024, then perhaps "B".
 * Without the "i" they are powers of `kilo`, which in RabbitMQ is 1000 for some keys and 1024 for others.
 * Returns false for other text, and for more than INT64_MAX. */
bool size_parse(struct bytes text, int64_t kilo, int64_t *value);
