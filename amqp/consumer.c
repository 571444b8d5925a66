/* Consuming: the frames of basic.consume, basic.get and basic.qos, of deliveries, and of their settlement. */
#include "amqp/channel.h"
#include "broker/topology/topology.h"
#include "core/base/logger.h"

/* The fixed part of basic.deliver's payload: the method, the delivery tag, the flags and three sizes. */
enum { DELIVER_FIXED_SIZE = 4 + 8 + 1 + 3 };
enum { MULTIPLE = 1, NACK_REQUEUE = 2 };

static struct channel *channel_of(const struct receiver *receiver)
{
    return CONTAINER_OF(receiver, struct channel, receiver);
}

/* ---- What the receiver calls ---- */

static ALWAYS_INLINE uint8_t *put_short(uint8_t *at, struct bytes bytes)
{
    return put_bytes(put_u8(at, (uint8_t)bytes.size), bytes);
}

/* A native client can write headers that fit no frame, which would end this connection at every attempt to read on.
 * Unlike a queue, the stream still has the whole message afterwards. */
static void send_trimmed_content(struct channel *channel, const struct queue *stream, const struct message *message)
{
    uint32_t frame_max = channel->connection->base.frame_max;
    logger_limited(LOGGER_WARNING, "a message of %s goes to %s without some headers, which exceed its frame_max of %u",
                   stream->identity->label, connection_name(&channel->connection->base).text, frame_max);
    struct message *trimmed = message_trim_headers(message, frame_properties_max(frame_max), BYTES("x-stream-"));
    frame_add_content(channel_output(channel), channel->number, trimmed, frame_max);
    message_release(trimmed);
}

static void send_get_ok(struct channel *channel, uint64_t tag, const struct delivery *delivery)
{
    const struct message *message = delivery->message;
    channel_send(channel, BASIC_GET_OK,
                 ARGUMENTS({tag}, {delivery->redelivered}, {.string = message_exchange(message)},
                           {.string = message_routing_key(message)}, {MIN(delivery->remaining, UINT32_MAX)}));
    frame_add_content(channel_output(channel), channel->number, message, channel->connection->base.frame_max);
}

static void deliver(struct session_consumer *consumer, uint64_t tag, const struct delivery *delivery)
{
    struct channel *channel = channel_of(consumer->receiver);
    const struct message *message = delivery->message;
    if (consumer_pulls(&consumer->consumer)) {
        send_get_ok(channel, tag, delivery);
        return;
    }
    size_t size = DELIVER_FIXED_SIZE + consumer->tag.size + message->exchange_size + message->routing_key_size;
    uint8_t *at = buffer_extend(channel_output(channel), size + FRAME_OVERHEAD);
    at = put_short(put_u32(frame_put_header(at, FRAME_METHOD, channel->number, size), BASIC_DELIVER), consumer->tag);
    at = put_u8(put_u64(at, tag), delivery->redelivered);
    put_u8(put_short(put_short(at, message_exchange(message)), message_routing_key(message)), FRAME_END);

    const struct queue *queue = consumer->consumer.queue;
    if (message->properties_size > frame_properties_max(channel->connection->base.frame_max) &&
        traits_of(queue->identity).keeps_consumed)
        send_trimmed_content(channel, queue, message);
    else
        body_send(channel, delivery->message);
}

static void send_cancel(struct session_consumer *consumer)
{
    struct channel *channel = channel_of(consumer->receiver);
    if (channel->connection->takes_cancel && !channel->fault)
        channel_send(channel, BASIC_CANCEL, ARGUMENTS({.string = consumer->tag}, {true}));
}

static void fail(struct session_consumer *consumer, const struct error *err)
{
    channel_raise(channel_of(consumer->receiver), err);
}

static bool is_stalled(const struct receiver *receiver)
{
    return receiver->bulk || (channel_of(receiver)->wait && channel_of(receiver)->deferred.frames.size);
}

const struct receiver_ops channel_receiver_ops = {deliver, send_cancel, fail, is_stalled};

/* ---- Consumers ---- */

bool handle_basic_qos(struct channel *channel, struct scanner *in, struct error *err)
{
    uint32_t size = scan_u32(in);
    uint16_t count = scan_u16(in);
    bool shared = scan_u8(in) & 1;
    if (size != 0)
        return error_set(err, ERROR_UNSUPPORTED, "prefetch_size!=0 (%u)", size);
    /* As in RabbitMQ, a limit for each consumer lifts the shared one, and reaches only later consumers. */
    if (!shared)
        channel->prefetch = count;
    channel_reply(channel, NULL);
    receiver_share_prefetch(&channel->receiver, shared ? count : 0);
    return true;
}

