/* The part of player.h that reads from the broker. */
#include <inttypes.h>
#include <string.h>

#include "differential/describe.h"
#include "differential/player.h"
#include "support/check.h"
#include "support/table.h"

/* Notes are sorted by source, and keep their order within one. */
struct note {
    const char *source, *text;
    struct note *next;
};

void player_note(struct player *player, const char *source, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = text_vformat(format, arguments);
    va_end(arguments);

    struct note **link = &player->notes;
    while (*link && strcmp((*link)->source, source) <= 0)
        link = &(*link)->next;
    *link = scratch_copy(&(struct note){source, text, *link}, sizeof **link);
}

const char *player_view(const struct player *player)
{
    const char *view = "";
    for (const struct note *note = player->notes; note; note = note->next)
        view = text_format("%s      %s: %s\n", view, note->source, note->text);
    for (const struct queue_state *queue = player->queues; queue < player->queues + QUEUES; queue++) {
        if (queue->counts)
            view = text_format("%s      %s: %s\n", view, queue->name, queue->counts);
    }
    view = text_replace(view, text_format("vhost '%s'", player->pacer->connection->login.vhost), "vhost");
    view = text_replace(view, "<<\"quorum\">>", "quorum"); /* no-erlang-terms */
    return text_replace(view, player->prefix, "");
}

void player_touch_queue(struct player *player, int queue)
{
    player->touched |= 1U << queue % TIER;
}

void player_touch_channel(struct player *player, int channel)
{
    const struct channel_state *state = &player->channels[channel];
    for (const struct held *held = state->held; held; held = held->next)
        player_touch_queue(player, held->queue);
    for (const struct held *held = state->uncommitted; held; held = held->next)
        player_touch_queue(player, held->queue);
    for (const struct consumer *consumer = state->consumers; consumer; consumer = consumer->next)
        player_touch_queue(player, consumer->queue);
}

void player_reopen(struct player *player, int channel)
{
    struct channel_state *state = &player->channels[channel];
    player_touch_channel(player, channel);
    *state = (struct channel_state){.channel = state->channel};
    CALL(state->channel, channel_open, .out_of_band = amqp_empty_bytes);
}

static bool comes_before(const struct held *a, const struct held *b)
{
    return a->step != b->step ? a->step < b->step : a->queue != b->queue ? a->queue < b->queue : a->tag < b->tag;
}

void player_hold(struct channel_state *state, struct held held)
{
    struct held **link = &state->held;
    while (*link && comes_before(*link, &held))
        link = &(*link)->next;
    held.next = *link;
    *link = scratch_copy(&held, sizeof held);
}

static bool has_queue(const struct held *held, int queue)
{
    return held && (held->queue == queue || has_queue(held->next, queue));
}

bool player_holds_from(const struct player *player, int queue)
{
    for (const struct channel_state *state = player->channels; state < player->channels + CHANNELS; state++) {
        if (has_queue(state->held, queue) || has_queue(state->uncommitted, queue))
            return true;
    }
    return false;
}

/* RabbitMQ marks the first delivery from a quorum queue of what was once rejected in one: fresh-dead-letters. */
static const char *describe_delivery(struct queue_state *queue, const struct message *message)
{
    if (queue->type != QUORUM || !table_find(message->headers, "x-death"))
        return describe_message(message);
    struct message fresh = *message;
    fresh.redelivered = false;
    fresh.headers = table_without(fresh.headers, "x-delivery-count");
    const char *text = describe_message(&fresh), *line = text_format("<%s>", text);
    if (strstr(queue->dead_letters_seen, line))
        return describe_message(message);
    queue->dead_letters_seen = text_append(queue->dead_letters_seen, line);
    return text;
}

void player_note_delivery(struct player *player, int channel, const struct message *message, int queue, bool no_ack)
{
    struct channel_state *state = &player->channels[channel];
    CHECK_EQUAL(message->tag, ++state->last_tag);
    player_note(player, message->consumer ? message->consumer : "get", "%s",
                describe_delivery(&player->queues[queue], message));
    if (!no_ack)
        player_hold(state, (struct held){message->tag, player->step, queue, message->consumer, message->body, NULL});
}

static struct consumer *find_consumer(const struct channel_state *state, const char *tag)
{
    struct consumer *consumer = state->consumers;
    while (consumer && strcmp(consumer->tag, tag) != 0)
        consumer = consumer->next;
    CHECK(consumer);
    return consumer;
}

/* A step publishes one message at most, and waits for its confirm. */
static void note_confirm(struct player *player, struct channel_state *state, const char *result, uint64_t tag)
{
    state->confirmed++;
    player_note(player, "publisher", "%s %" PRIu64, result, tag);
}

