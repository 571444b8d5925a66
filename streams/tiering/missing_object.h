/* missing_object.h: tells whether an object that the store lacks is lost. A member that is behind, or cut off, still
 * lists the objects that retention has removed and the leader has deleted, and must wait until it knows better. */
#pragma once

#include "cluster/replica.h"

struct missing_object {
    uint64_t checked_at;   /* At first, when the store has answered. */
    uint64_t commit_index; /* What the leader had committed at the last contact that was counted. */
    unsigned contacts;
};

/* Ask again about once a second, for as long as the replica's manifest has the object. */
bool missing_object_is_lost(struct missing_object *missing, const struct replica *replica);
