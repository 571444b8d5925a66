/* transaction.h: holds a session's publishes and settlements until they are committed.
 * A commit stores its publishes, and only then applies its settlements, so that one which fails gives up no message. As
 * in RabbitMQ, a message is routed when it is published, and a commit is not atomic across queues.
 * Ownership: its sender's. Failure: after a failed commit the session must close, which requeues its deliveries. */
#pragma once

#include "broker/session/receiver.h"
#include "broker/session/sender.h"

/* From now on the sender and the receiver pass everything to the transaction. The sender must not be confirming.
 * With a NULL receiver, any receiver of the connection may pass it settlements; see struct tag_settlement. */
void transaction_open(struct sender *sender, struct receiver *receiver);
/* Refuses at once, or completes the request when the publishes and the settlements are durable. */
bool transaction_commit(struct transaction *transaction, struct request *request);
/* Its deliveries are unacknowledged again. */
void transaction_roll_back(struct transaction *transaction);
/* Requeues its deliveries, as after a failed attempt. The transaction must then be closed. */
void transaction_abort(struct transaction *transaction);
/* Call it before closing a receiver that may have passed it settlements. If that has, the commit will fail. */
void transaction_forget_receiver(struct transaction *transaction, const struct receiver *receiver);
/* Makes the commit fail, with the first such error. */
void transaction_fail(struct transaction *transaction, const struct error *err);
/* Accepts NULL. */
size_t transaction_settlement_count(const struct transaction *transaction);

/* For the sender and the receiver. transaction_close() accepts NULL. */
void transaction_close(struct transaction *transaction);
bool transaction_add_message(struct transaction *transaction, struct message *message, bool mandatory,
                             struct error *err);
void transaction_add_settlement(struct transaction *transaction, struct sent_delivery *sent, enum outcome outcome,
                                struct outcome_details details);
/* Returns a copy that lasts as long as the settlements. */
struct bytes transaction_keep(struct transaction *transaction, struct bytes annotations);
void transaction_take_outcomes(struct transaction *transaction);
