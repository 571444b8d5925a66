#include "broker/session/transaction.h"

#include "broker/auth/access.h"
#include "broker/model/state.h"

#define UNCOMMITTED_MAX (1024 * MIB)
#define KEPT_SIZE_MAX MIB

struct held_settlement {
    struct sent_delivery delivery;
    enum outcome outcome;
    struct outcome_details details;
};

/* Its messages are in the sender's outbox. */
struct transaction {
    struct sender *sender;
    struct receiver *receiver; /* May be NULL. */
    struct ring returns;       /* Of struct message pointers: those that are mandatory and unroutable. */
    struct ring settlements;   /* Of struct held_settlement. */
    struct ring kept;          /* Of struct bytes: the annotations of those. */
    size_t kept_size;
    struct error *failure;    /* NULL unless the commit is bound to fail. */
    size_t size;              /* Its share of the connection's `uncommitted_size`. */
    uint64_t generation;      /* The broker's, when its first message was checked. */
    bool has_uncertain_route; /* A message matched no queue while the node was cut off. */
    bool is_settling;
    struct request_slot commit;
};

static struct client *client_of(const struct transaction *transaction)
{
    return transaction->sender->session->client;
}

static const struct held_settlement *settlement_at(const struct transaction *transaction, size_t index)
{
    return ring_at(&transaction->settlements, index);
}

void transaction_open(struct sender *sender, struct receiver *receiver)
{
    sender->transaction = xmalloc(sizeof *sender->transaction);
    *sender->transaction =
        (struct transaction){sender, receiver, RING_OF(struct message *),
                             .settlements = RING_OF(struct held_settlement), .kept = RING_OF(struct bytes)};
    if (receiver)
        receiver->transaction = sender->transaction;
    sender_enable_confirms(sender);
}

static bool check_size(const struct connection *connection, struct error *err)
{
    return connection->uncommitted_size <= UNCOMMITTED_MAX ||
           error_set(err, ERROR_INVALID, "the connection's open transactions hold more than %zu MiB",
                     UNCOMMITTED_MAX / MIB);
}

bool transaction_add_message(struct transaction *transaction, struct message *message, bool mandatory,
                             struct error *err)
{
    struct sender *sender = transaction->sender;
    struct broker *broker = client_of(transaction)->broker;
    bool is_unroutable = sender->route.queues.count == 0;
    /* An AMQP 1.0 transaction stays open after a refusal, and so may be given more. */
    if (!check_size(sender->session->connection, err))
        return false;
    if (sender->outbox.messages.count == 0)
        transaction->generation = broker->generation;
    transaction->has_uncertain_route |= is_unroutable && !route_check_unroutable(broker, err);
    sender_hold(sender, message, mandatory);
    if (mandatory && is_unroutable)
        RING_PUSH(&transaction->returns, struct message *) = message_hold(message);

    sender->session->connection->uncommitted_size += sender->outbox.size - transaction->size;
    transaction->size = sender->outbox.size;
    return check_size(sender->session->connection, err);
}

void transaction_add_settlement(struct transaction *transaction, struct sent_delivery *sent, enum outcome outcome,
                                struct outcome_details details)
{
    RING_PUSH(&transaction->settlements, struct held_settlement) = (struct held_settlement){*sent, outcome, details};
    id_table_remove(&sent->consumer->receiver->unacked, sent);
}

void transaction_fail(struct transaction *transaction, const struct error *err)
{
    if (!transaction->failure)
        transaction->failure = error_copy(err);
}

struct bytes transaction_keep(struct transaction *transaction, struct bytes annotations)
{
    struct error err;
    transaction->kept_size += sizeof annotations + annotations.size;
    if (transaction->kept_size <= KEPT_SIZE_MAX)
        return RING_PUSH(&transaction->kept, struct bytes) = bytes_copy(annotations);
    error_format(&err, ERROR_INVALID, "the transaction's outcomes have more than %zu KiB of annotations",
                 KEPT_SIZE_MAX / KIB);
    transaction_fail(transaction, &err);
    return BYTES("");
}

void transaction_forget_receiver(struct transaction *transaction, const struct receiver *receiver)
{
    struct error err;
    uint32_t kept = 0;
    for (size_t i = 0; i < transaction->settlements.count; i++)
        if (settlement_at(transaction, i)->delivery.consumer->receiver != receiver)
            RING_AT(&transaction->settlements, struct held_settlement, kept++) = *settlement_at(transaction, i);
    if (kept == transaction->settlements.count)
        return;
    transaction->settlements.count = kept;
    error_format(&err, ERROR_INVALID, "the transaction settles a delivery of a session that has ended");
    transaction_fail(transaction, &err);
}

size_t transaction_settlement_count(const struct transaction *transaction)
{
    return transaction ? transaction->settlements.count : 0;
}

static void clear(struct transaction *transaction)
{
    for (size_t i = 0; i < transaction->returns.count; i++)
        message_release(RING_AT(&transaction->returns, struct message *, i));
    ring_free(&transaction->returns);
    ring_free(&transaction->settlements);
    RING_EACH (annotations, &transaction->kept, struct bytes)
        bytes_free(*annotations);
    ring_free(&transaction->kept);
    transaction->kept_size = 0;
    outbox_clear(&transaction->sender->outbox);
    transaction->sender->session->connection->uncommitted_size -= transaction->size;
    transaction->size = 0;
    transaction->has_uncertain_route = false;
}

void transaction_close(struct transaction *transaction)
{
    if (!transaction)
        return;
    clear(transaction);
    request_slot_take(&transaction->commit);
    transaction->sender->transaction = NULL;
    if (transaction->receiver)
        transaction->receiver->transaction = NULL;
    free(transaction->failure);
    free(transaction);
}

