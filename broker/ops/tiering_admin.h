/* tiering_admin.h: the checks on the settings of tiered streams, and the operations that recover them.
 * Requests behave as in operations.h. */
#pragma once

#include "broker/auth/client.h"
#include "streams/tiering/object_format.h"

/* These two refuse tiering without an object store, or together with compaction. */
bool tiering_check_queue(const struct broker *broker, const struct policies *policies, const struct queue_spec *spec,
                         const char *label, struct error *err);
bool tiering_check_policy(const struct broker *broker, struct bytes vhost, enum policy_kind kind,
                          const struct policy *policy, struct error *err);

/* NULL, with `err` filled, if this node has none. */
struct object_store *tiering_require_store(const struct broker *broker, struct error *err);
/* Declares the checkpoint's stream in the client's vhost, unless it exists. QUERY_RESTORE then fills it. */
bool tiering_prepare_restore(struct client *client, const struct stored_checkpoint *checkpoint,
                             struct request *request);
/* Fails if taking ownership would cost the checkpoint's stream messages that this one lacks. */
bool tiering_check_adoption(const struct broker *broker, struct bytes epochs,
                            const struct stored_checkpoint *checkpoint, struct error *err);
/* Lets the stream delete the objects of all its epochs, which are as QUERY_EPOCHS has answered them. The request's
 * count is the number of those that were inherited. */
bool tiering_take_ownership(const struct declared_queue *stream, struct bytes epochs, struct request *request);
