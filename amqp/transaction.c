/* Transactions. A commit stores its publishes, and only then applies its settlements, so that one which fails gives up
 * no message. It is answered when both are durable. As in RabbitMQ, a message is routed when it is published, and a
 * commit is not atomic across queues. */
#include "amqp/channel.h"

#define UNCOMMITTED_MAX (1024 * MIB)

struct held_settlement {
    struct sent_delivery delivery;
    enum outcome outcome;
};

/* Its other messages are in the channel's outbox. */
struct transaction {
    struct ring returns;      /* Of struct message pointers. */
    struct ring settlements;  /* Of struct held_settlement. */
    size_t size;              /* Its share of the connection's `uncommitted`. */
    uint64_t generation;      /* The broker's, when its first message was checked. */
    bool has_uncertain_route; /* A message matched no queue while the node was cut off. */
    bool is_settling;
};

bool transaction_add_message(struct channel *channel, struct message *message, bool mandatory, struct error *err)
{
    struct transaction *transaction = channel->transaction;
    struct broker *broker = channel_client(channel)->broker;
    struct outbox *outbox = &channel->sending.outbox;
    struct confirm_token token = confirm_tracker_begin(channel->tracker);
    bool is_unroutable = channel->route.queues.count == 0;
    if (outbox->messages.count == 0)
        transaction->generation = broker->generation;
    transaction->has_uncertain_route |= is_unroutable && !route_check_unroutable(broker, err);
    rerouter_note(channel->rerouter, token, &channel->route, mandatory);
    outbox_add(outbox, message, &channel->route, 0, token);
    if (mandatory && is_unroutable)
        RING_PUSH(&transaction->returns, struct message *) = message_hold(message);
    channel->connection->uncommitted += outbox->size - transaction->size;
    transaction->size = outbox->size;
    return channel->connection->uncommitted <= UNCOMMITTED_MAX ||
           error_set(err, ERROR_INVALID, "the connection's open transactions hold more than %zu MiB",
                     UNCOMMITTED_MAX / MIB);
}

void transaction_add_settlement(struct channel *channel, const struct sent_delivery *delivery, enum outcome outcome)
{
    RING_PUSH(&channel->transaction->settlements, struct held_settlement) =
        (struct held_settlement){*delivery, outcome};
}

size_t transaction_settlement_count(const struct channel *channel)
{
    return channel->transaction ? channel->transaction->settlements.count : 0;
}

static void clear(struct channel *channel)
{
    struct transaction *transaction = channel->transaction;
    for (size_t i = 0; i < transaction->returns.count; i++)
        message_release(RING_AT(&transaction->returns, struct message *, i));
    ring_free(&transaction->returns);
    ring_free(&transaction->settlements);
    outbox_clear(&channel->sending.outbox);
    channel->connection->uncommitted -= transaction->size;
    transaction->size = 0;
    transaction->has_uncertain_route = false;
}

void transaction_close(struct channel *channel)
{
    if (channel->transaction)
        clear(channel);
    free(channel->transaction);
    channel->transaction = NULL;
}

/* One settlement that is bound to fail would fail the commit after the others had been applied. */
static bool check_deliveries_held(const struct channel *channel, struct error *err)
{
    const struct ring *settlements = &channel->transaction->settlements;
    for (size_t i = 0; i < settlements->count; i++) {
        const struct sent_delivery *delivery = &((struct held_settlement *)ring_at(settlements, i))->delivery;
        const struct consumer *consumer = &delivery->consumer->consumer;
        if (consumer->queue && delivery->id < consumer->first_settleable_id)
            return error_set(err, ERROR_INVALID,
                             "the transaction settles a delivery that %s has requeued after a failover",
                             consumer->queue->identity->label);
    }
    return true;
}

static void settle(struct channel *channel)
{
    const struct ring *settlements = &channel->transaction->settlements;
    struct confirm_token token = confirm_tracker_begin(channel->tracker);
    struct settler settler = {.channel = channel, .run.token = token};
    channel->transaction->is_settling = true;
    for (size_t i = 0; i < settlements->count; i++) {
        const struct held_settlement *held = ring_at(settlements, i);
        settler_add(&settler, &held->delivery, held->outcome);
    }
    settler_flush(&settler);
    confirm_token_answer(token, 1, true);
    clear(channel);
}

/* A failure closes the channel, which requeues what the transaction would have settled. */
static void on_outcomes(struct task *task)
{
    struct channel *channel = CONTAINER_OF(task, struct channel, outcomes);
    struct request *commit = &channel->wait->request;
    uint64_t last;
    bool accepted;
    while (confirm_tracker_take(channel->tracker, &last, &accepted))
        if (!accepted)
            error_format(&commit->err, ERROR_INVALID, "partial tx completion");
    if (channel->tracker->pending.count > 0)
        return;
    if (request_failed(commit) || channel->transaction->is_settling || !check_deliveries_held(channel, &commit->err))
        request_complete(commit, channel->connection->loop);
    else
        settle(channel);
}

