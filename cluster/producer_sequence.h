/* producer_sequence.h: how far each node's publishes to a replicated queue have got, so that what it sends again after a failover
 * is recognised. A message entry's trailer lists the origins that it advances, so both commit together.
 * A list of them is a ring of struct origin, with one for each node. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/ring.h"

struct origin {
    uint64_t node, boot;
    uint64_t sequence; /* Of its last publish that was dealt with. */
    uint64_t refused;  /* Of the last that was refused. */
};

/* NULL unless it is there, from that boot. */
struct origin *origins_find(const struct ring *origins, uint64_t node, uint64_t boot);
void origins_put(struct ring *origins, struct origin origin);
void origins_encode(const struct ring *origins, struct buffer *out);
/* Puts each of an encoded list. Returns false if it is none. */
bool origins_merge(struct ring *origins, struct bytes encoded);
