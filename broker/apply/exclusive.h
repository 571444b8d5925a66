/* exclusive.h: exclusive queues whose owner's node is out of reach. Such a queue stays until that node is gone (see
 * nodes.h). Meanwhile the same user may declare it again through another node, as a client that has reconnected does,
 * and that replaces it. The `exclusive_key` of a declaration is:
 *
 *   varint the id of the user | varint the id of the queue that it replaces, or zero
 */
#pragma once

#include "broker/auth/client.h"
#include "broker/topology/command.h"

/* Whether the client's declaration of an exclusive queue of that name takes the place of this one. */
bool exclusive_may_replace(const struct client *client, const struct declared_queue *queue);
/* `replaced` may be NULL. */
void exclusive_encode_key(const struct client *client, const struct declared_queue *replaced, struct buffer *out);

/* The rest is called only while applying a command. If the declaration replaces the queue, the first deletes that and
 * returns true. */
bool exclusive_replace(struct declared_queue *queue, const struct command *declaration);
void exclusive_note_user(struct declared_queue *queue, const struct command *declaration);
/* Deletes the queue against its owner's will. Logs that, and disconnects the owner if it is here. */
void exclusive_revoke(struct declared_queue *queue, const char *reason);
apply_function apply_put_exclusive_user;