/* Returns false if the event closed the channel. */
static bool note_event(struct player *player, int channel, const struct event *event)
{
    struct channel_state *state = &player->channels[channel];
    if (event->method == METHOD_basic_deliver) {
        const struct message *message = message_of(event);
        const struct consumer *consumer = find_consumer(state, message->consumer);
        player_note_delivery(player, channel, message, consumer->queue, consumer->no_ack);
    } else if (event->method == METHOD_basic_return) {
        const amqp_basic_return_t *returned = event->fields;
        player_note(player, "publisher", "return %d %s", returned->reply_code, describe_message(message_of(event)));
    } else if (event->method == METHOD_basic_ack) {
        note_confirm(player, state, "ack", ((const amqp_basic_ack_t *)event->fields)->delivery_tag);
    } else if (event->method == METHOD_basic_nack) {
        note_confirm(player, state, "nack", ((const amqp_basic_nack_t *)event->fields)->delivery_tag);
    } else if (event->method == METHOD_basic_cancel) {
        const amqp_basic_cancel_t *cancel = event->fields;
        struct consumer *consumer = find_consumer(state, text_of(cancel->consumer_tag));
        consumer->cancelled = true;
        player_note(player, consumer->tag, "cancelled by the broker");
    } else if (event->method == METHOD_channel_close) {
        const amqp_channel_close_t *close = event->fields;
        player_note(player, text_format("channel %d", channel), "closed for method %d.%d: %d %s", close->class_id,
                    close->method_id, close->reply_code, text_of(close->reply_text));
        SEND(state->channel, channel_close_ok, 0);
        player_reopen(player, channel);
        return false;
    } else {
        check_fail("unexpected %s", amqp_method_name(event->method));
    }
    return true;
}

static const struct event *next_event(struct channel *channel)
{
    return channel_await(channel, channel_peek(channel));
}

const struct event *player_await(struct player *player, int channel, enum method reply, enum method other_reply)
{
    for (;;) {
        const struct event *event = next_event(player->channels[channel].channel);
        if (event->method == (amqp_method_number_t)reply || event->method == (amqp_method_number_t)other_reply)
            return event;
        if (!note_event(player, channel, event))
            return NULL;
    }
}

static bool is_watched(const struct player *player, int queue)
{
    return player->queues[queue].exists && player->touched & 1U << queue % TIER;
}

static void note_counts(struct player *player, int number, const amqp_queue_declare_ok_t *ok)
{
    struct queue_state *queue = &player->queues[number];
    /* RabbitMQ refreshes a stream's count only every few seconds. */
    if (queue->type == STREAM)
        return;
    queue->counts = text_format("%u ready", ok->message_count);
    /* Otherwise the brokers count differently: plain-consumer-count. */
    if (queue->type == CLASSIC || (!queue->single_active && !player_holds_from(player, number)))
        queue->counts = text_format("%s, %u consuming", queue->counts, ok->consumer_count);
}

/* Asking on the acting channel makes the questions follow the operation to each queue, and front queues go first so
 * that they follow dead letters too. Returns false if the channel turned out to be closed. */
static bool count_queues(struct player *player)
{
    struct channel *channel = player->channels[player->acting].channel;
    for (int queue = 0; queue < QUEUES; queue++) {
        if (is_watched(player, queue))
            SEND(channel, queue_declare, .queue = bytes_of(player->queues[queue].name), .passive = true);
    }
    for (int queue = 0; queue < QUEUES; queue++) {
        if (!is_watched(player, queue))
            continue;
        const struct event *event = player_await(player, player->acting, METHOD_queue_declare_ok, METHOD_none);
        if (!event)
            return false;
        note_counts(player, queue, event->fields);
    }
    return true;
}

static bool may_hear_more(const struct player *player, int channel)
{
    for (const struct consumer *consumer = player->channels[channel].consumers; consumer; consumer = consumer->next) {
        if (!consumer->cancelled && player->touched & 1U << consumer->queue % TIER)
            return true;
    }
    return false;
}

static void sync_channel(struct player *player, int channel)
{
    SEND(player->channels[channel].channel, channel_flow, .active = true);
    player_await(player, channel, METHOD_channel_flow_ok, METHOD_none);
}

static void look(struct player *player)
{
    bool watching = false;
    for (int queue = 0; queue < QUEUES; queue++)
        watching |= is_watched(player, queue);
    if (!watching)
        sync_channel(player, player->acting);
    while (!count_queues(player))
        continue;

    struct channel_state *acting = &player->channels[player->acting];
    while (acting->confirmed < acting->published)
        note_event(player, player->acting, next_event(acting->channel));
}

/* A replicated queue shows a change only once its log is on disk, and answers questions meanwhile. All such logs are
 * synced together, so a confirm for a later message elsewhere says that the change has been written. */
static void await_log(struct player *player)
{
    for (int queue = 0; queue < QUEUES; queue++) {
        if (is_watched(player, queue) && player->queues[queue].type != CLASSIC) {
            CHECK(OFFER(player->pacer, .key = player->pacer_queue));
            return;
        }
    }
}

void player_settle(struct player *player, int quiet_rounds)
{
    look(player);
    const char *before = player_view(player);
    for (int quiet = 0; player->touched && quiet < quiet_rounds;) {
        await_log(player);
        look(player);
        for (int channel = 0; channel < CHANNELS; channel++) {
            if (may_hear_more(player, channel))
                sync_channel(player, channel);
        }
        const char *after = player_view(player);
        quiet = strcmp(before, after) == 0 ? quiet + 1 : 0;
        before = after;
    }
}
