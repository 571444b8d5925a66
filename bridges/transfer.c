#include "bridges/transfer.h"

#include "core/base/logger.h"

enum {
    /* A transfer stops reading at the first size, or at the second while all together hold the third. */
    WINDOW_SIZE_MAX = 8 * 1024 * 1024,
    WINDOW_SIZE_FAIR = 128 * 1024,
    TOTAL_SIZE_MAX = 16 * 1024 * 1024,
    ITEM_OVERHEAD = 128,
    /* The acks for the largest prefetch take a third of this. */
    UNREAD_ACKS_SIZE_MAX = 4 * 1024 * 1024,
    /* Milliseconds. */
    RETRY_DELAY_MAX = 2000,
    ASIDE_RETRY_DELAY = 1000,
    PREDECESSOR_MARGIN = 5000,
    CONFIRM_PATIENCE = 5000, /* Before the status tells of the wait. */
};

enum {
    SLOW_START_FROM = 2, /* Requeues. */
    SLOW_START_FACTOR = 8,
    SLOW_START_MAX = 64,
    CONSUME_NO_ACK = 2,
};

#define ANSWERED UINT64_MAX

enum item_state { ITEM_UNSENT, ITEM_SENT, ITEM_RETURNED, ITEM_REFUSED, ITEM_UNROUTABLE, ITEM_DONE };

struct transfer_item {
    struct message *message; /* NULL once it is done. */
    uint64_t tag;            /* Zero if the source needs no ack, or has lost the connection that it came by. */
    struct stream_place end;
    enum item_state state;
    bool is_late; /* It has been set aside. */
};

static struct transfer *transfer_of_source(struct amqp_client *client)
{
    return CONTAINER_OF(client, struct transfer, source.client);
}

static struct transfer *transfer_of_destination(struct amqp_client *client)
{
    return CONTAINER_OF(client, struct transfer, destination.client);
}

static uint64_t now_of(const struct transfer *transfer)
{
    return worker_loop(transfer->worker)->now;
}

static void schedule(struct transfer *transfer)
{
    loop_defer(worker_loop(transfer->worker), &transfer->advance);
}

static struct transfer_item *item_with(const struct transfer *transfer, uint64_t id)
{
    return ring_at(&transfer->window, id - transfer->first_id);
}

/* ---- Memory ---- */

static void release_message(struct transfer *transfer, struct transfer_item *item)
{
    size_t size = item->message ? message_data_size(item->message) : 0;
    transfer->window_size -= size;
    transfer->worker->bridges->held_size -= size;
    message_release(item->message);
    item->message = NULL;
}

static void update_reading(struct transfer *transfer)
{
    size_t size = transfer->window_size + transfer_pending(transfer) * ITEM_OVERHEAD;
    bool is_full = size >= (transfer->worker->bridges->held_size < TOTAL_SIZE_MAX ? WINDOW_SIZE_MAX : WINDOW_SIZE_FAIR);
    outgoing_set_paused(&transfer->source.client.outgoing, is_full || transfer->source.client.is_oversized);
}

/* ---- Consuming ---- */

/* Messages often differ in their properties alone. The headers are left out, because the source adds some of its own.
 */
static uint32_t checksum_of(const struct message *message)
{
    static const enum property identifying[] = {PROPERTY_MESSAGE_ID, PROPERTY_CORRELATION_ID, PROPERTY_TIMESTAMP};
    struct properties properties;
    message_decode_properties(message, &properties);
    uint32_t checksum = bytes_crc32(0, message_body(message));
    for (size_t i = 0; i < LENGTH(identifying); i++)
        if (properties_have(&properties, identifying[i]))
            checksum = bytes_crc32(checksum, properties_get(&properties, identifying[i]));
    return checksum;
}

struct stream_place stream_place_after(const struct message *message)
{
    uint64_t offset = (uint64_t)table_integer(message_headers(message), BYTES("x-stream-offset"), -1) + 1;
    return (struct stream_place){offset, offset ? checksum_of(message) : 0};
}

