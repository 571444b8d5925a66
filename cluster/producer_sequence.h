/* producer_sequence.h: how far each node's publishes to a replicated queue have got, so that what it sends again after
 * a failover is recognised. A message entry's trailer lists the producer sequences that it advances, so both commit
 * together. A list of them is a ring of struct producer_sequence, with one for each node. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/ring.h"

struct producer_sequence {
    uint64_t node, boot;
    uint64_t sequence; /* The node's last publish that was processed. */
    uint64_t refused;  /* The node's last publish that was refused. */
};

/* Returns NULL unless the list has an entry for that node and boot. */
struct producer_sequence *producer_sequences_find(const struct ring *sequences, uint64_t node, uint64_t boot);
void producer_sequences_put(struct ring *sequences, struct producer_sequence producer);
void producer_sequences_encode(const struct ring *sequences, struct buffer *out);
/* Puts each item of an encoded list. Returns false if the list is malformed. */
bool producer_sequences_merge(struct ring *sequences, struct bytes encoded);
