/* Consuming: basic.consume, basic.get and basic.qos, and the deliveries that follow. */
#include "amqp/channel.h"
#include "broker/ops/operations.h"
#include "broker/ops/stream_access.h"
#include "broker/remote/reply_queue.h"
#include "broker/routing/tracer.h"
#include "core/base/logger.h"

/* The fixed part of basic.deliver's payload: the method, the delivery tag, the flags and three sizes. */
enum { DELIVER_FIXED_SIZE = 4 + 8 + 1 + 3 };

/* A consumer counts as this size and that of its arguments. */
#define CONSUMER_SIZE KIB
#define CONSUMING_MAX (128 * MIB)

/* The taker of a get lasts only as long as its delivery, and those have their own bound. */
static size_t cost_of(const struct channel_consumer *consumer)
{
    return consumer_pulls(&consumer->consumer) ? 0 : CONSUMER_SIZE + consumer->arguments.size;
}

static struct channel_consumer *consumer_of(struct consumer *consumer)
{
    return CONTAINER_OF(consumer, struct channel_consumer, consumer);
}

void consumers_resume(struct list *waiting)
{
    /* One that still has no room goes straight back on the list. */
    struct list resumed;
    list_init(&resumed);
    list_move_all(&resumed, waiting);
    for (struct channel_consumer *consumer; (consumer = LIST_POP(&resumed, struct channel_consumer, in_waiting));)
        queue_resume(&consumer->consumer);
}

static void destroy(struct channel_consumer *consumer)
{
    consumer->channel->connection->consuming -= cost_of(consumer);
    queue_detach(&consumer->consumer);
    list_remove(&consumer->in_channel);
    list_remove(&consumer->in_spread);
    if (consumer->spread && list_empty(&consumer->spread->parts))
        free(consumer->spread);
    bytes_free(consumer->tag);
    bytes_free(consumer->arguments);
    free(consumer);
}

void consumer_release(struct channel_consumer *consumer)
{
    if (!consumer->active && consumer->unsettled == 0)
        destroy(consumer);
}

/* These two go through the parts of a super stream's consumer. Any other is its own only part. */
static struct channel_consumer *first_part(struct channel_consumer *consumer)
{
    return consumer->spread ? LIST_FIRST(&consumer->spread->parts, struct channel_consumer, in_spread) : consumer;
}

static struct channel_consumer *next_part(const struct channel_consumer *part)
{
    return part->spread
               ? list_item_at(&part->spread->parts, part->in_spread.next, offsetof(struct channel_consumer, in_spread))
               : NULL;
}

static void deactivate(struct channel_consumer *consumer)
{
    if (consumer->active && consumer->by_tag.key.data)
        hash_remove(&consumer->channel->tags, &consumer->by_tag);
    if (consumer->takes_replies && consumer->active)
        consumer->channel->route.reply_to = NULL;
    consumer->active = false;
    list_remove(&consumer->in_waiting);
    queue_cancel(&consumer->consumer);
}

static void end_consumer(struct channel_consumer *consumer)
{
    for (struct channel_consumer *part = first_part(consumer), *next; part; part = next) {
        next = next_part(part);
        deactivate(part);
        consumer_release(part);
    }
}

void consumers_cancel(struct channel *channel)
{
    LIST_EACH (consumer, &channel->consumers, struct channel_consumer, in_channel)
        deactivate(consumer);
}

void consumers_close(struct channel *channel)
{
    LIST_EACH (consumer, &channel->consumers, struct channel_consumer, in_channel)
        destroy(consumer);
    id_table_free(&channel->unacked);
    timer_cancel(channel->connection->loop, &channel->ack_timeout);
}

void consumers_recheck_permissions(struct channel *channel)
{
    struct error err;
    LIST_EACH (consumer, &channel->consumers, struct channel_consumer, in_channel) {
        const struct queue *queue = consumer->consumer.queue;
        if (!consumer->active || consumer->takes_replies || consumer_pulls(&consumer->consumer) || !queue ||
            client_check_access(channel_client(channel), ACCESS_READ, DESTINATION_QUEUE, queue->identity->spec.name,
                                &err))
            continue;
        channel_raise(channel, &err);
        return;
    }
}

