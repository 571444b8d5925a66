/* mirror.h: stream mirrors. Each keeps a read-only copy of a stream of another cluster. Removing its parameter promotes
 * the copy to an ordinary stream. */
#pragma once

#include "bridges/definition.h"

#define COMPONENT_MIRROR BYTES("stream-mirror")
#define MIRROR_KIND "stream-mirror"

extern const struct bridge_kind mirror_kind;

struct worker;

/* The offsets that the mirror has yet to copy, as last heard. */
uint64_t mirror_lag(const struct worker *worker);
