/* epoch_marker.h: marks a data directory that may be a copy of one in use, or may have lost a part of its history:
 * after a restore from a backup, --force-standalone, or a salvage of a stream or of the topology. The object store may
 * then hold what this node does not know of, so its next start gives up the right to delete there. */
#pragma once

#include "store/disk/disk.h"

#define EPOCH_MARKER "new-epoch"

bool epoch_marker_write(struct disk *disk, struct error *err);
bool epoch_marker_remove(struct disk *disk, struct error *err);