/* ---- What a queue calls ---- */

/* Whoever was served longest ago comes first, so that no queue can keep the shared prefetch to itself. */
static void await_shared_prefetch(struct channel_consumer *consumer)
{
    struct list *waiting = &consumer->channel->over_limit, *place = waiting;
    list_remove(&consumer->in_waiting);
    while (place->previous != waiting &&
           CONTAINER_OF(place->previous, struct channel_consumer, in_waiting)->last_tag > consumer->last_tag)
        place = place->previous;
    list_add(place, &consumer->in_waiting);
}

static bool has_room(struct consumer *base)
{
    struct channel_consumer *consumer = consumer_of(base);
    struct channel *channel = consumer->channel;
    if (link_congested(channel->connection->link)) {
        list_remove(&consumer->in_waiting);
        list_add(&channel->connection->starved, &consumer->in_waiting);
        return false;
    }
    bool is_full = consumer->spread ? consumer->spread->unsettled >= base->options.prefetch
                                    : consumer->obeys_limit && channel->shared_prefetch &&
                                          channel->shared_unacked >= channel->shared_prefetch;
    if (is_full)
        await_shared_prefetch(consumer);
    return !is_full;
}

static uint64_t assign_tag(struct channel_consumer *consumer, const struct delivery *delivery)
{
    struct channel *channel = consumer->channel;
    struct connection *connection = channel->connection;
    uint64_t tag = consumer->last_tag = ++channel->last_tag;
    activity_count_delivery(&connection->client, &channel->meter, &consumer->consumer, delivery);
    if (connection->client.vhost->tracer)
        tracer_deliver((struct trace_party){&connection->client, connection_name(connection).text, channel->number},
                       consumer->consumer.queue, delivery);
    if (consumer->consumer.options.no_ack)
        return tag;
    struct sent_delivery *sent = id_table_add(&channel->unacked, tag);
    sent->consumer = consumer;
    sent->id = delivery->id;
    sent->time = channel_listening_time(channel);
    if (!timer_is_set(&channel->ack_timeout))
        settle_watch_time(channel);
    consumer->unsettled++;
    if (consumer->spread)
        consumer->spread->unsettled++;
    channel->shared_unacked += consumer->limited;
    return tag;
}

static ALWAYS_INLINE uint8_t *put_short(uint8_t *at, struct bytes bytes)
{
    return put_bytes(put_u8(at, (uint8_t)bytes.size), bytes);
}

/* A native client can write headers that fit no frame, which would end this connection at every attempt to read on.
 * Unlike a queue, the stream still has the whole message afterwards. */
static void add_trimmed_content(struct buffer *out, struct channel_consumer *consumer, const struct message *message)
{
    struct channel *channel = consumer->channel;
    uint32_t frame_max = channel->connection->frame_max;
    logger_limited(LOGGER_WARNING, "a message of %s goes to %s without some headers, which exceed its frame_max of %u",
                   consumer->consumer.queue->identity->label, connection_name(channel->connection).text, frame_max);
    struct message *trimmed = message_trim_headers(message, frame_properties_max(frame_max), BYTES("x-stream-"));
    frame_add_content(out, channel->number, trimmed, frame_max);
    message_release(trimmed);
}

static void deliver(struct consumer *base, const struct delivery *delivery)
{
    struct channel_consumer *consumer = consumer_of(base);
    struct channel *channel = consumer->channel;
    const struct message *message = delivery->message;
    /* So that acks for the first half of its prefetch are back by the time that the second has been made. */
    if (base->options.prefetch && consumer->unsettled == base->options.prefetch / 2)
        link_send_early(channel->connection->link);
    struct buffer *out = channel_output(channel);
    size_t size = DELIVER_FIXED_SIZE + consumer->tag.size + message->exchange_size + message->routing_key_size;
    uint8_t *at = frame_put_header(buffer_extend(out, size + FRAME_OVERHEAD), FRAME_METHOD, channel->number, size);
    at = put_short(put_u32(at, BASIC_DELIVER), consumer->tag);
    at = put_u8(put_u64(at, assign_tag(consumer, delivery)), delivery->redelivered);
    put_u8(put_short(put_short(at, message_exchange(message)), message_routing_key(message)), FRAME_END);
    size_t frame_max = channel->connection->frame_max;
    if (message->properties_size > frame_properties_max(frame_max) && base->queue->identity->spec.type == QUEUE_STREAM)
        add_trimmed_content(out, consumer, message);
    else
        body_send(channel, delivery->message);
}

