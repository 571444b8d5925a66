/* joining.h: how a node that has stood alone starts again as a new member of another cluster. Each step is a file in
 * the data directory, so a join that a crash interrupts continues at the next start.
 *
 *   join-wanted   holds the peer's address; the node's own journal and segments are yet to be moved to before-join/
 *   joining       the same file once they have been; it goes when the node is a member
 *
 * Threading: these calls block. */
#pragma once

#include "cluster/mesh.h"
#include "store/disk/disk.h"

bool joining_request(struct disk *disk, const char *address, struct error *err);
/* For a node that is to rejoin with the data that it has. */
bool joining_resume(struct disk *disk, const char *address, struct error *err);
/* Call before the store opens. Leaves `address` empty unless the node is joining. */
bool joining_prepare(struct disk *disk, char address[MESH_TEXT_MAX + 1], struct error *err);
void joining_finish(struct disk *disk);
/* Sets the data aside in the same way, for a node that is to start as a new one. The store must be closed. */
bool joining_reset(struct disk *disk, struct error *err);
