/* migration.h: moving a running broker here. A cluster has at most one migration. Its parameter's value has the keys
 * that old_broker.c reads or, once it has finished, only "result", so that the old broker's login is forgotten. */
#pragma once

#include "bridges/migration/old_broker.h"

extern const struct bridge_kind migration_kind;

/* What a report needs. */
#define MIGRATION_CHECK_RESOURCES                                                                                      \
    (OLD_BIT(OLD_OVERVIEW) | OLD_BIT(OLD_QUEUES) | OLD_BIT(OLD_DEFINITIONS) | OLD_BIT(OLD_NODES) |                     \
     OLD_BIT(OLD_CONNECTIONS))

/* Its `parameter` is NULL if there has been none. */
struct definition migration_find(const struct broker *broker);
/* One that is running from the same broker goes on with the new settings. */
bool migration_start(const struct old_broker *old, struct request *request);
/* From then on it ends by itself, once the old broker has no publishers and no messages. */
bool migration_request_finish(struct broker *broker, struct request *request);