bool handle_tx_select(struct channel *channel, struct scanner *in, struct error *err)
{
    (void)in;
    if (channel->tracker && !channel->transaction)
        return error_set(err, ERROR_INVALID, "cannot switch from confirm to tx mode");
    if (!channel->transaction) {
        channel->transaction = xmalloc(sizeof *channel->transaction);
        *channel->transaction = (struct transaction){
            .returns = RING_OF(struct message *),
            .settlements = RING_OF(struct held_settlement),
        };
        content_open_publisher(channel, on_outcomes);
    }
    channel_reply(channel, TX_SELECT_OK);
    return true;
}

static bool check_transactional(const struct channel *channel, struct error *err)
{
    return channel->transaction || error_set(err, ERROR_INVALID, "channel is not transactional");
}

static bool check_publishes(struct channel *channel, struct error *err)
{
    const struct outbox *outbox = &channel->sending.outbox;
    struct client *client = channel_client(channel);
    if (channel->transaction->has_uncertain_route)
        return error_set(err, ERROR_INVALID,
                         "a message of the transaction matched no queue while this node was cut off from the cluster");
    if (channel->transaction->generation == client->broker->generation)
        return true;
    for (size_t i = 0; i < outbox->messages.count; i++)
        if (!route_recheck(&channel->route, client, outbox_message(outbox, i), err))
            return false;
    return true;
}

static bool check_settlements(const struct channel *channel, struct error *err)
{
    const struct ring *settlements = &channel->transaction->settlements;
    const struct queue *checked = NULL;
    for (size_t i = 0; i < settlements->count; i++) {
        const struct queue *queue = RING_AT(settlements, struct held_settlement, i).delivery.consumer->consumer.queue;
        if (queue && queue != checked &&
            !client_check_access(channel_client(channel), ACCESS_READ, DESTINATION_QUEUE, queue->identity->spec.name,
                                 err))
            return false;
        checked = queue;
    }
    return true;
}

bool handle_tx_commit(struct channel *channel, struct scanner *in, struct error *err)
{
    (void)in;
    if (!check_transactional(channel, err) || !check_publishes(channel, err) || !check_settlements(channel, err) ||
        !check_deliveries_held(channel, err))
        return false;
    const struct ring *returns = &channel->transaction->returns;
    for (size_t i = 0; i < returns->count; i++)
        content_send_return(channel, RING_AT(returns, struct message *, i));
    channel_wait(channel, TX_COMMIT, TX_COMMIT_OK, NULL);
    channel->transaction->is_settling = false;
    if (channel->sending.outbox.messages.count)
        content_send_outbox(channel, NULL);
    else
        settle(channel);
    return true;
}

static int compare_tags(const void *left, const void *right)
{
    return (id_table_id(left) > id_table_id(right)) - (id_table_id(left) < id_table_id(right));
}

/* Puts the deliveries that the transaction had settled back among the unacknowledged ones, in order of tag. */
static void restore_deliveries(struct channel *channel, const struct ring *settlements)
{
    size_t count = 0;
    struct sent_delivery *all = xcalloc(settlements->count + channel->unacked.count, sizeof *all);
    for (size_t i = 0; i < settlements->count; i++)
        all[count++] = RING_AT(settlements, struct held_settlement, i).delivery;
    for (struct sent_delivery *sent; (sent = id_table_first(&channel->unacked));
         id_table_remove(&channel->unacked, sent))
        all[count++] = *sent;
    qsort(all, count, sizeof *all, compare_tags);
    for (size_t i = 0; i < count; i++)
        *(struct sent_delivery *)id_table_add(&channel->unacked, id_table_id(&all[i])) = all[i];
    free(all);
    settle_watch_time(channel);
}

bool handle_tx_rollback(struct channel *channel, struct scanner *in, struct error *err)
{
    (void)in;
    if (!check_transactional(channel, err))
        return false;
    if (channel->transaction->settlements.count) {
        restore_deliveries(channel, &channel->transaction->settlements);
        /* That took a look at every delivery, so others get a turn before the next. */
        loop_yield(channel->connection->loop, &channel_wait(channel, TX_ROLLBACK, TX_ROLLBACK_OK, NULL)->request.done);
    } else {
        channel_reply(channel, TX_ROLLBACK_OK);
    }
    /* The confirm tokens of its messages will never be answered. */
    if (channel->sending.outbox.messages.count)
        content_open_publisher(channel, on_outcomes);
    clear(channel);
    return true;
}
