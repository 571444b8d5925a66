/* Transactions. A commit is answered when all its publishes and settlements are durable. As in RabbitMQ, a message is
 * routed when it is published, and a commit is not atomic across queues. */
#include "amqp/channel.h"

#define TRANSACTION_SIZE_MAX (1024 * MIB)

struct held_message {
    struct message *message;
    uint32_t queue_count;
    bool returned;
};

struct held_settlement {
    struct sent_delivery delivery;
    enum outcome outcome;
};

struct transaction {
    struct ring messages;    /* Of struct held_message. */
    struct ring queue_ids;   /* Their routes, one after another. */
    struct ring settlements; /* Of struct held_settlement. */
    size_t size;
};

bool transaction_add_message(struct channel *channel, struct message *message, bool returned, struct error *err)
{
    struct transaction *transaction = channel->transaction;
    uint32_t queue_count = channel->route.queues.count;
    transaction->size +=
        sizeof *message + message_data_size(message) + sizeof(struct held_message) + queue_count * sizeof(uint64_t);
    if (transaction->size > TRANSACTION_SIZE_MAX)
        return error_set(err, REPLY_PRECONDITION_FAILED, "the transaction is larger than %zu MiB",
                         TRANSACTION_SIZE_MAX / MIB);
    *(struct held_message *)ring_push(&transaction->messages) =
        (struct held_message){message_hold(message), queue_count, returned};
    route_save(&channel->route, &transaction->queue_ids);
    return true;
}

void transaction_add_settlement(struct channel *channel, const struct sent_delivery *delivery, enum outcome outcome)
{
    *(struct held_settlement *)ring_push(&channel->transaction->settlements) =
        (struct held_settlement){*delivery, outcome};
}

static void clear(struct transaction *transaction)
{
    for (size_t i = 0; i < transaction->messages.count; i++)
        message_release(((struct held_message *)ring_at(&transaction->messages, i))->message);
    ring_free(&transaction->messages);
    ring_free(&transaction->queue_ids);
    ring_free(&transaction->settlements);
    transaction->size = 0;
}

void transaction_close(struct channel *channel)
{
    if (channel->transaction)
        clear(channel->transaction);
    free(channel->transaction);
    channel->transaction = NULL;
}

static void on_outcome(struct task *task)
{
    struct channel *channel = CONTAINER_OF(task, struct channel, outcomes);
    uint64_t last;
    bool accepted;
    if (!publisher_take(channel->publisher, &last, &accepted))
        return;
    if (!accepted)
        error_format(&channel->wait->request.err, REPLY_PRECONDITION_FAILED, "partial tx completion");
    request_complete(&channel->wait->request, channel->connection->loop);
}

bool handle_tx_select(struct channel *channel, struct scanner *in, struct error *err)
{
    (void)in;
    if (channel->publisher && !channel->transaction)
        return error_set(err, REPLY_PRECONDITION_FAILED, "cannot switch from confirm to tx mode");
    if (!channel->transaction) {
        channel->transaction = xmalloc(sizeof *channel->transaction);
        *channel->transaction = (struct transaction){
            .messages = RING_OF(struct held_message),
            .queue_ids = RING_OF(uint64_t),
            .settlements = RING_OF(struct held_settlement),
        };
        channel->outcomes.run = on_outcome;
        channel->publisher = publisher_create(channel->connection->loop, &channel->outcomes);
    }
    channel_reply(channel, TX_SELECT_OK);
    return true;
}

static bool check_transactional(const struct channel *channel, struct error *err)
{
    return channel->transaction || error_set(err, REPLY_PRECONDITION_FAILED, "channel is not transactional");
}

bool handle_tx_commit(struct channel *channel, struct scanner *in, struct error *err)
{
    (void)in;
    if (!check_transactional(channel, err))
        return false;
    struct transaction *transaction = channel->transaction;
    struct receipt receipt = publisher_begin(channel->publisher);
    for (size_t i = 0; i < transaction->messages.count; i++) {
        const struct held_message *held = ring_at(&transaction->messages, i);
        route_load(&channel->route, channel_client(channel)->broker, &transaction->queue_ids, held->queue_count);
        content_publish(channel, held->message, held->returned, receipt);
    }
    struct settler settler = {.channel = channel, .run.receipt = receipt};
    for (size_t i = 0; i < transaction->settlements.count; i++) {
        const struct held_settlement *held = ring_at(&transaction->settlements, i);
        settler_add(&settler, &held->delivery, held->outcome);
    }
    settler_flush(&settler);
    clear(transaction);
    channel_wait(channel, TX_COMMIT, TX_COMMIT_OK, NULL);
    receipt_answer(receipt, 1, true);
    return true;
}

static int compare_tags(const void *left, const void *right)
{
    return (roster_id(left) > roster_id(right)) - (roster_id(left) < roster_id(right));
}

/* Puts the deliveries that the transaction had settled back among the unacknowledged ones, in order of tag. */
static void restore_deliveries(struct channel *channel, const struct ring *settlements)
{
    size_t count = 0;
    struct sent_delivery *all = xcalloc(settlements->count + channel->unacked.count, sizeof *all);
    for (size_t i = 0; i < settlements->count; i++)
        all[count++] = ((struct held_settlement *)ring_at(settlements, i))->delivery;
    for (struct sent_delivery *sent; (sent = roster_first(&channel->unacked)); roster_remove(&channel->unacked, sent))
        all[count++] = *sent;
    qsort(all, count, sizeof *all, compare_tags);
    for (size_t i = 0; i < count; i++)
        *(struct sent_delivery *)roster_add(&channel->unacked, roster_id(&all[i])) = all[i];
    free(all);
}

bool handle_tx_rollback(struct channel *channel, struct scanner *in, struct error *err)
{
    (void)in;
    if (!check_transactional(channel, err))
        return false;
    if (channel->transaction->settlements.count)
        restore_deliveries(channel, &channel->transaction->settlements);
    clear(channel->transaction);
    channel_reply(channel, TX_ROLLBACK_OK);
    return true;
}
