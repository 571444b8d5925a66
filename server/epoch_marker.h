/* epoch_marker.h: marks a data directory that may be a copy of one in use, or may have lost a part of its history:
 * after a restore from a backup, --force-standalone, or a salvage of a stream or of the topology. The object store may
 * then hold what this node does not know of, so its next start gives up the right to delete there. */
#pragma once

#include "store/disk/disk.h"

#define EPOCH_MARKER "new-epoch"

bool epoch_marker_write(struct disk *disk, struct error *err);
bool epoch_marker_remove(struct disk *disk, struct error *err);
/* Writes the marker if the directory at `path` has been copied since the last call. To tell, it keeps a file that holds
 * its own inode number and time of birth. */
bool epoch_marker_write_if_copied(struct disk *disk, const char *path, struct error *err);