static void send_ack(struct transfer *transfer, uint64_t tag, bool multiple)
{
    amqp_client_send(&transfer->source.client, BASIC_ACK, ARGUMENTS({tag}, {multiple}));
    transfer->has_unflushed_acks = true;
}

/* One beyond the count stays unacknowledged, and goes back with the connection. */
static void take_delivery(struct amqp_client *client, struct message *delivered, uint64_t tag, bool redelivered)
{
    struct transfer *transfer = transfer_of_source(client);
    if (tag && transfer->skips && transfer->skips(transfer, delivered)) {
        if (!transfer->no_ack)
            send_ack(transfer, tag, false);
    } else if (tag && transfer->remaining) {
        transfer->remaining -= transfer->remaining < UINT64_MAX;
        struct message *message = transfer->ops->convert(transfer, delivered, redelivered);
        transfer->nears_limit |= redelivered && !transfer->no_ack &&
                                 table_integer(message_headers(delivered), DELIVERY_COUNT_KEY, 0) >= SLOW_START_FROM;
        RING_PUSH(&transfer->window, struct transfer_item) =
            (struct transfer_item){message, transfer->no_ack ? 0 : tag, stream_place_after(delivered),
                                   message ? ITEM_UNSENT : ITEM_DONE, false};
        size_t size = message ? message_data_size(message) : 0;
        transfer->window_size += size;
        transfer->worker->bridges->held_size += size;
    }
    message_release(delivered);
    update_reading(transfer);
    schedule(transfer);
}

/* RabbitMQ ends a connection after up to three heartbeat intervals of silence. */
static void await_predecessor(struct transfer *transfer)
{
    struct amqp_client *source = &transfer->source.client;
    if (!transfer->source.is_ready || source->awaited || now_of(transfer) < transfer->count_at)
        return;
    uint64_t limit = 3 * UINT64_C(1000) * outgoing_uri(&source->outgoing)->heartbeat + PREDECESSOR_MARGIN;
    if (transfer->was_alone && source->consumer_count && !transfer->position.offset &&
        now_of(transfer) < source->outgoing.connected_at + limit) {
        amqp_client_declare_passively(source, DESTINATION_QUEUE, transfer->queue);
        transfer->count_at = now_of(transfer) + BRIDGE_TICK;
        return;
    }
    transfer->was_alone = source->consumer_count == 0;
    transfer->count_at = UINT64_MAX;
}

/* With a count, acks are held back so that the prefetch lets no more than that many messages come. */
static void update_consumer(struct transfer *transfer)
{
    struct amqp_client *source = &transfer->source.client;
    bool wants = transfer->remaining && !transfer->is_stopping &&
                 (!transfer->ops->wants_messages || transfer->ops->wants_messages(transfer));
    if (transfer->slow_start && transfer->is_consuming && transfer->acked >= transfer->raise_at) {
        transfer->slow_start = transfer->slow_start < SLOW_START_MAX ? transfer->slow_start * SLOW_START_FACTOR : 0;
        wants = false;
    }
    if (transfer->count_at != UINT64_MAX || wants == transfer->is_consuming || (wants && source->awaited))
        return;
    transfer->is_consuming = wants;
    transfer->ack_allowance = UINT64_MAX;
    if (!wants) {
        amqp_client_call(source, BASIC_CANCEL, ARGUMENTS({.string = transfer->consumer_tag}, {0}));
        return;
    }
    uint64_t prefetch = transfer->prefetch ? transfer->prefetch : UINT16_MAX;
    prefetch = MIN(prefetch, transfer->remaining);
    prefetch = transfer->slow_start ? MIN(prefetch, transfer->slow_start) : prefetch;
    transfer->raise_at = transfer->acked + SLOW_START_FACTOR * prefetch;
    transfer->ack_allowance = transfer->remaining - prefetch;
    amqp_client_call(source, BASIC_QOS, ARGUMENTS({0}, {prefetch}, {0}));
    amqp_client_call(source, BASIC_CONSUME,
                     ARGUMENTS({0}, {.string = transfer->queue}, {.string = transfer->consumer_tag},
                               {transfer->no_ack ? CONSUME_NO_ACK : 0}, {.string = transfer->consumer_arguments}));
}

