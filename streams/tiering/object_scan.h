/* object_scan.h: visits the objects under a prefix in order, and deletes those that its user picks. It waits for a
 * store that is down.
 * Ownership: it lives inside its user. A zeroed scan has ended. */
#pragma once

#include "store/object/object_store.h"

enum { SCAN_DELETES_MAX = 4 };

enum scan_verdict {
    SCAN_KEEP,
    SCAN_DELETE,
    SCAN_STOP,
    SCAN_WAIT, /* The user is woken later, and is then asked about the same object. */
};

struct object_scan;

typedef enum scan_verdict object_visitor(struct object_scan *scan, const struct listed_object *object);

struct object_scan {
    struct object_store *store;
    struct task *wake;
    object_visitor *visit;
    struct object_request *listing, *deletes[SCAN_DELETES_MAX];
    size_t next;
};

/* `wake` runs whenever object_scan_continue() is worth a call. */
void object_scan_start(struct object_scan *scan, struct object_store *store, struct object_request *listing,
                       object_visitor *visit, struct task *wake);
/* Returns true once the scan has ended, and its deletions have succeeded. */
bool object_scan_continue(struct object_scan *scan);
void object_scan_end(struct object_scan *scan);
