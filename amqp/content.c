/* Publishing: the frames of basic.publish, confirms, returns and transactions. */
#include <inttypes.h>

#include "amqp/channel.h"

enum { MANDATORY = 1, IMMEDIATE = 2 };

bool handle_basic_publish(struct channel *channel, struct scanner *in, struct error *err)
{
    struct incoming_content *incoming = &channel->incoming;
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

static struct channel *channel_of(struct sender *sender)
{
    return CONTAINER_OF(sender, struct channel, sender);
}

static void send_return(struct sender *sender, const struct message *message, uint64_t number)
{
    struct channel *channel = channel_of(sender);
    channel_send(channel, BASIC_RETURN,
                 ARGUMENTS({REPLY_NO_ROUTE}, {.string = BYTES("NO_ROUTE")}, {.string = message_exchange(message)},
                           {.string = message_routing_key(message)}));
    frame_add_content(channel_output(channel), channel->number, message, channel->connection->base.frame_max);
}

static void send_confirm(struct sender *sender, uint64_t last, uint64_t count, enum publish_outcome outcome)
{
    struct channel *channel = channel_of(sender);
    if (outcome == PUBLISH_TAKEN)
        session_count(&channel->session, COUNT_CONFIRM, count);
    channel_send(channel, outcome == PUBLISH_TAKEN ? BASIC_ACK : BASIC_NACK, ARGUMENTS({last}, {count > 1}));
}

static void end_wait(struct sender *sender)
{
    request_complete(&channel_of(sender)->wait->request, sender->session->connection->loop);
}

const struct sender_ops channel_sender_ops = {send_confirm, send_return, end_wait};

static struct message *take_message(struct channel *channel)
{
    struct message *message = channel->incoming.message;
    if (message)
        channel->connection->base.incoming_size -= message_data_size(message);
    channel->incoming.message = NULL;
    channel->incoming.state = CONTENT_NONE;
    return message;
}

static bool accept_message(struct channel *channel, struct message *message, bool mandatory, struct error *err);

static void accept_permitted(struct channel *channel, struct channel_wait *wait)
{
    struct error err;
    if (!accept_message(channel, take_message(channel), channel->incoming.mandatory, &err))
        channel_fail(channel, &err, BASIC_PUBLISH);
}

/* Keeps the message, in case a back end has to be asked first. */
static bool publish_or_wait(struct channel *channel, struct message *message, bool mandatory, struct error *err)
{
    channel_client(channel)->session_began = channel->began;
    bool ok = sender_publish(&channel->sender, message_hold(message), mandatory, err);
    if (ok || err->code != ERROR_PENDING) {
        message_release(message);
        return ok;
    }
    channel->incoming.message = message;
    channel->incoming.mandatory = mandatory;
    channel->connection->base.incoming_size += message_data_size(message);
    channel_await_access(channel, accept_permitted);
    return true;
}

/* Takes over the reference to `message`. */
static bool accept_message(struct channel *channel, struct message *message, bool mandatory, struct error *err)
{
    bool ok = client_may_wait(channel_client(channel)) ? publish_or_wait(channel, message, mandatory, err)
                                                       : sender_publish(&channel->sender, message, mandatory, err);
    if (sender_is_busy(&channel->sender)) {
        channel->no_wait = true;
        channel_wait(channel, NULL);
    }
    return ok;
}

static bool check_size(const struct amqp_connection *connection, uint64_t size, struct error *err)
{
    uint64_t limit = connection->options->max_message_size;
    if (size > limit)
        return error_set(err, ERROR_INVALID, "message size %" PRIu64 " is larger than configured max size %" PRIu64,
                         size, limit);
    return connection_check_incoming(&connection->base, err);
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
    struct incoming_content *incoming = &channel->incoming;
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
    channel->connection->base.incoming_size += message_data_size(incoming->message);
    connection_hold_publisher(&channel->connection->base);
    return true;
}

static bool receive_body(struct incoming_content *incoming, struct frame frame, struct error *err)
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
    struct incoming_content *incoming = &channel->incoming;
    bool ok = incoming->state == CONTENT_AWAITING_HEADER ? receive_header(channel, frame, err)
                                                         : receive_body(incoming, frame, err);
    return ok && (incoming->filled < incoming->message->body_size ||
                  accept_message(channel, take_message(channel), incoming->mandatory, err));
}

/* The three frames of a publish whose body fits one. Returns false for anything else, faults included. */
static bool scan_publish(struct scanner *in, const struct channel *channel, struct message_parts *parts, uint8_t *flags)
{
    struct frame wanted = {FRAME_METHOD, channel->number, {.size = channel->connection->base.frame_max}};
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
    struct message_parts parts; /* An initializer of this size would take a slow string instruction. */
    parts.bcc = parts.envelope = (struct bytes){0};
    struct properties properties;
    struct error err;
    uint8_t flags;
    if (!connection_may_publish(&channel->connection->base) || !scan_publish(&in, channel, &parts, &flags) ||
        !check_size(channel->connection, parts.body.size, &err) ||
        !check_properties(parts.properties, &properties, &err))
        return 0;
    if (!accept_message(channel, message_create_decoded(&parts, &properties), flags & MANDATORY, &err))
        channel_fail(channel, &err, BASIC_PUBLISH);
    return input.size - in.rest.size;
}

void content_close(struct channel *channel)
{
    message_release(take_message(channel));
    buffer_free(&channel->incoming.names);
}

/* ---- Confirm mode and transactions ---- */

bool handle_confirm_select(struct channel *channel, struct scanner *in, struct error *err)
{
    if (channel->sender.transaction)
        return error_set(err, ERROR_INVALID, "cannot switch from tx to confirm mode");
    if (!channel->sender.tracker)
        sender_enable_confirms(&channel->sender);
    channel->no_wait = scan_u8(in) & 1;
    return channel_reply(channel, NULL);
}

bool handle_tx_select(struct channel *channel, struct scanner *in, struct error *err)
{
    if (channel->sender.tracker && !channel->sender.transaction)
        return error_set(err, ERROR_INVALID, "cannot switch from confirm to tx mode");
    if (!channel->sender.transaction)
        transaction_open(&channel->sender, &channel->receiver);
    return channel_reply(channel, NULL);
}

static bool check_transactional(const struct channel *channel, struct error *err)
{
    return channel->sender.transaction || error_set(err, ERROR_INVALID, "channel is not transactional");
}

bool handle_tx_commit(struct channel *channel, struct scanner *in, struct error *err)
{
    return check_transactional(channel, err) &&
           transaction_commit(channel->sender.transaction, channel_wait(channel, NULL));
}

bool handle_tx_rollback(struct channel *channel, struct scanner *in, struct error *err)
{
    if (!check_transactional(channel, err))
        return false;
    /* Undoing settlements takes a look at every delivery, so other clients get a turn before the next rollback. */
    if (transaction_settlement_count(channel->sender.transaction))
        loop_yield(channel->connection->base.loop, &channel_wait(channel, NULL)->done);
    else
        channel_reply(channel, NULL);
    transaction_roll_back(channel->sender.transaction);
    return true;
}
