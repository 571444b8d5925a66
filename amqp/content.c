/* Publishing: from basic.publish and its content frames to the confirm or the return. */
#include <inttypes.h>

#include "amqp/channel.h"
#include "broker/routing/tracer.h"

/* How many messages of the greatest size one connection may have half sent, over all its channels. */
enum { INCOMING_MESSAGES_MAX = 16 };

enum { MANDATORY = 1, IMMEDIATE = 2 };

bool handle_basic_publish(struct channel *channel, struct scanner *in, struct error *err)
{
    struct incoming *incoming = &channel->incoming;
    scan_u16(in);
    struct bytes names = scan_bytes(in, in->rest.size - 1);
    uint8_t flags = scan_u8(in);
    if (flags & IMMEDIATE)
        return error_set(err, ERROR_UNSUPPORTED, "immediate=true");
    incoming->state = CONTENT_AWAITING_HEADER;
    incoming->mandatory = flags & MANDATORY;
    incoming->names.size = 0;
    buffer_add(&incoming->names, names);
    return true;
}

void content_send_return(struct channel *channel, const struct message *message)
{
    struct buffer *out = channel_output(channel);
    size_t frame = frame_begin(out, channel->number, BASIC_RETURN);
    buffer_add_u16(out, REPLY_NO_ROUTE);
    buffer_add_short(out, BYTES("NO_ROUTE"));
    buffer_add_short(out, message_exchange(message));
    buffer_add_short(out, message_routing_key(message));
    frame_end(out, frame);
    frame_add_content(out, channel->number, message, channel->connection->frame_max);
}

static void return_rerouted(void *channel, const struct message *message)
{
    content_send_return(channel, message);
}

void content_open_publisher(struct channel *channel, void (*take_outcomes)(struct task *task))
{
    rerouter_close(channel->rerouter);
    channel->outcomes.run = take_outcomes;
    channel->rerouter = rerouter_open(channel_client(channel), &channel->outcomes, return_rerouted, channel);
    channel->tracker = channel->rerouter->tracker;
}

static void continue_sending(struct task *task)
{
    struct channel *channel = CONTAINER_OF(task, struct channel, sending.task);
    struct broker *broker = channel_client(channel)->broker;
    if (outbox_send(&channel->sending.outbox, broker, task) && !channel->transaction)
        request_complete(&channel->wait->request, broker->loop);
}

void content_send_outbox(struct channel *channel, struct queue *congested)
{
    channel->sending.task.run = continue_sending;
    if (congested)
        queue_await_room(congested, &channel->sending.task);
    else
        continue_sending(&channel->sending.task);
}

/* Without confirms, a return is the only way to tell the client that the message went nowhere. */
static void publish_unroutable(struct channel *channel, const struct message *message, bool mandatory)
{
    struct error err;
    bool is_certain = route_check_unroutable(channel_client(channel)->broker, &err);
    if (mandatory && (is_certain || !channel->tracker))
        content_send_return(channel, message);
    confirm_token_answer(confirm_tracker_begin(channel->tracker), 1, is_certain);
}

static void publish(struct channel *channel, struct message *message, bool mandatory)
{
    const struct route *route = &channel->route;
    struct confirm_token token = confirm_tracker_begin(channel->tracker);
    size_t served;
    rerouter_catch_up(channel->rerouter);
    if (!route_publish(route, message, token, &served))
        connection_await_room(channel->connection, route_queue(route, served - 1));
    /* On a node that stands alone, a queue that has been given a message has taken it. */
    if (channel->rerouter && (channel_client(channel)->broker->options.dialer || served < route->queues.count))
        rerouter_note(channel->rerouter, token, route, mandatory);
    if (served == route->queues.count) {
        confirm_token_answer(token, 1, true);
        return;
    }
    outbox_add(&channel->sending.outbox, message, route, served, token);
    channel_wait(channel, BASIC_PUBLISH, METHOD_NONE, NULL);
    content_send_outbox(channel, route_queue(route, served - 1));
}

