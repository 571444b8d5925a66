/* tiering_controller.h: a node's use of the object store as far as it concerns the topology: it records the epochs of
 * streams, and on the topology's leader deletes the objects of deleted streams.
 * Ownership: the broker's. It exists only on a node that has an object store. */
#pragma once

#include "broker/model/epoch_claim.h"

void tiering_controller_open(struct broker *broker);
/* The rest does nothing on a node without an object store. The streams must be closed first. */
void tiering_controller_close(struct broker *broker);
/* Lets the node write to the store, and delete from it. */
void tiering_controller_start(struct broker *broker);

/* `request` may be NULL. */
void epoch_claim_submit(struct broker *broker, const struct epoch_claim *claim, struct request *request);
/* For a cluster that may be a copy of one that still runs, or may have lost a part of its history. Gives up all claims,
 * so that its streams begin new epochs. The request's count is their number. This needs no object store. */
void epoch_claims_renounce(struct broker *broker, struct request *request);