static void deliver_to_get(struct consumer *base, const struct delivery *delivery)
{
    struct channel *channel = consumer_of(base)->channel;
    struct buffer *out = channel_output(channel);
    size_t frame = frame_begin(out, channel->number, BASIC_GET_OK);
    buffer_add_u64(out, assign_tag(consumer_of(base), delivery));
    buffer_add_u8(out, delivery->redelivered);
    buffer_add_short(out, message_exchange(delivery->message));
    buffer_add_short(out, message_routing_key(delivery->message));
    buffer_add_u32(out, (uint32_t)MIN(delivery->remaining, UINT32_MAX));
    frame_end(out, frame);
    frame_add_content(out, channel->number, delivery->message, channel->connection->frame_max);
}

static void send_cancel(struct channel *channel, struct bytes tag)
{
    struct buffer *out = channel_output(channel);
    size_t frame = frame_begin(out, channel->number, BASIC_CANCEL);
    buffer_add_short(out, tag);
    buffer_add_u8(out, true);
    frame_end(out, frame);
}

static void dropped(struct consumer *base, const struct error *cause)
{
    struct channel_consumer *consumer = consumer_of(base);
    struct channel *channel = consumer->channel;
    if (cause && !consumer_pulls(base))
        channel_raise(channel, cause);
    if (channel->wait && channel->wait->consumer && first_part(channel->wait->consumer) == first_part(consumer))
        return;
    if (consumer_pulls(base)) {
        consumer_release(consumer);
        return;
    }
    if (!cause && consumer->active && channel->connection->takes_cancel)
        send_cancel(channel, consumer->tag);
    end_consumer(consumer);
}

/* ---- Methods ---- */

/* These consumers can now run out of room while the connection has some. */
static void leave_connection_window(struct channel *channel)
{
    LIST_EACH (consumer, &channel->consumers, struct channel_consumer, in_channel) {
        if (consumer->active && consumer->obeys_limit && consumer->consumer.window != &channel->window) {
            consumer->consumer.window = &channel->window;
            queue_resume(&consumer->consumer);
        }
    }
}

bool handle_basic_qos(struct channel *channel, struct scanner *in, struct error *err)
{
    uint32_t size = scan_u32(in);
    uint16_t count = scan_u16(in);
    bool shared = scan_u8(in) & 1;
    if (size != 0)
        return error_set(err, ERROR_UNSUPPORTED, "prefetch_size!=0 (%u)", size);
    /* As in RabbitMQ, a limit for each consumer lifts the shared one, and reaches only later consumers. */
    channel->shared_prefetch = shared ? count : 0;
    if (!shared)
        channel->prefetch = count;
    if (channel->shared_prefetch)
        leave_connection_window(channel);
    channel_reply(channel, BASIC_QOS_OK);
    consumers_resume(&channel->over_limit);
    return true;
}

static bool attach_to_replies(struct channel_consumer *consumer, struct error *err)
{
    struct route *route = &consumer->channel->route;
    if (route->reply_to)
        return error_set(err, ERROR_INVALID, "reply consumer already set");
    if (!reply_queue_attach(channel_client(consumer->channel), &consumer->consumer, err))
        return false;
    consumer->takes_replies = true;
    route->reply_to = consumer->consumer.queue;
    return true;
}