/* An ack for several would cover the messages that are set aside. */
static void settle(struct transfer *transfer)
{
    uint64_t last_tag = 0;
    for (struct transfer_item *item; (item = ring_first(&transfer->window)) && item->state >= ITEM_UNROUTABLE;) {
        if (item->state == ITEM_UNROUTABLE) {
            transfer->out_of_order += !item->is_late;
            item->is_late = true;
            RING_PUSH(&transfer->set_aside, struct transfer_item) = *item;
        } else if (item->tag && transfer->ack_allowance == 0) {
            break;
        } else {
            transfer->ack_allowance -= item->tag && transfer->ack_allowance < UINT64_MAX;
            if (item->tag && transfer->out_of_order)
                send_ack(transfer, item->tag, false);
            else if (item->tag)
                last_tag = item->tag;
            transfer->acked += item->tag != 0;
            transfer->out_of_order -= item->is_late;
            if (item->end.offset > transfer->furthest.offset)
                transfer->furthest = item->end;
        }
        ring_pop(&transfer->window);
        transfer->first_id++;
        transfer->next_to_send = MAX(transfer->next_to_send, transfer->first_id);
    }
    if (last_tag)
        send_ack(transfer, last_tag, true);
    if (transfer->out_of_order == 0)
        transfer->position = transfer->furthest;
    struct outgoing *source = &transfer->source.client.outgoing;
    if (source->link && source->link->output.size > UNREAD_ACKS_SIZE_MAX)
        outgoing_fail(source, "it delivers beyond its prefetch, and does not read the acks");
}

static void lose_source(struct amqp_client *client)
{
    struct transfer *transfer = transfer_of_source(client);
    transfer->source.stage = 0;
    transfer->count_at = 0;
    transfer->source.is_set_up = transfer->source.is_ready = false;
    if (transfer->nears_limit || transfer->slow_start)
        transfer->slow_start = 1;
    transfer->nears_limit = false;
    transfer->is_consuming = transfer->has_unflushed_acks = false;
    /* The source gives these again, so they do not count. Nothing else could tell when they need no more attempts. */
    for (struct transfer_item *item; (item = ring_first(&transfer->set_aside)) && item->tag;) {
        release_message(transfer, item);
        transfer->out_of_order--;
        transfer->remaining += transfer->remaining < UINT64_MAX;
        ring_pop(&transfer->set_aside);
    }
    RING_EACH (item, &transfer->window, struct transfer_item) {
        transfer->remaining += item->tag && transfer->remaining < UINT64_MAX;
        item->tag = 0;
    }
    transfer->furthest = transfer->position;
    schedule(transfer);
}

/* ---- Publishing ---- */

static void rewind_window(struct transfer *transfer)
{
    RING_EACH (item, &transfer->window, struct transfer_item)
        item->state = item->state < ITEM_UNROUTABLE ? ITEM_UNSENT : item->state;
    transfer->next_to_send = transfer->first_id;
    transfer->retry_at = 0;
}

/* After a refusal it waits for all answers, and then starts again with one message, so that the order is kept. */
static void publish(struct transfer *transfer)
{
    struct amqp_client *destination = &transfer->destination.client;
    if (transfer->retry_at && transfer->in_flight.count == 0 && now_of(transfer) >= transfer->retry_at) {
        rewind_window(transfer);
        transfer->in_flight_max = 1;
    }
    while (transfer->destination.is_ready && !transfer->retry_at && amqp_client_is_writable(destination) &&
           transfer->next_to_send < transfer->first_id + transfer->window.count &&
           transfer->in_flight.count < transfer->in_flight_max) {
        uint64_t id = transfer->next_to_send++;
        struct transfer_item *item = item_with(transfer, id);
        if (item->state != ITEM_UNSENT)
            continue;
        item->state = ITEM_SENT;
        if (transfer->in_flight.count == 0)
            transfer->awaits_since = now_of(transfer);
        RING_PUSH(&transfer->in_flight, uint64_t) = id;
        amqp_client_publish(destination, item->message, transfer->unroutable != UNROUTABLE_DROPS);
    }
}

