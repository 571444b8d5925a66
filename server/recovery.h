/* recovery.h: what a start does about a data directory that is damaged, or is a backup. These calls block. */
#pragma once

#include "server/config/config.h"
#include "server/data_check.h"

/* A check of the data with what the configuration knows of the cluster. It borrows from the configuration. */
struct data_check recovery_check_for(const struct config *config);
/* Refuses the backup of a node of a cluster. That of a lone node becomes an ordinary data directory. */
bool recovery_adopt_backup(struct disk *disk, struct error *err);
/* Call it when a start has failed with `err`. Returns whether damage was the cause and is repaired. */
bool recovery_heal(const struct config *config, struct disk *disk, uint64_t now, struct error *err);