static void start_once_attached(struct channel *channel, struct channel_wait *wait)
{
    struct receiver *receiver = &channel->receiver;
    if (receiver_is_attaching(receiver)) {
        receiver_await_attach(receiver, channel_wait(channel, start_once_attached));
        return;
    }
    channel_reply(channel, ARGUMENTS({.string = receiver->pending->tag}));
    receiver_start(receiver);
}

bool handle_basic_consume(struct channel *channel, struct scanner *in, struct error *err)
{
    enum { NO_ACK = 2, EXCLUSIVE = 4, NO_WAIT = 8 };
    scan_u16(in);
    struct bytes queue = scan_short(in), tag = scan_short(in);
    uint8_t flags = scan_u8(in);
    if (hash_find(&channel->receiver.tags, tag))
        return error_set(err, ERROR_NOT_ALLOWED, "attempt to reuse consumer tag '%.*s'", BYTES_ARGS(tag));

    struct name generated = tag.size ? (struct name){0} : name_generate("amq.ctag");
    struct consume_request wanted = {
        queue,
        tag.size ? tag : name_bytes(&generated),
        scan_long(in),
        {.no_ack = flags & NO_ACK, .exclusive = flags & EXCLUSIVE, .prefetch = channel->prefetch}};
    if (!channel_expand_queue(channel, &wanted.queue, err) || !receiver_consume(&channel->receiver, &wanted, err))
        return false;
    channel->no_wait = flags & NO_WAIT;
    start_once_attached(channel, NULL);
    return true;
}

static void finish_cancel(struct channel *channel, struct channel_wait *wait)
{
    channel_reply(channel, ARGUMENTS({.string = name_bytes(&wait->name)}));
}

bool handle_basic_cancel(struct channel *channel, struct scanner *in, struct error *err)
{
    struct bytes tag = scan_short(in);
    channel->no_wait = scan_u8(in) & 1;
    receiver_cancel(&channel->receiver, tag);
    /* Waits for the topology, so that an auto-delete queue has gone by the time of the reply. */
    topology_catch_up(broker_topology(channel_client(channel)->broker), channel_wait(channel, finish_cancel));
    channel->wait->name.size = (uint8_t)tag.size;
    put_bytes(channel->wait->name.data, tag);
    return true;
}

static void finish_get(struct channel *channel, struct channel_wait *wait)
{
    if (wait->request.count == 0)
        channel_send(channel, BASIC_GET_EMPTY, ARGUMENTS({.string = BYTES("")}));
    receiver_end_pull(&channel->receiver, wait->request.count == 0);
}

bool handle_basic_get(struct channel *channel, struct scanner *in, struct error *err)
{
    scan_u16(in);
    struct bytes queue = scan_short(in);
    return channel_expand_queue(channel, &queue, err) &&
           receiver_pull(&channel->receiver, queue, scan_u8(in) & 1, 1, channel_wait(channel, finish_get));
}

/* ---- Settling ---- */

static bool settle(struct channel *channel, uint64_t tag, bool multiple, enum outcome outcome, struct error *err)
{
    struct receiver *receiver = &channel->receiver;
    if (!multiple || receiver->transaction || !receiver_needs_slices(receiver, tag, outcome))
        return receiver_settle(receiver, tag, multiple, outcome, err);
    channel->no_wait = true;
    receiver_settle_in_slices(receiver, tag, outcome, channel_wait(channel, NULL));
    return true;
}

bool handle_basic_ack(struct channel *channel, struct scanner *in, struct error *err)
{
    uint64_t tag = scan_u64(in);
    return settle(channel, tag, scan_u8(in) & MULTIPLE, OUTCOME_ACK, err);
}

bool handle_basic_nack(struct channel *channel, struct scanner *in, struct error *err)
{
    uint64_t tag = scan_u64(in);
    uint8_t flags = scan_u8(in);
    return settle(channel, tag, flags & MULTIPLE, flags & NACK_REQUEUE ? OUTCOME_REQUEUE : OUTCOME_REJECT, err);
}

bool handle_basic_reject(struct channel *channel, struct scanner *in, struct error *err)
{
    uint64_t tag = scan_u64(in);
    return receiver_settle(&channel->receiver, tag, false, scan_u8(in) & 1 ? OUTCOME_FAIL : OUTCOME_REJECT, err);
}

bool handle_basic_recover(struct channel *channel, struct scanner *in, struct error *err)
{
    if (!(scan_u8(in) & 1))
        return error_set(err, ERROR_UNSUPPORTED, "requeue=false");
    channel->no_wait = channel->method == BASIC_RECOVER_ASYNC;
    if (receiver_needs_slices(&channel->receiver, 0, OUTCOME_REQUEUE)) {
        receiver_settle_in_slices(&channel->receiver, 0, OUTCOME_REQUEUE, channel_wait(channel, NULL));
        return true;
    }
    receiver_requeue_all(&channel->receiver);
    return channel_reply(channel, NULL);
}