static void take_outcome(struct transfer *transfer, struct transfer_item *item, bool is_taken)
{
    if (!is_taken) {
        item->state = ITEM_REFUSED;
        transfer->is_refused = true;
        if (!transfer->retry_at)
            transfer->retry_delay = MIN(2 * transfer->retry_delay + BRIDGE_TICK, RETRY_DELAY_MAX);
        transfer->retry_at = now_of(transfer) + transfer->retry_delay;
    } else if (item->state == ITEM_RETURNED) {
        item->state = ITEM_UNROUTABLE;
    } else {
        item->state = ITEM_DONE;
        release_message(transfer, item);
        transfer->forwarded++;
        transfer->worker->bridges->forwarded++;
        transfer->in_flight_max += transfer->in_flight_max < SIZE_MAX;
        transfer->is_refused = transfer->retry_at != 0;
        transfer->retry_delay = transfer->is_refused ? transfer->retry_delay : 0;
    }
}

static void take_confirm(struct amqp_client *client, uint64_t number, bool multiple, bool is_taken)
{
    struct transfer *transfer = transfer_of_destination(client);
    if (number >= transfer->first_number + transfer->in_flight.count) {
        outgoing_fail(&client->outgoing, "it has confirmed a message that was not published");
        return;
    }
    for (uint64_t at = multiple ? transfer->first_number : MAX(number, transfer->first_number); at <= number; at++) {
        uint64_t *id = ring_at(&transfer->in_flight, at - transfer->first_number);
        if (*id != ANSWERED)
            take_outcome(transfer, item_with(transfer, *id), is_taken);
        *id = ANSWERED;
    }
    for (const uint64_t *id; (id = ring_first(&transfer->in_flight)) && *id == ANSWERED; transfer->first_number++)
        ring_pop(&transfer->in_flight);
    transfer->awaits_since = now_of(transfer);
    schedule(transfer);
}

/* A return does not say which publish it answers, so every message like it counts as returned. */
static void take_return(struct amqp_client *client, struct message *message, uint64_t tag, bool redelivered)
{
    struct transfer *transfer = transfer_of_destination(client);
    bool is_known = false;
    RING_EACH (item, &transfer->window, struct transfer_item) {
        if ((item->state == ITEM_SENT || item->state == ITEM_RETURNED) &&
            bytes_equal(message_routing_key(item->message), message_routing_key(message)) &&
            bytes_equal(message_body(item->message), message_body(message))) {
            item->state = ITEM_RETURNED;
            is_known = true;
        }
    }
    message_release(message);
    if (tag || !is_known)
        outgoing_fail(&client->outgoing, "it has sent a message out of turn");
    else if (transfer->unroutable == UNROUTABLE_RECONNECTS)
        outgoing_fail(&client->outgoing, "the queue does not exist");
    else
        logger_limited(LOGGER_WARNING, "%s '%.*s' keeps a message that its destination routes to no queue",
                       transfer->worker->ops->kind, BYTES_ARGS(transfer->worker->name));
}

static void retry_set_aside(struct transfer *transfer)
{
    if (now_of(transfer) < transfer->aside_retry_at)
        return;
    transfer->aside_retry_at = now_of(transfer) + ASIDE_RETRY_DELAY;
    for (struct transfer_item *item; (item = ring_first(&transfer->set_aside)); ring_pop(&transfer->set_aside)) {
        item->state = ITEM_UNSENT;
        RING_PUSH(&transfer->window, struct transfer_item) = *item;
    }
}

