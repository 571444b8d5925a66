/* config_value.h: the kinds of value in a configuration file. Each function returns false for text that is not one. */
#pragma once

#include <sys/socket.h>

#include "base/bytes.h"

/* "true" or "false", in any case. */
bool config_parse_boolean(struct bytes text, bool *value);
/* Digits only: no setting is negative. */
bool config_parse_integer(struct bytes text, int64_t *value);
/* Digits and perhaps a unit, in either case: k, M, G or T, then "i" for powers of 1024, then perhaps "B".
 * Without the "i" they are powers of `kilo`, which in RabbitMQ is 1000 for some keys and 1024 for others. */
bool config_parse_size(struct bytes text, int64_t kilo, int64_t *value);
/* PORT, IPV4:PORT, [IPV6]:PORT, IPV6:PORT or localhost:PORT. A port alone gets the IPv6 any-address. */
bool config_parse_address(struct bytes text, struct sockaddr_storage *address);
