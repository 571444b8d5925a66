/* The part of player.h that performs operations. Each function returns false if it leaves its operation out. */
#include "differential/player.h"

#include <string.h>

#include "support/check.h"
#include "support/table.h"

/* Like CALL on the acting channel, but gives NULL if the broker closes the channel instead. */
#define ASK(player, name, ...)                                                                                         \
    (SEND(acting(player)->channel, name, __VA_ARGS__),                                                                 \
     (const amqp_##name##_ok_t *)await_reply(player, METHOD_##name##_ok))

enum { UNKNOWN_TAG = 1000000 };

static struct channel_state *acting(struct player *player)
{
    return &player->channels[player->acting];
}

static const void *await_reply(struct player *player, enum method reply)
{
    const struct event *event = player_await(player, player->acting, reply, METHOD_none);
    return event ? event->fields : NULL;
}

/* Also marks the queue as touched. */
static struct queue_state *use_queue(struct player *player, const struct operation *op)
{
    player_touch_queue(player, op->queue);
    return &player->queues[op->queue];
}

static bool is_a(const struct queue_state *queue, enum queue_type type)
{
    return queue->exists && queue->type == type;
}

static bool declare_queue(struct player *player, const struct operation *op)
{
    struct queue_state *queue = use_queue(player, op);
    /* RabbitMQ's channels take a new queue for the deleted one of that name, and crash if they settle what they had
     * from that one, or if its type was another. */
    if (!queue->exists && queue->existed && (player_holds_from(player, op->queue) || queue->type != op->queue_type))
        return false;
    if (ASK(player, queue_declare, .queue = bytes_of(queue->name), .durable = !op->transient,
            .arguments = queue_arguments(op->queue_type, op->arguments))) {
        if (!queue->exists)
            queue->dead_letters_seen = "";
        queue->exists = queue->existed = true;
        queue->type = op->queue_type;
        queue->single_active = table_find(op->arguments, "x-single-active-consumer");
        queue->has_priorities = table_find(op->arguments, "x-max-priority");
    }
    return true;
}

static bool has_uncommitted_publishes(const struct player *player)
{
    for (int channel = 0; channel < CHANNELS; channel++) {
        if (player->channels[channel].has_published)
            return true;
    }
    return false;
}

static bool delete_queue(struct player *player, const struct operation *op)
{
    struct queue_state *queue = use_queue(player, op);
    /* RabbitMQ closes the connection for the first, and may at the commit for the second. */
    if ((is_a(queue, QUORUM) && (op->if_unused || op->if_empty)) || has_uncommitted_publishes(player))
        return false;
    const amqp_queue_delete_ok_t *ok =
        ASK(player, queue_delete, .queue = bytes_of(queue->name), .if_unused = op->if_unused, .if_empty = op->if_empty);
    if (ok && !is_a(queue, STREAM))
        player_note(player, "deleted", "%u", ok->message_count);
    queue->exists &= !ok;
    return true;
}

static bool purge(struct player *player, const struct operation *op)
{
    struct queue_state *queue = use_queue(player, op);
    if (is_a(queue, STREAM))
        return false;
    const amqp_queue_purge_ok_t *ok = ASK(player, queue_purge, .queue = bytes_of(queue->name));
    if (ok)
        player_note(player, "purged", "%u", ok->message_count);
    return true;
}

static bool change_routing(struct player *player, const struct operation *op)
{
    amqp_bytes_t exchange = bytes_of(op->exchange), key = bytes_of(op->key);
    amqp_bytes_t queue = bytes_of(op->queue == NO_QUEUE ? NULL : player->queues[op->queue].name);

    if (op->kind == DECLARE_EXCHANGE)
        ASK(player, exchange_declare, .exchange = exchange, .type = bytes_of(op->exchange_type),
            .durable = !op->transient, .auto_delete = op->auto_delete, .arguments = op->arguments);
    else if (op->kind == DELETE_EXCHANGE)
        ASK(player, exchange_delete, .exchange = exchange, .if_unused = op->if_unused);
    else if (op->kind == BIND_QUEUE)
        ASK(player, queue_bind, .queue = queue, .exchange = exchange, .routing_key = key, .arguments = op->arguments);
    else if (op->kind == UNBIND_QUEUE)
        ASK(player, queue_unbind, .queue = queue, .exchange = exchange, .routing_key = key, .arguments = op->arguments);
    else
        ASK(player, exchange_bind, .destination = bytes_of(op->destination), .source = exchange, .routing_key = key,
            .arguments = op->arguments);
    return true;
}

static void touch_all(struct player *player)
{
    for (int queue = 0; queue < TIER; queue++)
        player_touch_queue(player, queue);
}

static void touch_destinations(struct player *player, const struct operation *op)
{
    if (*op->exchange || table_find(op->arguments, "CC") || table_find(op->arguments, "BCC"))
        touch_all(player);
    for (int queue = 0; queue < TIER; queue++) {
        if (strcmp(op->key, player->queues[queue].name) == 0)
            player_touch_queue(player, queue);
    }
}

/* A transaction either publishes or settles once, since a queue may or may not deliver between its parts. */
static bool publish(struct player *player, const struct operation *op)
{
    struct channel_state *state = acting(player);
    if (state->uncommitted)
        return false;
    state->has_published = state->transactional;
    state->published += state->confirming;
    if (!state->transactional)
        touch_destinations(player, op);
    PUBLISH(state->channel, .exchange = op->exchange, .key = op->key, .body = op->body, .mandatory = op->mandatory,
            .headers = op->arguments, .properties = op->properties);
    return true;
}

static bool holds_from_another(const struct held *held, int queue, bool joins_gets)
{
    return held && ((held->queue == queue && (!joins_gets || held->consumer)) ||
                    holds_from_another(held->next, queue, joins_gets));
}

/* When a channel gives up messages of one queue that came by several ways, their order is the broker's choice. So it
 * reads a queue either by gets or by one consumer, and changes only when it holds nothing. On a quorum queue each get
 * is a way of its own. */
static bool reads_another_way(const struct channel_state *state, int queue, bool joins_gets)
{
    for (const struct consumer *consumer = state->consumers; consumer; consumer = consumer->next) {
        if (!consumer->cancelled && consumer->queue == queue)
            return true;
    }
    return holds_from_another(state->held, queue, joins_gets) ||
           holds_from_another(state->uncommitted, queue, joins_gets);
}

static bool get(struct player *player, const struct operation *op)
{
    struct queue_state *queue = use_queue(player, op);
    if (is_a(queue, STREAM) || reads_another_way(acting(player), op->queue, !is_a(queue, QUORUM)))
        return false;
    SEND(acting(player)->channel, basic_get, .queue = bytes_of(queue->name), .no_ack = op->no_ack);
    const struct event *event = player_await(player, player->acting, METHOD_basic_get_ok, METHOD_basic_get_empty);
    if (event && event->method == METHOD_basic_get_ok) {
        const struct message *message = message_of(event);
        player_note_delivery(player, player->acting, message, op->queue, op->no_ack);
        player_note(player, "get", "%u remain", message->remaining);
    }
    return true;
}

/* Which of two equal consumers gets a message is the broker's choice. */
static bool has_rival(const struct player *player, const struct consumer *newcomer)
{
    const struct queue_state *queue = &player->queues[newcomer->queue];
    if (queue->type == STREAM || queue->single_active)
        return false;
    for (int channel = 0; channel < CHANNELS; channel++) {
        for (const struct consumer *other = player->channels[channel].consumers; other; other = other->next) {
            if (!other->cancelled && other->queue == newcomer->queue && other->priority == newcomer->priority)
                return true;
        }
    }
    return false;
}

static bool consume(struct player *player, const struct operation *op)
{
    struct channel_state *state = acting(player);
    struct queue_state *queue = use_queue(player, op);
    const amqp_field_value_t *priority = table_find(op->arguments, "x-priority");
    struct consumer consumer = {op->consumer, op->queue, priority ? priority->value.i64 : 0,
                                .no_ack = op->no_ack && !is_a(queue, STREAM), .next = state->consumers};
    if (has_rival(player, &consumer) || reads_another_way(state, op->queue, false))
        return false;
    state->consumers = scratch_copy(&consumer, sizeof consumer);
    ASK(player, basic_consume, .queue = bytes_of(queue->name), .consumer_tag = bytes_of(consumer.tag),
        .no_ack = consumer.no_ack, .exclusive = op->exclusive, .arguments = op->arguments);
    return true;
}

static bool cancel(struct player *player, const struct operation *op)
{
    struct consumer *running[QUEUES];
    unsigned count = 0;
    for (struct consumer *consumer = acting(player)->consumers; consumer; consumer = consumer->next) {
        if (!consumer->cancelled)
            running[count++] = consumer;
    }
    if (count == 0)
        return false;
    struct consumer *chosen = running[op->number % count];
    chosen->cancelled = true;
    player_touch_queue(player, chosen->queue);
    player_note(player, "cancelling", "%s", chosen->tag);
    ASK(player, basic_cancel, .consumer_tag = bytes_of(chosen->tag));
    return true;
}

/* Within a step, tags are in no fixed order, so a multiple settlement reaches to the end of a step. */
static uint64_t choose_tag(const struct held *all, const struct operation *op)
{
    const struct held *chosen = all;
    for (unsigned i = 0; i < op->number; i++)
        chosen = chosen->next ? chosen->next : all;
    uint64_t tag = chosen->tag;
    for (const struct held *held = all; held && op->multiple; held = held->next) {
        if (held->step == chosen->step && held->tag > tag)
            tag = held->tag;
    }
    return tag;
}

static void release(struct player *player, uint64_t tag, bool multiple)
{
    struct channel_state *state = acting(player);
    for (struct held **link = &state->held; *link;) {
        struct held *held = *link;
        if (held->tag != tag && !(multiple && held->tag < tag)) {
            link = &held->next;
            continue;
        }
        *link = held->next;
        player_note(player, "settling", "%s", held->body);
        if (state->transactional) {
            held->next = state->uncommitted;
            state->uncommitted = held;
        } else {
            player_touch_queue(player, held->queue);
        }
    }
}

/* Messages of several priorities that are discarded together are dead-lettered in an order of the broker's choice. */
static bool holds_priorities(struct player *player)
{
    for (const struct held *held = acting(player)->held; held; held = held->next) {
        if (player->queues[held->queue].has_priorities)
            return true;
    }
    return false;
}

static bool settle(struct player *player, const struct operation *op)
{
    struct channel_state *state = acting(player);
    bool discards_several = op->kind == NACK && op->multiple && !op->requeue;
    if (!state->held || state->has_published || state->uncommitted || (discards_several && holds_priorities(player)))
        return false;
    uint64_t tag = op->wrong_tag ? UNKNOWN_TAG : choose_tag(state->held, op);
    if (!op->wrong_tag)
        release(player, tag, op->multiple);
    if (op->kind == ACK)
        SEND(state->channel, basic_ack, tag, op->multiple);
    else if (op->kind == NACK)
        SEND(state->channel, basic_nack, tag, op->multiple, op->requeue);
    else
        SEND(state->channel, basic_reject, tag, op->requeue);
    return true;
}

static bool recover(struct player *player)
{
    player_touch_channel(player, player->acting);
    acting(player)->held = NULL;
    ASK(player, basic_recover, .requeue = true);
    return true;
}

static bool close_channel(struct player *player)
{
    if (ASK(player, channel_close, .reply_code = AMQP_REPLY_SUCCESS))
        player_reopen(player, player->acting);
    return true;
}

static bool is_consuming(const struct channel_state *state)
{
    for (const struct consumer *consumer = state->consumers; consumer; consumer = consumer->next) {
        if (!consumer->cancelled)
            return true;
    }
    return false;
}

static bool end_transaction(struct player *player, const struct operation *op)
{
    struct channel_state *state = acting(player);
    /* A refused publish closes the channel, which would race the deliveries of the others to its own consumers. */
    if (!state->transactional || (op->kind == COMMIT && state->has_published && is_consuming(state)))
        return false;
    if (state->has_published)
        touch_all(player);
    player_touch_channel(player, player->acting);
    if (op->kind == COMMIT) {
        ASK(player, tx_commit, 0);
    } else if (ASK(player, tx_rollback, 0)) {
        for (struct held *held = state->uncommitted; held; held = held->next)
            player_hold(state, *held);
    }
    state->has_published = false;
    state->uncommitted = NULL;
    return true;
}

bool player_perform(struct player *player, const struct operation *op)
{
    player->step++;
    player->acting = op->channel;
    player->touched = 0;
    player->notes = NULL;
    for (int queue = 0; queue < QUEUES; queue++)
        player->queues[queue].counts = NULL;

    switch (op->kind) {
    case DECLARE_QUEUE:
        return declare_queue(player, op);
    case DELETE_QUEUE:
        return delete_queue(player, op);
    case PURGE:
        return purge(player, op);
    case PUBLISH_MESSAGE:
        return publish(player, op);
    case GET:
        return get(player, op);
    case CONSUME:
        return consume(player, op);
    case CANCEL:
        return cancel(player, op);
    case ACK:
    case NACK:
    case REJECT:
        return settle(player, op);
    case RECOVER:
        return recover(player);
    case QOS:
        ASK(player, basic_qos, .prefetch_count = (uint16_t)op->number);
        return true;
    case CLOSE_CHANNEL:
        return close_channel(player);
    case SELECT_CONFIRMS:
        acting(player)->confirming = ASK(player, confirm_select, 0);
        return true;
    case SELECT_TX:
        acting(player)->transactional = ASK(player, tx_select, 0);
        return true;
    case COMMIT:
    case ROLLBACK:
        return end_transaction(player, op);
    default:
        return change_routing(player, op);
    }
}

struct player *player_start(struct login login, const char *prefix, const char *pacer_queue)
{
    struct player *player = scratch_alloc(sizeof *player);
    struct connection *connection = connection_open_as(login);
    player->prefix = prefix;
    for (int channel = 0; channel < CHANNELS; channel++)
        player->channels[channel].channel = channel_open(connection);
    for (int queue = 0; queue < QUEUES; queue++)
        player->queues[queue].name = queue_name(prefix, queue);
    player->pacer = channel_open_confirming(connection);
    player->pacer_queue = pacer_queue;
    return player;
}

void player_finish(struct player *player)
{
    for (int queue = 0; queue < QUEUES; queue++)
        CALL(player->pacer, queue_delete, .queue = bytes_of(player->queues[queue].name));
    for (int exchange = 0; exchange < EXCHANGES; exchange++)
        CALL(player->pacer, exchange_delete, .exchange = bytes_of(exchange_name(player->prefix, exchange)));
    connection_close(player->pacer->connection);
}
