/* late_definitions.h: what to import when the old broker has gained queues. Importing all again would undo the changes
 * that have been made here since the first import. */
#pragma once

#include "bridges/migration/old_broker.h"

/* Returns the queues that do not exist here, with their bindings, and the exchanges that are missing too. A vhost that
 * does not exist here is taken whole. */
json_t *late_definitions(const struct broker *broker, const json_t *all);