static struct message *take_message(struct channel *channel)
{
    struct message *message = channel->incoming.message;
    if (message)
        channel->connection->incoming -= message_data_size(message);
    channel->incoming.message = NULL;
    channel->incoming.state = CONTENT_NONE;
    return message;
}

/* Takes over the reference to `message`. */
static bool accept_message(struct channel *channel, struct message *message, bool mandatory, struct error *err)
{
    bool ok = route_find(&channel->route, channel_client(channel), &message, err);
    if (ok)
        activity_count_publish(channel_client(channel), &channel->meter, &channel->route, mandatory);
    if (ok && channel_client(channel)->vhost->tracer)
        tracer_publish(
            (struct trace_party){channel_client(channel), connection_name(channel->connection).text, channel->number},
            message, &channel->route);
    if (ok && channel->transaction)
        ok = transaction_add_message(channel, message, mandatory, err);
    else if (ok && channel->route.queues.count == 0)
        publish_unroutable(channel, message, mandatory);
    else if (ok)
        publish(channel, message, mandatory);
    message_release(message);
    return ok;
}

static bool check_size(const struct connection *connection, uint64_t size, struct error *err)
{
    uint64_t limit = connection->server->options.max_message_size;
    if (size > limit)
        return error_set(err, ERROR_INVALID, "message size %" PRIu64 " is larger than configured max size %" PRIu64,
                         size, limit);
    if (connection->incoming >= MAX(INCOMING_MESSAGES_MAX * limit, 256 * MIB))
        return error_set(err, ERROR_UNAVAILABLE, "too many large messages are unfinished on this connection");
    return true;
}

static bool check_properties(struct bytes wire, struct properties *properties, struct error *err)
{
    if (!properties_decode(properties, wire))
        return error_set(err, ERROR_BAD_FRAME, "cannot decode the message's properties");
    return !properties_have(properties, PROPERTY_HEADERS) ||
           method_check_table(properties->values[PROPERTY_HEADERS], err);
}

static bool receive_header(struct channel *channel, struct frame frame, struct error *err)
{
    struct incoming *incoming = &channel->incoming;
    struct scanner in = scanner_of(frame.payload);
    uint16_t class_id = scan_u16(&in), weight = scan_u16(&in);
    uint64_t size = scan_u64(&in);
    if (frame.type != FRAME_HEADER || weight != 0)
        return error_set(err, ERROR_UNEXPECTED_FRAME,
                         "expected content header for class 60, got non content header frame instead");
    if (class_id != CLASS_BASIC)
        return error_set(err, ERROR_UNEXPECTED_FRAME,
                         "expected content header for class 60, got one for class %u instead", class_id);
    struct properties properties;
    if (!check_size(channel->connection, size, err) || !check_properties(in.rest, &properties, err))
        return false;

    struct scanner names = scanner_of(buffer_bytes(&incoming->names));
    struct message_parts parts = {.properties = in.rest, .body.size = size};
    parts.exchange = scan_short(&names);
    parts.routing_key = scan_short(&names);
    incoming->message = message_create_decoded(&parts, &properties);
    incoming->filled = 0;
    incoming->state = CONTENT_AWAITING_BODY;
    channel->connection->incoming += message_data_size(incoming->message);
    if (channel_client(channel)->broker->alarms.raised)
        connection_block(channel->connection);
    return true;
}

static bool receive_body(struct incoming *incoming, struct frame frame, struct error *err)
{
    if (frame.type != FRAME_BODY)
        return error_set(err, ERROR_UNEXPECTED_FRAME, "expected content body, got non content body frame instead");
    if (frame.payload.size > incoming->message->body_size - incoming->filled)
        return error_set(err, ERROR_UNEXPECTED_FRAME,
                         "the body is longer than the %" PRIu32 " bytes that its header gave",
                         incoming->message->body_size);
    put_bytes(message_body_space(incoming->message) + incoming->filled, frame.payload);
    incoming->filled += frame.payload.size;
    return true;
}

