/* The drain of a classic or quorum queue. Messages keep their exchange and routing key, and are not routed again. */
#include "bridges/migration/drain.h"
#include "bridges/transfer.h"

enum { PREFETCH = 1000, RECONNECT_DELAY = 5000 /* Milliseconds. */ };

struct queue_drain {
    struct drain base;
    struct transfer transfer;
    struct name name;
};

static bool set_up_source(struct transfer *transfer, unsigned stage)
{
    return false;
}

/* The old broker adds the count to each redelivery, and the queue here keeps a count of its own. */
static struct message *convert(struct transfer *transfer, struct message *message, bool redelivered)
{
    struct message_parts parts = message_parts(message);
    if (!redelivered || !table_find(message_headers(message), DELIVERY_COUNT_KEY, &(struct field){0}))
        return message_hold(message);
    return message_without_header(message, &parts, DELIVERY_COUNT_KEY);
}

static void close_drain(struct drain *base)
{
    struct queue_drain *drain = CONTAINER_OF(base, struct queue_drain, base);
    transfer_free(&drain->transfer);
    free(drain);
}

static struct drain *open_drain(struct worker *worker, const struct old_broker *old, const json_t *queue,
                                struct error *err)
{
    static const struct transfer_ops ops = {set_up_source, NULL, convert, NULL};
    struct queue_drain *drain = xmalloc(sizeof *drain);
    *drain = (struct queue_drain){{&queue_drain_ops}, .name = name_copy(old_text(queue, "name"))};
    struct transfer *transfer = &drain->transfer;
    transfer_init(transfer, &ops, worker);
    transfer_set_reconnect_delay(transfer, RECONNECT_DELAY);
    transfer->queue = transfer->destination.client.outgoing.target_queue = name_bytes(&drain->name);
    transfer->consumer_arguments = CONSUME_AFTER_OTHERS;
    transfer->prefetch = PREFETCH;
    transfer->was_alone = worker->is_successor;
    transfer->unroutable = UNROUTABLE_RECONNECTS;
    uris_add_local(&transfer->destination.client.outgoing.uris, old_text(queue, "vhost"));
    if (old_broker_add_uri(old, URI_AMQP, old_text(queue, "vhost"), &transfer->source.client.outgoing.uris, err))
        return &drain->base;
    close_drain(&drain->base);
    return NULL;
}

static void tick(struct drain *base, bool is_stopping)
{
    struct transfer *transfer = &CONTAINER_OF(base, struct queue_drain, base)->transfer;
    transfer->is_stopping = is_stopping;
    transfer_tick(transfer);
}

static struct drain_status status(const struct drain *base, uint64_t listed)
{
    const struct transfer *transfer = &CONTAINER_OF(base, struct queue_drain, base)->transfer;
    const char *failure = transfer_failure(transfer);
    return (struct drain_status){transfer->forwarded, transfer->acked, MAX(listed, transfer_pending(transfer)),
                                 transfer->is_stopping && transfer_is_idle(transfer),
                                 failure || !transfer->is_refused ? failure : "the queue here refuses messages"};
}

const struct drain_ops queue_drain_ops = {open_drain, tick, status, close_drain};
