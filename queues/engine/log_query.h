/* log_query.h: runs the queries of a classic or quorum queue that must read its log, one at a time and in slices. Each
 * begins once all earlier operations have been logged and have committed, so that the queue state shows them.
 * Ownership: a query's state lasts from `begin` to `end`, which also runs if the query is cancelled. */
#pragma once

#include "queues/engine/engine_internal.h"

struct log_query {
    struct engine *engine;
    struct query *query; /* Valid only in `begin` and `step`. */
    struct message_source *source;
    struct job job;
    void *state; /* Zeroed, and of the type's size. */
};

struct log_query_type {
    size_t state_size;
    void (*begin)(struct log_query *run); /* May be NULL. */
    /* LOG_READ_FOUND asks for another step, and LOG_READ_END completes the query. */
    enum log_read (*step)(struct log_query *run);
    void (*end)(struct log_query *run); /* May be NULL. */
    bool changes_queue;                 /* The query completes only when its change has committed. */
};

/* In peek.c, removal.c and census.c. */
extern const struct log_query_type peek_type, removal_type, census_type;

/* Counts the reading of a record towards the slice. */
static inline void log_query_charge(struct log_query *run, const struct record *record)
{
    run->job.cost += record->data.size / KIB;
}
