/* config_value.h: the kinds of value in a configuration file. Each function returns false for text that is not one. */
#pragma once

#include <sys/socket.h>

#include "core/base/bytes.h"

/* "true" or "false", in any case. */
bool config_parse_boolean(struct bytes text, bool *value);
/* Digits only: no setting is negative. */
bool config_parse_integer(struct bytes text, int64_t *value);
/* Digits, with at most one point. */
bool config_parse_decimal(struct bytes text, double *value);
/* PORT, IPV4:PORT, [IPV6]:PORT, IPV6:PORT or localhost:PORT. A port alone gets the IPv6 any-address. */
bool config_parse_address(struct bytes text, struct sockaddr_storage *address);
/* Parses a host without a port, which config_set_port() can add. */
bool config_parse_host(struct bytes text, struct sockaddr_storage *address);
void config_set_port(struct sockaddr_storage *address, uint16_t port);