static struct channel_consumer *attach(struct channel *channel, struct bytes queue, struct consumer wanted,
                                       struct bytes arguments, struct error *err)
{
    if (!channel_expand_queue(channel, &queue, err))
        return NULL;
    if (!consumer_pulls(&wanted) && channel->connection->consuming >= CONSUMING_MAX) {
        error_format(err, ERROR_INVALID,
                     "the connection has too many consumers: at 1 KiB each and their arguments, they take %zu MiB",
                     CONSUMING_MAX / MIB);
        return NULL;
    }
    struct channel_consumer *consumer = xmalloc(sizeof *consumer);
    *consumer = (struct channel_consumer){.consumer = wanted, .channel = channel, .active = true};
    bool attached = !consumer_pulls(&wanted) && bytes_equal(queue, REPLY_PSEUDO_QUEUE)
                        ? attach_to_replies(consumer, err)
                        : broker_attach(channel_client(channel), queue, &consumer->consumer, arguments, err);
    if (!attached) {
        free(consumer);
        return NULL;
    }
    if (arguments.size)
        consumer->arguments = bytes_copy(arguments);
    channel->connection->consuming += cost_of(consumer);
    list_add(&channel->consumers, &consumer->in_channel);
    return consumer;
}

static bool is_repeated(const struct ring *streams, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (memcmp(ring_at(streams, i), ring_at(streams, index), streams->item_size) == 0)
            return true;
    return false;
}

/* Returns the first part. */
static struct channel_consumer *attach_to_partitions(struct channel *channel, const struct ring *streams,
                                                     struct consumer wanted, struct bytes arguments, struct error *err)
{
    struct channel_consumer *first = NULL;
    if (!broker_check_readable(channel_client(channel), streams, err))
        return NULL;
    for (size_t i = 0; i < streams->count; i++) {
        if (is_repeated(streams, i))
            continue;
        const struct declared_queue *stream = RING_AT(streams, struct declared_queue *, i);
        wanted.partition = (uint16_t)(i + 1);
        struct channel_consumer *part = attach(channel, stream->identity.spec.name, wanted, arguments, err);
        if (!part) {
            if (first)
                end_consumer(first);
            return NULL;
        }
        if (!first) {
            first = part;
            first->spread = xcalloc(1, sizeof *first->spread);
            list_init(&first->spread->parts);
        }
        part->spread = first->spread;
        part->consumer.window = &part->spread->window;
        list_add(&part->spread->parts, &part->in_spread);
    }
    return first;
}

static struct channel_consumer *attach_by_name(struct channel *channel, struct bytes name, struct consumer wanted,
                                               struct bytes arguments, struct error *err)
{
    struct ring streams = RING_OF(struct declared_queue *);
    struct channel_consumer *consumer = broker_find_partitions(channel_client(channel), name, arguments, &streams)
                                            ? attach_to_partitions(channel, &streams, wanted, arguments, err)
                                            : attach(channel, name, wanted, arguments, err);
    ring_free(&streams);
    return consumer;
}

static void start_consuming(struct channel_consumer *consumer, enum method reply)
{
    struct channel *channel = consumer->channel;
    struct channel_consumer *lost = NULL;
    channel_reply_short(channel, reply, consumer->tag);
    for (struct channel_consumer *part = first_part(consumer); part; part = next_part(part)) {
        queue_resume(&part->consumer);
        lost = part->consumer.queue ? lost : part;
    }
    /* It was dropped between the queue's answer and now. */
    if (lost && !channel->fault)
        dropped(&lost->consumer, NULL);
}

static void finish_consume(struct channel *channel, struct wait *wait);

/* Starts the consumer once the queues of `part` and of those after it have taken them. */
static void await_queues(struct channel_consumer *consumer, struct channel_consumer *part, enum method reply)
{
    while (part && (!part->consumer.queue || queue_attach_is_final(&part->consumer)))
        part = next_part(part);
    if (!part) {
        start_consuming(consumer, reply);
        return;
    }
    struct wait *wait = channel_wait(part->channel, BASIC_CONSUME, reply, finish_consume);
    wait->consumer = part;
    queue_await_attach(&part->consumer, &wait->request);
}

