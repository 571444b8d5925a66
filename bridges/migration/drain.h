/* drain.h: moves the messages of one queue of the old broker into its namesake here. Private to this folder.
 * Ownership: it borrows the worker and the old broker. Threading: loop thread only. */
#pragma once

#include "bridges/migration/old_broker.h"

struct drain;

struct drain_status {
    uint64_t confirmed, acked; /* Messages since it was opened. It must never have acked more than were confirmed. */
    uint64_t left;             /* The messages that it knows of, and that have not been confirmed. */
    bool is_idle;              /* It is stopping, and may be closed. */
    const char *failure;       /* May be NULL. */
};

struct drain_ops {
    /* `queue` is a row of OLD_QUEUES. Returns NULL and fills `err` if there is no address to connect to. */
    struct drain *(*open)(struct worker *worker, const struct old_broker *old, const json_t *queue, struct error *err);
    /* Runs every BRIDGE_TICK. */
    void (*tick)(struct drain *drain, bool is_stopping);
    /* `listed` is the old broker's last count of its messages. */
    struct drain_status (*status)(const struct drain *drain, uint64_t listed);
    void (*close)(struct drain *drain);
};

/* The first member of each kind's own struct. */
struct drain {
    const struct drain_ops *ops;
};

extern const struct drain_ops queue_drain_ops, stream_drain_ops;
