/* A link on which the client consumes from a queue or a stream. Its credit is the queue's to use. */
#include "broker/remote/reply_queue.h"
#include "core/message/amqp10_field.h"
#include "protocols/amqp10/link.h"

#define VOLATILE_CAPABILITY BYTES("rabbitmq:volatile-queue")
#define OUTCOMES BYTES("amqp:accepted:list amqp:rejected:list amqp:released:list amqp:modified:list")
#define STREAM_CAPABILITIES BYTES("AMQP_FILTEX_PROP_V1_0 AMQP_FILTEX_SQL_V1_0")

struct link_consumer {
    struct amqp10_link link;
    struct session_consumer *consumer; /* NULL until it has been asked for. */
    struct request drained;
    bool is_drain_stale; /* Another flow has come since the queue was asked. */

    /* If the client settles nothing, but may find a message too large, the broker acks only what it has sent. */
    struct ring sent_tags;
    struct task ack_sent;
};

static struct link_consumer *own_of(const struct amqp10_link *link)
{
    return CONTAINER_OF(link, struct link_consumer, link);
}

/* ---- What the receiver calls ---- */

static void ack_sent(struct task *task)
{
    struct link_consumer *own = CONTAINER_OF(task, struct link_consumer, ack_sent);
    for (const uint64_t *first; (first = ring_first(&own->sent_tags));) {
        uint64_t tag = *first;
        ring_pop(&own->sent_tags);
        receiver_settle_range(&own->link.session->receiver, &(struct tag_settlement){tag, tag, .outcome = OUTCOME_ACK});
    }
}

static void deliver(struct session_consumer *consumer, uint64_t tag, const struct delivery *delivery)
{
    struct link_consumer *own = consumer->owner;
    struct amqp10_link *link = &own->link;
    struct message *message = delivery->message;
    struct amqp10_attempt attempt = {delivery->redelivered || (message->flags & MESSAGE_DEAD_LETTERED),
                                     delivery->failure_count};
    struct amqp10_body_place body = amqp10_encode_delivery(amqp10_begin_delivery(link), message, attempt);
    if (!amqp10_send_delivery(link, tag, body, message) || link->send_mode != SEND_SETTLED ||
        consumer->consumer.options.no_ack)
        return;
    RING_PUSH(&own->sent_tags, uint64_t) = tag;
    loop_defer(amqp10_loop(link->session), &own->ack_sent);
}

static void fail(struct link_consumer *own, const struct fault *fault)
{
    own->link.counted = NULL;
    amqp10_link_raise(&own->link, fault);
}

static void on_cancelled(struct session_consumer *consumer)
{
    struct fault fault;
    fault_set(&fault, CONDITION_RESOURCE_DELETED, "queue '%.*s' has been deleted, or its node is down",
              BYTES_ARGS(consumer->queue_name));
    fail(consumer->owner, &fault);
}

/* A consumer outlasts its link while a transaction holds its deliveries. */
static void on_failed(struct session_consumer *consumer, const struct error *err)
{
    if (consumer->owner)
        fail(consumer->owner, &(struct fault){NULL, *err});
}

static bool is_stalled(const struct receiver *receiver)
{
    const struct amqp10_session *session = CONTAINER_OF(receiver, struct amqp10_session, receiver);
    return session->is_waiting && session->deferred.frames.size;
}

const struct receiver_ops amqp10_receiver_ops = {deliver, on_cancelled, on_failed, is_stalled};

/* ---- Credit ---- */

/* An echo waits for the queue too, so that it follows the deliveries, and tells how many messages are left. */
static void await_drained(struct link_consumer *own)
{
    own->is_drain_stale = request_is_pending(&own->drained);
    if (!own->is_drain_stale)
        queue_await_drained(&own->consumer->consumer, &own->drained);
}

static void on_drained(struct task *task)
{
    struct link_consumer *own = CONTAINER_OF(task, struct link_consumer, drained.done);
    own->drained.err.code = ERROR_NONE;
    if (own->is_drain_stale) {
        await_drained(own);
        return;
    }
    amqp10_link_answer_flow(&own->link);
    queue_set_credit(&own->consumer->consumer, own->link.credit);
    amqp10_send_due(own->link.session);
}

static void note_flow(struct amqp10_link *link)
{
    queue_set_credit(&own_of(link)->consumer->consumer, link->credit);
    if (link->answer_due && !link->drains && link->session->remote_incoming_window == 0) {
        /* No delivery can come first, and the queue would not answer until the window has opened. */
        amqp10_link_answer_flow(link);
        amqp10_send_due(link->session);
    } else if (link->answer_due) {
        await_drained(own_of(link));
    }
}

/* ---- Attaching ---- */

/* The properties that begin with "x-" are the arguments of an AMQP 0-9-1 consumer, such as a stream's group. */
static bool add_properties(struct buffer *arguments, struct bytes properties, struct error *err)
{
    struct scanner in = scanner_of(properties);
    bool is_valid = true;
    while (is_valid && in.rest.size) {
        struct amqp10_value key, value;
        amqp10_scan(&in, &key);
        amqp10_scan(&in, &value);
        if (bytes_equal(key.bytes, BYTES("rabbitmq:priority")))
            is_valid = amqp10_add_header(arguments, BYTES("x-priority"), &value);
        else if (amqp10_is_short_text(&key) && bytes_start_with(key.bytes, BYTES("x-")))
            is_valid = amqp10_add_header(arguments, key.bytes, &value);
    }
    return (is_valid && !in.failed) || error_set(err, ERROR_BAD_FRAME, "the link's properties are malformed");
}

