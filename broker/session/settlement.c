/* Settles a receiver's deliveries, with one call to a queue for each run of them. */
#include "broker/session/transaction.h"

#include <inttypes.h>

void settler_flush(struct settler *settler)
{
    struct session_consumer *own = settler->consumer;
    if (!own)
        return;
    settler->consumer = NULL;
    if (settler->run.outcome == OUTCOME_ACK)
        session_consumer_count(own, COUNT_ACK, settler->run.count);
    /* Before the queue hears of it, or this consumer would be served ahead of those that have waited. */
    if (own->pool) {
        own->pool->used -= settler->run.count;
        prefetch_pool_resume(own->pool);
    }
    queue_settle(&own->consumer, &settler->run);
    own->unsettled -= settler->run.count;
    session_consumer_release(own);
}

void settler_add(struct settler *settler, const struct sent_delivery *delivery, enum outcome outcome)
{
    struct settlement *run = &settler->run;
    if (delivery->consumer == settler->consumer && delivery->id == run->first_id + run->count &&
        outcome == run->outcome) {
        run->count++;
        return;
    }
    bool follows = settler->consumer && outcome == run->outcome;
    settler_flush(settler);
    settler->consumer = delivery->consumer;
    *run = (struct settlement){delivery->id, 1, outcome, run->token, follows};
}

void settler_take(struct settler *settler, struct sent_delivery *sent, enum outcome outcome)
{
    struct sent_delivery delivery = *sent;
    id_table_remove(&sent->consumer->receiver->unacked, sent);
    settler_add(settler, &delivery, outcome);
}

/* From `sent` on, which may be NULL, up to that tag. */
static void settle_range(struct receiver *receiver, struct sent_delivery *sent, uint64_t last_tag, enum outcome outcome,
                         struct transaction *transaction)
{
    struct settler settler = {0};
    while (sent && id_table_id(sent) <= last_tag) {
        bool is_last = id_table_id(sent) == last_tag;
        if (transaction)
            transaction_add_settlement(transaction, sent, outcome);
        else
            settler_take(&settler, sent, outcome);
        sent = is_last ? NULL : id_table_first(&receiver->unacked);
    }
    settler_flush(&settler);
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
