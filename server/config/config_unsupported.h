/* config_unsupported.h: what becomes of a key that Leveret does not implement. It stops the start, unless it is a key
 * of RabbitMQ's that affects neither access, durability nor clustering, or its value is what Leveret does anyway. */
#pragma once

#include "server/config/config_file.h"
#include "server/config/config_keys.h"

/* Logs a warning for an entry that is ignored. The error names the entry's place and key but never its value, which may
 * be a password. For an unknown key it names the nearest one, of RabbitMQ's and of ours. */
bool config_check_unsupported(const struct config_entry *entry, struct error *err);