static bool reads_stream(const struct amqp10_link *link)
{
    return link->node.watch.queue && traits_of(&link->node.watch.queue->identity).keeps_consumed;
}

/* Ignoring either would consume messages that the client means to leave in the queue. */
static bool check_queue_source(const struct composite *source, struct bytes filters, struct error *err)
{
    if (filters.size)
        return error_set(err, ERROR_UNSUPPORTED, "only a stream takes filters");
    return !bytes_equal(composite_bytes(source, SOURCE_DISTRIBUTION_MODE), BYTES("copy")) ||
           error_set(err, ERROR_UNSUPPORTED, "only a stream has the distribution mode copy");
}

static bool consume(struct link_consumer *own, const struct attach_request *request, bool takes_replies,
                    struct error *err)
{
    struct amqp10_link *link = &own->link;
    struct receiver *receiver = &link->session->receiver;
    struct buffer arguments = {0};
    char tag[sizeof "4294967295"];
    snprintf(tag, sizeof tag, "%u", link->handle);
    bool takes_any_size = link->message_size_max == 0 || link->message_size_max >= AMQP10_ENCODED_SIZE_MAX;
    struct consume_request wanted = {
        takes_replies ? REPLY_PSEUDO_QUEUE : name_bytes(&link->node.queue), bytes_of(tag),
        .options = {.no_ack = link->send_mode == SEND_SETTLED && (takes_any_size || takes_replies),
                    .grants_credit = true}};
    bool ok = amqp10_add_filters(&arguments, composite_bytes(&request->terminus, SOURCE_FILTER), err) &&
              (reads_stream(link) || check_queue_source(&request->terminus, buffer_bytes(&arguments), err)) &&
              add_properties(&arguments, composite_bytes(&request->attach, ATTACH_PROPERTIES), err);
    wanted.arguments = buffer_bytes(&arguments);
    if (ok && receiver_consume(receiver, &wanted, err)) {
        own->consumer = receiver->pending;
        own->consumer->owner = own;
    }
    buffer_free(&arguments);
    return own->consumer != NULL;
}

static bool check_volatile(const struct amqp10_link *link, const struct composite *source, struct error *err)
{
    return (link->send_mode == SEND_SETTLED && !composite_flag(source, TERMINUS_DURABLE) &&
            !composite_flag(source, TERMINUS_TIMEOUT) &&
            bytes_equal(composite_bytes(source, TERMINUS_EXPIRY_POLICY), BYTES("link-detach"))) ||
           error_set(
               err, ERROR_UNSUPPORTED,
               "a volatile queue needs a settled link, and a source that is not durable and expires at link-detach");
}

/* The filters are confirmed as they came, because each of them is applied. */
static void accept_source(struct amqp10_link *link, const struct attach_request *request, struct queue *queue)
{
    const struct composite *asked = &request->terminus;
    struct buffer source = {0};
    struct list_writer fields = composite_begin(&source, TYPE_SOURCE);
    amqp10_node_describe(link, asked, queue->identity->spec.name, &fields);
    write_symbol(&fields, reads_stream(link) ? "copy" : "move");
    write_encoded(&fields, composite_encoded(asked, SOURCE_FILTER));
    amqp10_add_descriptor(write_value(&fields), TYPE_RELEASED);
    buffer_add_u8(&source, AMQP10_LIST_EMPTY);
    write_symbols(&fields, OUTCOMES);
    write_encoded(&fields, composite_encoded(asked, SOURCE_CAPABILITIES));
    list_writer_end(&fields);
    link->filter = bytes_copy(composite_bytes(asked, SOURCE_FILTER));
    link->counted = reads_stream(link) ? NULL : queue;
    amqp10_link_accept(link, request,
                       (struct attach_reply){buffer_bytes(&source),
                                             .capabilities = reads_stream(link) ? STREAM_CAPABILITIES : BYTES("")});
    buffer_free(&source);
}

static bool attach(struct amqp10_link *link, const struct attach_request *request, struct fault *fault)
{
    struct link_consumer *own = own_of(link);
    struct receiver *receiver = &link->session->receiver;
    const struct composite *source = &request->terminus;
    own->drained.done.run = on_drained;
    own->ack_sent.run = ack_sent;
    own->sent_tags = RING_OF(uint64_t);
    bool takes_replies =
        composite_flag(source, TERMINUS_DYNAMIC) && composite_lists(source, SOURCE_CAPABILITIES, VOLATILE_CAPABILITY);
    if (!(takes_replies ? check_volatile(link, source, &fault->err) : amqp10_node_prepare(link, source, fault)))
        return false;
    if (link->session->is_waiting)
        return true;
    if (!own->consumer && !consume(own, request, takes_replies, &fault->err))
        return false;
    if (receiver_is_attaching(receiver)) {
        receiver_await_attach(receiver, amqp10_wait(link, amqp10_link_continue_attach));
        return true;
    }
    if (!own->consumer->consumer.queue)
        return vhost_lacks(amqp10_client(link->session)->vhost, DESTINATION_QUEUE, own->consumer->queue_name,
                           &fault->err);
    accept_source(link, request, own->consumer->consumer.queue);
    receiver_start(receiver);
    return true;
}

/* A session that ends has closed its receiver already. */
static void release(struct amqp10_link *link)
{
    struct link_consumer *own = own_of(link);
    request_cancel(&own->drained);
    task_cancel(&own->ack_sent);
    if (own->consumer && !link->session->is_ended) {
        ack_sent(&own->ack_sent);
        receiver_detach(own->consumer);
    }
    ring_free(&own->sent_tags);
}

const struct link_kind amqp10_consumer = {
    .size = sizeof(struct link_consumer), .attach = attach, .release = release, .note_flow = note_flow};