static void lose_destination(struct amqp_client *client)
{
    struct transfer *transfer = transfer_of_destination(client);
    transfer->destination.stage = 0;
    transfer->destination.is_set_up = transfer->destination.is_ready = false;
    ring_free(&transfer->in_flight);
    transfer->first_number = 1;
    /* A message that the peer cannot take closes the channel. Those before it must get their confirms first. */
    transfer->in_flight_max = transfer->window.count ? 1 : SIZE_MAX;
    rewind_window(transfer);
}

/* ---- Both sides ---- */

static void continue_set_up(struct transfer *transfer, struct transfer_side *side, transfer_set_up *set_up)
{
    struct amqp_client *client = &side->client;
    while (!side->is_set_up && client->outgoing.link && client->awaited == 0) {
        bool goes_on = set_up && set_up(transfer, side->stage++);
        side->is_set_up = !goes_on && client->outgoing.link;
        if (side->is_set_up && side == &transfer->destination)
            amqp_client_call(client, CONFIRM_SELECT, ARGUMENTS({0}));
        else if (side->is_set_up)
            amqp_client_declare_passively(client, DESTINATION_QUEUE, transfer->queue);
    }
    side->is_ready |= side->is_set_up && client->awaited == 0;
    /* A message may be what fails the destination each time, so that is not known to work until it confirms one. */
    if (side->is_ready && (side == &transfer->source || transfer->window.count == 0) && !client->is_oversized)
        outgoing_note_success(&client->outgoing);
    schedule(transfer);
}

static void on_source_idle(struct amqp_client *client)
{
    struct transfer *transfer = transfer_of_source(client);
    continue_set_up(transfer, &transfer->source, transfer->ops->set_up_source);
}

static void on_destination_idle(struct amqp_client *client)
{
    struct transfer *transfer = transfer_of_destination(client);
    continue_set_up(transfer, &transfer->destination, transfer->ops->set_up_destination);
}

static void on_destination_writable(struct amqp_client *client)
{
    schedule(transfer_of_destination(client));
}

static void ignore_writable(struct amqp_client *client)
{
}

static void refuse_confirm(struct amqp_client *client, uint64_t number, bool multiple, bool is_taken)
{
    outgoing_fail(&client->outgoing, "it has sent a confirm out of turn");
}

static void advance(struct task *task)
{
    struct transfer *transfer = CONTAINER_OF(task, struct transfer, advance);
    struct outgoing *destination = &transfer->destination.client.outgoing;
    await_predecessor(transfer);
    update_consumer(transfer);
    settle(transfer);
    publish(transfer);
    update_reading(transfer);
    if (transfer->destination.is_ready && (transfer->first_number > 1 || transfer->window.count == 0))
        outgoing_note_success(destination);
    /* The answer to any call shows that the source has read the acks before it. */
    if (transfer->has_unflushed_acks && !transfer->is_consuming && transfer->window.count == 0) {
        transfer->has_unflushed_acks = false;
        amqp_client_call(&transfer->source.client, BASIC_QOS, ARGUMENTS({0}, {1}, {0}));
    }
    bool is_over = transfer->is_stopping || transfer->remaining == 0;
    if (!is_over || transfer->window.count)
        outgoing_connect(destination);
    if (!is_over && transfer->destination.is_ready && transfer->window.count == 0)
        outgoing_connect(&transfer->source.client.outgoing);
}

void transfer_tick(struct transfer *transfer)
{
    outgoing_tick(&transfer->source.client.outgoing);
    outgoing_tick(&transfer->destination.client.outgoing);
    if (!transfer->is_stopping)
        retry_set_aside(transfer);
    schedule(transfer);
}

bool transfer_is_idle(const struct transfer *transfer)
{
    return !transfer->is_consuming && !transfer->has_unflushed_acks && transfer->window.count == 0 &&
           (transfer->set_aside.count == 0 || transfer->is_stopping) &&
           (transfer->source.client.awaited == 0 || !transfer->source.is_ready);
}

