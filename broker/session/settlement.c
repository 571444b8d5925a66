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
    *run = (struct settlement){delivery->id, 1, outcome, run->token, follows, run->details};
}

void settle_batch_take(struct settle_batch *batch, struct sent_delivery *sent, enum outcome outcome)
{
    struct sent_delivery delivery = *sent;
    id_table_remove(&sent->consumer->receiver->unacked, sent);
    settle_batch_add(batch, &delivery, outcome);
}

/* A client may settle a delivery before it learns that the end of its consumer has requeued it. */
static bool covers_requeued(struct receiver *receiver, const struct tag_settlement *settlement)
{
    for (uint64_t tag = settlement->first_tag; tag <= MIN(settlement->last_tag, receiver->last_requeued_tag); tag++) {
        const struct sent_delivery *sent = id_table_from(&receiver->unacked, tag);
        if (!sent || id_table_id(sent) != tag)
            return true;
    }
    return false;
}

void receiver_settle_range(struct receiver *receiver, const struct tag_settlement *settlement)
{
    struct transaction *transaction = settlement->transaction;
    struct settle_batch batch = {.run = {.token = settlement->token, .details = settlement->details}};
    static const struct error requeued = {ERROR_INVALID, "the transaction settles a delivery that has been requeued"};
    if (transaction && settlement->first_tag > 0 && covers_requeued(receiver, settlement))
        transaction_fail(transaction, &requeued);
    if (transaction && settlement->details.annotations.size)
        batch.run.details.annotations = transaction_keep(transaction, settlement->details.annotations);
    for (uint64_t tag = settlement->first_tag; tag <= settlement->last_tag; tag++) {
        struct sent_delivery *sent = id_table_first(&receiver->unacked);
        if (sent && id_table_id(sent) < tag)
            sent = id_table_from(&receiver->unacked, tag);
        if (!sent || (tag = id_table_id(sent)) > settlement->last_tag)
            break;
        if (settlement->consumer && sent->consumer != settlement->consumer)
            continue;
        if (transaction)
            transaction_add_settlement(transaction, sent, settlement->outcome, batch.run.details);
        else
            settle_batch_take(&batch, sent, settlement->outcome);
    }
    settle_batch_flush(&batch);
}

void session_consumer_requeue_all(struct session_consumer *own)
{
    struct settle_batch batch = {.run.details.is_release = true};
    uint64_t left = own->unsettled, tag = 0;
    for (struct sent_delivery *sent; left > 0 && (sent = id_table_from(&own->receiver->unacked, tag + 1));) {
        tag = id_table_id(sent);
        if (sent->consumer != own)
            continue;
        left--;
        own->receiver->last_requeued_tag = MAX(own->receiver->last_requeued_tag, tag);
        settle_batch_take(&batch, sent, OUTCOME_REQUEUE);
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
    receiver_settle_range(receiver, &(struct tag_settlement){multiple ? 0 : tag, tag ? tag : receiver->last_tag,
                                                             outcome, .transaction = receiver->transaction});
    return true;
}

void receiver_requeue_all(struct receiver *receiver)
{
    receiver_settle_range(receiver, &(struct tag_settlement){0, receiver->last_tag, .outcome = OUTCOME_REQUEUE});
}
