/* drain_set.h: the old broker's queues, each with its drain. So many are drained at a time, first those that have
 * messages. Private to this folder.
 * Ownership: it lives inside the migration. Threading: loop thread only. */
#pragma once

#include "bridges/migration/drain.h"

struct drain_totals {
    uint64_t confirmed, acked, left;
    size_t busy, failing; /* A drain is busy until it has stopped and holds nothing. */
};

/* It starts zeroed, except for the first two members. */
struct drain_set {
    struct worker *worker;
    const struct old_broker *old;
    struct hash_table queues;
    struct drain_totals closed; /* Only the first two members count. */
    uint64_t open_at;
};

/* Takes in a new answer for OLD_QUEUES. Returns whether some queue that should be drained does not exist here. */
bool drain_set_update(struct drain_set *set);
/* `is_ready` tells that the definitions have been imported. While the set is stopping, idle drains stay open, so that
 * they still tell what is left, and can resume. */
void drain_set_tick(struct drain_set *set, bool is_ready, bool is_stopping);
struct drain_totals drain_set_totals(const struct drain_set *set);
/* Adds "queues", with those that have messages left or a failure, and "left_alone". Both are bounded. */
void drain_set_describe(const struct drain_set *set, json_t *row);
/* Closes all drains, and forgets the queues. The set can be used again. */
void drain_set_clear(struct drain_set *set);
