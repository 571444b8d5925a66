/* catalog.h: finds the streams that can be restored from the object store, as the latest checkpoint of each epoch.
 * It gives up if the store fails, because an operator is waiting.
 * Ownership: a search lives inside its user. A zeroed one may be ended. */
#pragma once

#include "store/log/log_reader.h"
#include "streams/tiering/object_format.h"
#include "streams/tiering/object_names.h"

struct catalog_search {
    struct object_store *store;
    struct task *wake;
    struct object_name prefix;
    struct object_request *listing, *get;
    size_t next;
    /* The last two of the epoch that is being listed. A size is zero if there is none. */
    struct listed_object latest, previous;

    /* The last result. */
    struct tier_epoch epoch;
    struct bytes bytes;
    struct stored_checkpoint checkpoint;
    struct error err;         /* With LOG_READ_FOUND, a code means that this checkpoint is corrupt. */
    struct error passed_over; /* Has a code if this checkpoint stands in for a corrupt later one. */
};

void catalog_search_start(struct catalog_search *search, struct object_store *store, struct object_name prefix,
                          struct task *wake);
/* LOG_READ_DAMAGED means that the store has failed. A result lasts until the next call. */
enum log_read catalog_search_next(struct catalog_search *search);
void catalog_search_end(struct catalog_search *search);