bool content_receive(struct channel *channel, struct frame frame, struct error *err)
{
    struct incoming *incoming = &channel->incoming;
    bool ok = incoming->state == CONTENT_AWAITING_HEADER ? receive_header(channel, frame, err)
                                                         : receive_body(incoming, frame, err);
    return ok && (incoming->filled < incoming->message->body_size ||
                  accept_message(channel, take_message(channel), incoming->mandatory, err));
}

/* The three frames of a publish whose body fits one. Returns false for anything else, faults included. */
static bool scan_publish(struct scanner *in, const struct channel *channel, struct message_parts *parts, uint8_t *flags)
{
    struct frame wanted = {FRAME_METHOD, channel->number, {.size = channel->connection->frame_max}};
    struct scanner method = scanner_of(frame_scan_like(in, wanted));
    if (scan_u32(&method) != BASIC_PUBLISH)
        return false;
    scan_u16(&method);
    parts->exchange = scan_short(&method);
    parts->routing_key = scan_short(&method);
    *flags = scan_u8(&method);

    wanted.type = FRAME_HEADER;
    struct scanner header = scanner_of(frame_scan_like(in, wanted));
    uint16_t class_id = scan_u16(&header), weight = scan_u16(&header);
    uint64_t size = scan_u64(&header);
    parts->properties = header.rest;

    wanted.type = FRAME_BODY;
    parts->body = size ? frame_scan_like(in, wanted) : BYTES("");
    return !in->failed && scanner_done(&method) && !(*flags & IMMEDIATE) && !header.failed && class_id == CLASS_BASIC &&
           weight == 0 && parts->body.size == size;
}

size_t content_receive_whole(struct channel *channel, struct bytes input)
{
    struct scanner in = scanner_of(input);
    struct message_parts parts = {0};
    struct properties properties;
    struct error err;
    uint8_t flags;
    if (channel_client(channel)->broker->alarms.raised || !scan_publish(&in, channel, &parts, &flags) ||
        !check_size(channel->connection, parts.body.size, &err) ||
        !check_properties(parts.properties, &properties, &err))
        return 0;
    if (!accept_message(channel, message_create_decoded(&parts, &properties), flags & MANDATORY, &err))
        channel_fail(channel, &err, BASIC_PUBLISH);
    return input.size - in.rest.size;
}

void content_send_confirms(struct channel *channel)
{
    if (!channel->tracker || channel->transaction)
        return;
    uint64_t last;
    bool accepted;
    for (uint64_t count; (count = confirm_tracker_take(channel->tracker, &last, &accepted));) {
        if (accepted)
            activity_count(channel_client(channel), &channel->meter, COUNT_CONFIRM, count);
        struct buffer *out = channel_output(channel);
        size_t frame = frame_begin(out, channel->number, accepted ? BASIC_ACK : BASIC_NACK);
        buffer_add_u64(out, last);
        buffer_add_u8(out, count > 1);
        frame_end(out, frame);
    }
}

static void on_outcomes(struct task *task)
{
    content_send_confirms(CONTAINER_OF(task, struct channel, outcomes));
}

bool handle_confirm_select(struct channel *channel, struct scanner *in, struct error *err)
{
    if (channel->transaction)
        return error_set(err, ERROR_INVALID, "cannot switch from tx to confirm mode");
    if (!channel->tracker)
        content_open_publisher(channel, on_outcomes);
    channel_reply(channel, scan_u8(in) & 1 ? METHOD_NONE : CONFIRM_SELECT_OK);
    return true;
}

void content_close(struct channel *channel)
{
    message_release(take_message(channel));
    buffer_free(&channel->incoming.names);
    route_free(&channel->route);
    outbox_clear(&channel->sending.outbox);
    task_cancel(&channel->sending.task);
    rerouter_close(channel->rerouter);
    channel->rerouter = NULL;
    channel->tracker = NULL;
}
