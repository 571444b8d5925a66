/* Settles a receiver's deliveries, with one call to a queue for each run of them. */
#include "broker/session/transaction.h"

#include <inttypes.h>

void settle_batch_flush(struct settle_batch *batch)
{
    struct session_consumer *own = batch->consumer;
    if (!own)
        return;
    batch->consumer = NULL;
    if (batch->run.outcome == OUTCOME_ACK)
        session_consumer_count(own, COUNT_ACK, batch->run.count);
    /* The pool is refilled first, or this consumer would be served ahead of those that have waited. */
    if (own->pool) {
        own->pool->used -= batch->run.count;
        prefetch_pool_resume(own->pool);
    }
    queue_settle(&own->consumer, &batch->run);
    own->unsettled -= batch->run.count;
    session_consumer_release(own);
}

void settle_batch_add(struct settle_batch *batch, const struct sent_delivery *delivery, enum outcome outcome)
{
    struct settlement *run = &batch->run;
    if (delivery->consumer == batch->consumer && delivery->id == run->first_id + run->count &&
        outcome == run->outcome) {
        run->count++;
        return;
    }
    bool follows = batch->consumer && outcome == run->outcome;
    settle_batch_flush(batch);
    batch->consumer = delivery->consumer;
    *run = (struct settlement){delivery->id, 1, outcome, run->token, follows};
}

void settle_batch_take(struct settle_batch *batch, struct sent_delivery *sent, enum outcome outcome)
{
    struct sent_delivery delivery = *sent;
    id_table_remove(&sent->consumer->receiver->unacked, sent);
    settle_batch_add(batch, &delivery, outcome);
}

/* Settles the deliveries from `sent`, which may be NULL, up to `last_tag`. */
static void settle_range(struct receiver *receiver, struct sent_delivery *sent, uint64_t last_tag, enum outcome outcome,
                         struct transaction *transaction)
{
    struct settle_batch batch = {0};
    while (sent && id_table_id(sent) <= last_tag) {
        bool is_last = id_table_id(sent) == last_tag;
        if (transaction)
            transaction_add_settlement(transaction, sent, outcome);
        else
            settle_batch_take(&batch, sent, outcome);
        sent = is_last ? NULL : id_table_first(&receiver->unacked);
    }
    settle_batch_flush(&batch);
}

bool receiver_settle(struct receiver *receiver, uint64_t tag, bool multiple, enum outcome outcome, struct error *err)
{
    struct sent_delivery *sent = id_table_find(&receiver->unacked, tag);
    if (!sent && tag > 0 && tag <= receiver->forgotten_tag)
        return true;
    if (!sent && !(multiple && tag == 0))
        return error_set(err, ERROR_INVALID, "unknown delivery tag %" PRIu64, tag);
    settle_range(receiver, multiple ? id_table_first(&receiver->unacked) : sent, tag ? tag : receiver->last_tag,
                 outcome, receiver->transaction);
    return true;
}

void receiver_requeue_all(struct receiver *receiver)
{
    settle_range(receiver, id_table_first(&receiver->unacked), receiver->last_tag, OUTCOME_REQUEUE, NULL);
}
