/* The link of a federated queue. It consumes from the upstream queue, after all other consumers there, and only while
 * the consumers here have nothing to do. */
#include "bridges/federation/federation_link.h"
#include "exchange/federation.h"
#include "queues/engine/engine.h"

static struct federation_link *link_of(struct transfer *transfer)
{
    return CONTAINER_OF(transfer, struct federation_link, transfer);
}

static struct declared_queue *find_queue(const struct federation_link *link)
{
    const struct vhost *vhost = federation_link_vhost(link);
    return vhost ? declared_queue_find(vhost, name_bytes(&link->downstream)) : NULL;
}

static bool set_up_source(struct transfer *transfer, unsigned stage)
{
    const struct declared_queue *queue = find_queue(link_of(transfer));
    /* The upstream queue is meant to have other consumers. */
    transfer->was_alone = false;
    if (stage == 0) {
        amqp_client_probe(&transfer->source.client, DESTINATION_QUEUE, transfer->queue);
    } else if (!transfer->source.client.found && queue) {
        struct queue_spec spec = queue->identity.spec;
        spec.name = transfer->queue;
        amqp_client_declare_queue(&transfer->source.client, &spec);
    }
    return stage == 0;
}

static bool wants_messages(struct transfer *transfer)
{
    const struct declared_queue *queue = find_queue(link_of(transfer));
    return queue && queue->local && queue->local->replica && engine_has_demand(queue->local);
}

/* A message may go back and forth, so each queue has one entry, which counts its visits. Returns the other entries. */
static int64_t take_visits(const struct federation_link *link, struct bytes trail, struct buffer *others)
{
    struct bytes uri = table_string(buffer_bytes(&link->entry), BYTES("uri"));
    struct scanner in = scanner_of(trail);
    int64_t visits = 0;
    for (struct field hop; array_next(&in, &hop);) {
        if (hop.type == FIELD_TABLE && bytes_equal(table_string(hop.value, BYTES("uri")), uri) &&
            bytes_equal(table_string(hop.value, BYTES("queue")), name_bytes(&link->source)))
            visits = table_integer(hop.value, BYTES("visit-count"), 0);
        else
            array_add(others, hop);
    }
    return visits;
}

static struct message *convert(struct transfer *transfer, struct message *message, bool redelivered)
{
    struct federation_link *link = link_of(transfer);
    struct field trail = {FIELD_ARRAY, BYTES("")};
    struct buffer others = {0};
    federation_link_begin_hop(link, redelivered);
    if (!table_find(message_headers(message), RECEIVED_FROM_KEY, &trail)) {
        table_add_string(&link->headers, BYTES("x-original-exchange"), message_exchange(message));
        table_add_string(&link->headers, BYTES("x-original-routing-key"), message_routing_key(message));
    }
    size_t array = table_begin(&others, RECEIVED_FROM_KEY, FIELD_ARRAY);
    int64_t visits = take_visits(link, trail.type == FIELD_ARRAY ? trail.value : BYTES(""), &others);
    buffer_end_long(&others, array);
    table_add_string(&link->entry, BYTES("queue"), name_bytes(&link->source));
    table_add_u64(&link->entry, BYTES("visit-count"), FIELD_INT64, (uint64_t)visits + 1);
    transfer_add_trail(&link->headers, RECEIVED_FROM_KEY, buffer_bytes(&link->entry), buffer_bytes(&others));
    buffer_free(&others);
    return federation_link_readdress(link, message, BYTES(""), name_bytes(&link->downstream));
}

static bool tick(struct worker *worker)
{
    struct transfer *transfer = &CONTAINER_OF(worker, struct federation_link, worker)->transfer;
    transfer->is_stopping = worker->phase != WORKER_RUNNING;
    transfer_tick(transfer);
    return !transfer_is_idle(transfer);
}

static void destroy(struct worker *worker)
{
    struct federation_link *link = CONTAINER_OF(worker, struct federation_link, worker);
    federation_link_close(link);
    free(link);
}

const struct worker_ops queue_link_ops = {FEDERATION_LINK_KIND, tick, federation_link_describe, destroy};

void queue_link_start(struct bridges *bridges, const struct link_plan *plan)
{
    static const struct transfer_ops ops = {set_up_source, NULL, convert, wants_messages};
    struct federation_link *link = xmalloc(sizeof *link);
    federation_link_open(link, DESTINATION_QUEUE, &ops, bridges, plan);
    link->transfer.queue = name_bytes(&link->source);
    link->transfer.consumer_arguments = CONSUME_AFTER_OTHERS;
    link->transfer.unroutable = UNROUTABLE_RECONNECTS;
}