/* ---- Committing ---- */

static bool check_publishes(struct transaction *transaction, struct error *err)
{
    struct sender *sender = transaction->sender;
    if (transaction->has_uncertain_route)
        return error_set(err, ERROR_INVALID,
                         "a message of the transaction matched no queue while this node was cut off from the cluster");
    if (transaction->generation == client_of(transaction)->broker->generation)
        return true;
    /* A transaction may have more routing keys than the answers of a server that a client keeps. */
    struct client *client = client_of(transaction);
    bool ok = client->is_rechecking = true;
    for (size_t i = 0; ok && i < sender->outbox.messages.count; i++)
        ok = route_recheck(&sender->route, client, outbox_message(&sender->outbox, i), err);
    client->is_rechecking = false;
    return ok;
}

static bool check_read_permissions(const struct transaction *transaction, struct error *err)
{
    const struct queue *checked = NULL;
    for (size_t i = 0; i < transaction->settlements.count; i++) {
        const struct queue *queue = settlement_at(transaction, i)->delivery.consumer->consumer.queue;
        if (queue && queue != checked &&
            !client_recheck_access(client_of(transaction), ACCESS_READ, DESTINATION_QUEUE, queue->identity->spec.name,
                                   err))
            return false;
        checked = queue;
    }
    return true;
}

/* One settlement that is bound to fail would fail the commit after the others had been applied. */
static bool check_deliveries_held(const struct transaction *transaction, struct error *err)
{
    if (transaction->failure) {
        *err = *transaction->failure;
        return false;
    }
    for (size_t i = 0; i < transaction->settlements.count; i++) {
        const struct sent_delivery *delivery = &settlement_at(transaction, i)->delivery;
        const struct consumer *consumer = &delivery->consumer->consumer;
        if (delivery->id < consumer->first_settleable_id)
            return error_set(err, ERROR_INVALID,
                             "the transaction settles a delivery that %s has requeued after a failover",
                             consumer->queue ? consumer->queue->identity->label : "its queue");
    }
    return true;
}

static void settle(struct transaction *transaction)
{
    struct confirm_token token = confirm_tracker_begin(transaction->sender->tracker);
    struct settle_batch batch = {.run.token = token};
    transaction->is_settling = true;
    RING_EACH (held, &transaction->settlements, const struct held_settlement) {
        const struct outcome_details *last = &batch.run.details;
        if (held->details.is_release != last->is_release || held->details.annotations.data != last->annotations.data)
            settle_batch_flush(&batch);
        batch.run.details = held->details;
        settle_batch_add(&batch, &held->delivery, held->outcome);
    }
    settle_batch_flush(&batch);
    confirm_token_answer(token, 1, true);
    clear(transaction);
}

void transaction_take_outcomes(struct transaction *transaction)
{
    struct confirm_tracker *tracker = transaction->sender->tracker;
    struct request *commit = transaction->commit.request;
    for (struct confirm_run run; commit && confirm_tracker_take(tracker, &run);)
        if (run.outcome != PUBLISH_TAKEN)
            error_format(&commit->err, ERROR_INVALID, "partial tx completion");
    if (!commit || tracker->pending.count > 0)
        return;
    if (request_failed(commit) || transaction->is_settling || !check_deliveries_held(transaction, &commit->err))
        request_complete(commit, tracker->loop);
    else
        settle(transaction);
}

bool transaction_commit(struct transaction *transaction, struct request *request)
{
    struct sender *sender = transaction->sender;
    if (!check_publishes(transaction, &request->err) || !check_read_permissions(transaction, &request->err) ||
        !check_deliveries_held(transaction, &request->err))
        return false;
    for (size_t i = 0; i < transaction->returns.count; i++)
        sender->ops->returned(sender, RING_AT(&transaction->returns, struct message *, i), 0);
    request_slot_put(&transaction->commit, request);
    transaction->is_settling = false;
    if (sender->outbox.messages.count)
        sender_flush(sender);
    else
        settle(transaction);
    return true;
}

/* ---- Rolling back ---- */

static int compare_tags(const void *left, const void *right)
{
    return (id_table_id(left) > id_table_id(right)) - (id_table_id(left) < id_table_id(right));
}

/* Puts the deliveries that the transaction had settled back among the unacknowledged ones, in order of tag. */
static void restore_deliveries(const struct transaction *transaction)
{
    struct id_table *unacked = &transaction->receiver->unacked;
    size_t count = 0;
    struct sent_delivery *all = xcalloc(transaction->settlements.count + unacked->count, sizeof *all);
    for (size_t i = 0; i < transaction->settlements.count; i++)
        all[count++] = settlement_at(transaction, i)->delivery;
    for (struct sent_delivery *sent; (sent = id_table_first(unacked)); id_table_remove(unacked, sent))
        all[count++] = *sent;
    qsort(all, count, sizeof *all, compare_tags);
    for (size_t i = 0; i < count; i++)
        *(struct sent_delivery *)id_table_add(unacked, id_table_id(&all[i])) = all[i];
    free(all);
    receiver_start_ack_timer(transaction->receiver);
}

void transaction_abort(struct transaction *transaction)
{
    struct settle_batch batch = {0};
    RING_EACH (held, &transaction->settlements, const struct held_settlement)
        settle_batch_add(&batch, &held->delivery, OUTCOME_FAIL);
    settle_batch_flush(&batch);
    clear(transaction);
}

void transaction_roll_back(struct transaction *transaction)
{
    if (transaction->settlements.count)
        restore_deliveries(transaction);
    /* The confirm tokens of its messages will never be answered. */
    if (transaction->sender->outbox.messages.count)
        sender_enable_confirms(transaction->sender);
    clear(transaction);
}