static void finish_consume(struct channel *channel, struct wait *wait)
{
    (void)channel;
    await_queues(wait->consumer, next_part(wait->consumer), wait->reply);
}

bool handle_basic_consume(struct channel *channel, struct scanner *in, struct error *err)
{
    enum { NO_ACK = 2, EXCLUSIVE = 4, NO_WAIT = 8 };
    static const struct consumer_ops ops = {.has_room = has_room, .deliver = deliver, .dropped = dropped};
    scan_u16(in);
    struct bytes queue = scan_short(in), tag = scan_short(in);
    uint8_t flags = scan_u8(in);
    if (hash_find(&channel->tags, tag))
        return error_set(err, ERROR_NOT_ALLOWED, "attempt to reuse consumer tag '%.*s'", BYTES_ARGS(tag));
    struct consumer wanted = {
        .ops = &ops,
        .options.no_ack = flags & NO_ACK,
        .options.exclusive = flags & EXCLUSIVE,
        .options.shares_prefetch = channel->shared_prefetch != 0,
        .options.prefetch = channel->prefetch,
        .window = channel->shared_prefetch ? &channel->window : &channel->connection->window,
        .rank = broker_next_rank(channel_client(channel)->broker),
    };
    struct channel_consumer *consumer = attach_by_name(channel, queue, wanted, scan_long(in), err);
    if (!consumer)
        return false;
    struct name generated = tag.size ? (struct name){0} : name_generate("amq.ctag");
    for (struct channel_consumer *part = consumer; part; part = next_part(part))
        part->tag = bytes_copy(tag.size ? tag : name_bytes(&generated));
    consumer->obeys_limit = consumer->consumer.queue->identity->spec.type == QUEUE_CLASSIC;
    consumer->limited = consumer->obeys_limit && !wanted.options.no_ack;
    hash_add(&channel->tags, &consumer->by_tag, consumer->tag);
    await_queues(consumer, consumer, flags & NO_WAIT ? METHOD_NONE : BASIC_CONSUME_OK);
    return true;
}

static void finish_cancel(struct channel *channel, struct wait *wait)
{
    channel_reply_short(channel, wait->reply, name_bytes(&wait->name));
}

bool handle_basic_cancel(struct channel *channel, struct scanner *in, struct error *err)
{
    (void)err;
    struct bytes tag = scan_short(in);
    struct channel_consumer *consumer = HASH_FIND(&channel->tags, tag, struct channel_consumer, by_tag);
    if (consumer)
        end_consumer(consumer);
    /* So that an auto-delete queue has gone by the time of the answer. */
    struct wait *wait =
        channel_wait(channel, BASIC_CANCEL, scan_u8(in) & 1 ? METHOD_NONE : BASIC_CANCEL_OK, finish_cancel);
    wait->name.size = (uint8_t)tag.size;
    put_bytes(wait->name.data, tag);
    topology_catch_up(&channel_client(channel)->broker->topology, &wait->request);
    return true;
}

static void finish_get(struct channel *channel, struct wait *wait)
{
    if (wait->request.count == 0) {
        activity_count_consumer(channel_client(channel), &channel->meter, &wait->consumer->consumer, COUNT_GET_EMPTY,
                                1);
        channel_reply_short(channel, BASIC_GET_EMPTY, BYTES(""));
    }
    deactivate(wait->consumer);
    consumer_release(wait->consumer);
}

bool handle_basic_get(struct channel *channel, struct scanner *in, struct error *err)
{
    static const struct consumer_ops ops = {.has_room = has_room, .deliver = deliver_to_get, .dropped = dropped};
    scan_u16(in);
    struct bytes queue = scan_short(in);
    struct consumer wanted = {.ops = &ops, .mode = CONSUMER_PULL, .options.no_ack = scan_u8(in) & 1};
    struct channel_consumer *consumer = attach(channel, queue, wanted, BYTES(""), err);
    if (!consumer)
        return false;
    struct wait *wait = channel_wait(channel, BASIC_GET, METHOD_NONE, finish_get);
    wait->consumer = consumer;
    queue_drain(&consumer->consumer, 1, &wait->request);
    return true;
}
