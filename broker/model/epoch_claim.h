/* epoch_claim.h: the topology's record that this cluster may delete the objects of a tiered stream's epoch. Nothing in
 * the object store is deleted without one. A claim outlives its stream until those objects have gone.
 * Each is a global parameter with a component, which users can neither see nor set. Its name is that of the epoch:
 *
 *   varint queue id | u8 enum epoch_right | the stream's digest | varint when its objects were first deleted, or zero
 */
#pragma once

#include "broker/model/parameter.h"
#include "streams/tiering/object_names.h"
#include "streams/tiering/tiering.h"

#define EPOCH_CLAIM_COMPONENT BYTES("object-store-epoch")

struct epoch_claim {
    struct tier_epoch epoch;
    uint64_t queue_id;
    enum epoch_right right;
    struct digest stream;
    uint64_t emptied_at; /* Milliseconds since 1970. */
};

void epoch_claim_encode(const struct epoch_claim *claim, struct buffer *value);
/* Returns false for any other parameter. */
bool epoch_claim_read(const struct parameter *parameter, struct epoch_claim *claim);
bool epoch_claim_find(const struct broker *broker, struct tier_epoch epoch, struct epoch_claim *claim);
/* Wakes the claim's stream, which may now have work in the store. Does nothing for any other parameter. */
void epoch_claim_notify_stream(const struct broker *broker, const struct parameter *parameter);
/* Only while applying a command that costs a stream its log, or a part of it. Its objects may then be the only copy of
 * their messages, so they are left for restore_stream. */
void epoch_claims_drop(struct broker *broker, uint64_t queue_id);
