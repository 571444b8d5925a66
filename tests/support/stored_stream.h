/* stored_stream.h: looks at what a tiered stream has in a simulated bucket, without the broker's readers. */
#pragma once

#include "streams/tiering/object_format.h"
#include "streams/tiering/object_names.h"
#include "support/sim_object_store.h"

/* Options under which a short test has pages, objects of several blocks, evictions and collected orphans. */
#define TIERING_SMALL                                                                                                  \
    ((struct tiering_options){.upload_interval = 1000,                                                                 \
                              .cache_size = 24 * KIB,                                                                  \
                              .object_size = 4 * KIB,                                                                  \
                              .block_size = KIB,                                                                       \
                              .page_length = 4,                                                                        \
                              .orphan_age = 20000,                                                                     \
                              .deletion_grace = 8000})

/* Returns a fault unless the manifest's objects and pages exist, and follow each other with no gap and no overlap, from
 * that offset to its end. Adds their names to `names`, a ring of struct object_name, unless that is NULL. */
const char *stored_stream_check(const struct sim_bucket *bucket, const struct manifest *manifest, uint64_t first_offset,
                                struct ring *names);
/* NULL if the epoch has none. */
const struct sim_object *stored_stream_checkpoint(const struct sim_bucket *bucket, struct tier_epoch epoch);