const char *transfer_failure(const struct transfer *transfer)
{
    const struct error *source = &transfer->source.client.outgoing.failure;
    const struct error *destination = &transfer->destination.client.outgoing.failure;
    if (destination->code)
        return destination->text;
    return source->code ? source->text : NULL;
}

const char *transfer_blockage(const struct transfer *transfer)
{
    if (transfer->destination.client.is_blocked)
        return "the destination has an alarm";
    if (transfer->in_flight.count && now_of(transfer) >= transfer->awaits_since + CONFIRM_PATIENCE)
        return "the destination does not confirm messages";
    if (transfer->is_refused)
        return "the destination refuses messages";
    return transfer->out_of_order ? "the destination routes some messages to no queue" : NULL;
}

void transfer_init(struct transfer *transfer, const struct transfer_ops *ops, struct worker *worker)
{
    static const struct amqp_client_ops source = {on_source_idle, take_delivery, refuse_confirm, ignore_writable,
                                                  lose_source};
    static const struct amqp_client_ops destination = {on_destination_idle, take_return, take_confirm,
                                                       on_destination_writable, lose_destination};
    *transfer = (struct transfer){.ops = ops,
                                  .worker = worker,
                                  .consumer_tag = BYTES("leveret"),
                                  .consumer_arguments = BYTES(""),
                                  .remaining = UINT64_MAX,
                                  .window = RING_OF(struct transfer_item),
                                  .in_flight = RING_OF(uint64_t),
                                  .first_number = 1,
                                  .in_flight_max = SIZE_MAX,
                                  .set_aside = RING_OF(struct transfer_item),
                                  .advance.run = advance};
    amqp_client_init(&transfer->source.client, &source, worker, "source");
    amqp_client_init(&transfer->destination.client, &destination, worker, "destination");
}

void transfer_set_reconnect_delay(struct transfer *transfer, uint64_t delay)
{
    transfer->source.client.outgoing.delay_max = transfer->destination.client.outgoing.delay_max = delay;
}

void transfer_free(struct transfer *transfer)
{
    amqp_client_free(&transfer->source.client);
    amqp_client_free(&transfer->destination.client);
    task_cancel(&transfer->advance);
    RING_EACH (item, &transfer->window, struct transfer_item)
        release_message(transfer, item);
    RING_EACH (item, &transfer->set_aside, struct transfer_item)
        release_message(transfer, item);
    ring_free(&transfer->window);
    ring_free(&transfer->set_aside);
    ring_free(&transfer->in_flight);
}

/* ---- For `convert` ---- */

struct message *transfer_readdress(const struct message *message, struct bytes exchange, struct bytes key,
                                   const struct properties *overrides, struct bytes headers)
{
    struct properties properties;
    struct buffer merged = {0};
    message_decode_properties(message, &properties);
    for (enum property property = 0; overrides && property < PROPERTY_COUNT; property++)
        if (properties_have(overrides, property))
            properties_set(&properties, property, overrides->values[property]);
    if (headers.size) {
        table_add_merged(&merged, properties_get(&properties, PROPERTY_HEADERS), headers);
        properties_set(&properties, PROPERTY_HEADERS, buffer_bytes(&merged));
    }
    struct message *copy =
        message_compose(&(struct message_parts){exchange, key, .body = message_body(message)}, &properties);
    buffer_free(&merged);
    return copy;
}

void transfer_add_trail(struct buffer *out, struct bytes key, struct bytes entry, struct bytes headers)
{
    struct field earlier;
    size_t array = table_begin(out, key, FIELD_ARRAY);
    array_add(out, (struct field){FIELD_TABLE, entry});
    if (table_find(headers, key, &earlier) && earlier.type == FIELD_ARRAY)
        buffer_add(out, earlier.value);
    buffer_end_long(out, array);
}
