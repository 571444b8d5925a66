#include "bridges/amqp_client.h"

#include <inttypes.h>

#include "core/base/logger.h"

enum { CHANNEL = 1, FRAME_MAX_DEFAULT = 128 * 1024, REPLY_SUCCESS = 200, REPLY_NOT_FOUND = 404, CALL_TIME = 60000 };
enum { PASSIVE = 1, DURABLE = 2, EXCLUSIVE = 4, QUEUE_AUTO_DELETE = 8, EXCHANGE_AUTO_DELETE = 4, INTERNAL = 8 };

static struct amqp_client *client_of(struct outgoing *outgoing)
{
    return CONTAINER_OF(outgoing, struct amqp_client, outgoing);
}

static void send_on(struct amqp_client *client, uint16_t channel, enum method method,
                    const union method_argument *arguments)
{
    if (client->outgoing.link)
        frame_add_method(link_output(client->outgoing.link), channel, method, arguments);
}

/* ---- Calls ---- */

void amqp_client_send(struct amqp_client *client, enum method method, const union method_argument *arguments)
{
    send_on(client, CHANNEL, method, arguments);
}

static void update_deadline(struct amqp_client *client)
{
    client->outgoing.deadline = client->awaited ? worker_loop(client->outgoing.worker)->now + CALL_TIME : 0;
}

void amqp_client_call(struct amqp_client *client, enum method method, const union method_argument *arguments)
{
    if (!client->outgoing.link)
        return;
    send_on(client, CHANNEL, method, arguments);
    client->awaited++;
    update_deadline(client);
}

void amqp_client_declare_passively(struct amqp_client *client, enum destination_kind kind, struct bytes name)
{
    if (kind == DESTINATION_QUEUE)
        amqp_client_call(client, QUEUE_DECLARE, ARGUMENTS({0}, {.string = name}, {PASSIVE}, {.string = BYTES("")}));
    else
        amqp_client_call(
            client, EXCHANGE_DECLARE,
            ARGUMENTS({0}, {.string = name}, {.string = BYTES("direct")}, {PASSIVE}, {.string = BYTES("")}));
}

void amqp_client_probe(struct amqp_client *client, enum destination_kind kind, struct bytes name)
{
    client->is_probing = client->found = true;
    amqp_client_declare_passively(client, kind, name);
}

void amqp_client_declare_queue(struct amqp_client *client, const struct queue_spec *spec)
{
    unsigned flags =
        (spec->durable ? DURABLE : 0) | (spec->exclusive ? EXCLUSIVE : 0) | (spec->auto_delete ? QUEUE_AUTO_DELETE : 0);
    amqp_client_call(client, QUEUE_DECLARE,
                     ARGUMENTS({0}, {.string = spec->name}, {flags}, {.string = spec->arguments}));
}

void amqp_client_declare_exchange(struct amqp_client *client, const struct exchange_spec *spec, struct bytes type)
{
    unsigned flags = (spec->durable ? DURABLE : 0) | (spec->auto_delete ? EXCHANGE_AUTO_DELETE : 0) |
                     (spec->internal ? INTERNAL : 0);
    amqp_client_call(client, EXCHANGE_DECLARE,
                     ARGUMENTS({0}, {.string = spec->name}, {.string = type}, {flags}, {.string = spec->arguments}));
}

void amqp_client_bind_queue(struct amqp_client *client, struct bytes queue, struct bytes exchange, struct bytes key)
{
    amqp_client_call(
        client, QUEUE_BIND,
        ARGUMENTS({0}, {.string = queue}, {.string = exchange}, {.string = key}, {0}, {.string = BYTES("")}));
}

void amqp_client_publish(struct amqp_client *client, const struct message *message, bool mandatory)
{
    if (message->properties_size > frame_properties_max(client->frame_max)) {
        outgoing_fail(&client->outgoing, "the headers of a message exceed its frame_max of %" PRIu32,
                      client->frame_max);
        return;
    }
    send_on(
        client, CHANNEL, BASIC_PUBLISH,
        ARGUMENTS({0}, {.string = message_exchange(message)}, {.string = message_routing_key(message)}, {mandatory}));
    frame_add_content(link_output(client->outgoing.link), CHANNEL, message, client->frame_max);
}

/* ---- The handshake ---- */

static void describe_client(const struct amqp_client *client, struct buffer *out)
{
    static const char *const capabilities[] = {"publisher_confirms", "basic.nack", "consumer_cancel_notify",
                                               "connection.blocked", "authentication_failure_close"};
    const struct worker *worker = client->outgoing.worker;
    size_t nested = table_begin(out, BYTES("capabilities"), FIELD_TABLE);
    for (size_t i = 0; i < LENGTH(capabilities); i++)
        table_add_boolean(out, bytes_of(capabilities[i]), true);
    buffer_end_long(out, nested);
    table_add_string(out, BYTES("product"), BYTES("Leveret"));
    table_add_string(out, BYTES("version"), BYTES(LEVERET_VERSION));
    nested = table_begin(out, BYTES("connection_name"), FIELD_STRING);
    buffer_format(out, "Leveret %s %.*s", worker->ops->kind, BYTES_ARGS(worker->name));
    buffer_end_long(out, nested);
}

static void answer_start(struct amqp_client *client, struct scanner *in)
{
    const struct uri *uri = outgoing_uri(&client->outgoing);
    struct buffer properties = {0}, response = {0};
    scan_u16(in);
    client->cluster_name = name_copy(table_string(scan_long(in), BYTES("cluster_name")));
    describe_client(client, &properties);
    buffer_add_u8(&response, 0);
    buffer_add(&response, uri->user.size ? uri->user : BYTES("guest"));
    buffer_add_u8(&response, 0);
    buffer_add(&response, uri->user.size ? uri->password : BYTES("guest"));
    bool is_external = uri->logs_in_by_certificate && !uri_is_local(uri);
    send_on(client, 0, CONNECTION_START_OK,
            ARGUMENTS({.string = buffer_bytes(&properties)},
                      {.string = is_external ? BYTES("EXTERNAL") : BYTES("PLAIN")},
                      {.string = is_external ? BYTES("") : buffer_bytes(&response)}, {.string = BYTES("en_US")}));
    buffer_free(&properties);
    buffer_free(&response);
    client->expected = CONNECTION_TUNE;
}

static void answer_tune(struct amqp_client *client, struct scanner *in)
{
    const struct uri *uri = outgoing_uri(&client->outgoing);
    scan_u16(in);
    uint32_t offered = scan_u32(in), wanted = uri->frame_max ? uri->frame_max : UINT32_MAX;
    client->frame_max = MAX(MIN(MIN(offered ? offered : FRAME_MAX_DEFAULT, wanted), 8 * MIB), FRAME_MAX_LOWEST / 2);
    client->outgoing.heartbeat = uri_is_local(uri) ? 0 : uri->heartbeat;
    send_on(client, 0, CONNECTION_TUNE_OK, ARGUMENTS({CHANNEL}, {client->frame_max}, {client->outgoing.heartbeat}));
    send_on(client, 0, CONNECTION_OPEN, ARGUMENTS({.string = uri->vhost}, {.string = BYTES("")}, {0}));
    client->expected = CONNECTION_OPEN_OK;
}

static void open_channel(struct amqp_client *client)
{
    client->expected = METHOD_NONE;
    client->awaited = 0;
    amqp_client_call(client, CHANNEL_OPEN, ARGUMENTS({.string = BYTES("")}));
}

/* ---- Methods ---- */

static void take_close(struct amqp_client *client, enum method method, struct scanner *in)
{
    uint16_t code = scan_u16(in);
    struct bytes text = scan_short(in);
    if (method == CHANNEL_CLOSE && code == REPLY_NOT_FOUND && client->is_probing) {
        client->is_probing = client->found = false;
        send_on(client, CHANNEL, CHANNEL_CLOSE_OK, NULL);
        open_channel(client);
        return;
    }
    if (method == CHANNEL_CLOSE)
        send_on(client, 0, CONNECTION_CLOSE, ARGUMENTS({REPLY_SUCCESS}, {.string = BYTES("")}, {0}, {0}));
    else
        send_on(client, 0, CONNECTION_CLOSE_OK, NULL);
    outgoing_fail(&client->outgoing, "%u %.*s", code, BYTES_ARGS(text));
}

static void take_answer(struct amqp_client *client, enum method method, struct scanner *in)
{
    if (client->awaited == 0) {
        outgoing_fail(&client->outgoing, "it has sent the method %u.%u out of turn", method >> 16, method & UINT16_MAX);
        return;
    }
    if (method == QUEUE_DECLARE_OK) {
        client->queue = name_copy(scan_short(in));
        client->message_count = scan_u32(in);
        client->consumer_count = scan_u32(in);
    }
    client->awaited--;
    client->is_probing = false;
    update_deadline(client);
    if (client->awaited == 0)
        client->ops->idle(client);
}

static void begin_message(struct amqp_client *client, enum method method, struct scanner *in)
{
    if (method == BASIC_RETURN)
        scan_u16(in);
    scan_short(in);
    client->tag = method == BASIC_RETURN ? 0 : scan_u64(in);
    client->redelivered = method == BASIC_DELIVER && (scan_u8(in) & 1);
    client->names.size = 0;
    buffer_add(&client->names, in->rest);
    client->next_frame = FRAME_HEADER;
}

static void take_method(struct amqp_client *client, enum method method, struct scanner *in)
{
    if (method == CONNECTION_CLOSE || method == CHANNEL_CLOSE) {
        take_close(client, method, in);
    } else if (client->expected && method != client->expected) {
        outgoing_fail(&client->outgoing, "it has sent a method out of turn during the handshake");
    } else if (client->expected == CONNECTION_START) {
        answer_start(client, in);
    } else if (client->expected == CONNECTION_TUNE) {
        answer_tune(client, in);
    } else if (client->expected) {
        open_channel(client);
    } else if (method == BASIC_DELIVER || method == BASIC_RETURN) {
        begin_message(client, method, in);
    } else if (method == BASIC_ACK || method == BASIC_NACK) {
        uint64_t number = scan_u64(in);
        client->ops->confirmed(client, number, scan_u8(in) & 1, method == BASIC_ACK);
    } else if (method == CONNECTION_BLOCKED || method == CONNECTION_UNBLOCKED) {
        client->is_blocked = method == CONNECTION_BLOCKED;
        client->ops->writable(client);
    } else if (method == BASIC_CANCEL) {
        outgoing_fail(&client->outgoing, "it has cancelled the consumer, as it does when the queue is deleted");
    } else {
        take_answer(client, method, in);
    }
}

/* ---- Content ---- */

static bool take_header(struct amqp_client *client, struct bytes payload, struct error *err)
{
    const struct worker *worker = client->outgoing.worker;
    struct scanner in = scanner_of(payload), names = scanner_of(buffer_bytes(&client->names));
    scan_u32(&in);
    uint64_t size = scan_u64(&in), limit = worker->bridges->host->amqp->options.max_message_size;
    struct properties properties;
    if (in.failed || !properties_decode(&properties, in.rest))
        return error_set(err, ERROR_BAD_FRAME, "the properties of a message cannot be decoded");
    if (!method_check_table(properties_get(&properties, PROPERTY_HEADERS), err))
        return false;
    if (size > limit) {
        error_format(&client->outgoing.failure, ERROR_INVALID,
                     "the next message has %" PRIu64 " bytes, which is over max_message_size", size);
        logger_error("%s '%.*s' has stopped: %s", worker->ops->kind, BYTES_ARGS(worker->name),
                     client->outgoing.failure.text);
        client->is_oversized = true;
        outgoing_set_paused(&client->outgoing, true);
        return true;
    }
    struct message_parts parts = {.properties = in.rest, .body.size = size};
    parts.exchange = scan_short(&names);
    parts.routing_key = scan_short(&names);
    client->message = message_create_decoded(&parts, &properties);
    client->filled = 0;
    client->next_frame = FRAME_BODY;
    return true;
}

static bool take_body(struct amqp_client *client, struct bytes payload, struct error *err)
{
    if (payload.size > client->message->body_size - client->filled)
        return error_set(err, ERROR_BAD_FRAME, "the body of a message is longer than its header says");
    put_bytes(message_body_space(client->message) + client->filled, payload);
    client->filled += payload.size;
    return true;
}

static bool take_frame(struct amqp_client *client, struct frame frame, struct error *err)
{
    if (frame.type == FRAME_HEARTBEAT)
        return true;
    /* A method of the connection may come between the frames of a message. */
    if (frame.channel > CHANNEL || frame.type != (frame.channel ? client->next_frame : FRAME_METHOD))
        return error_set(err, ERROR_UNEXPECTED_FRAME, "it has sent a frame out of turn");
    if (frame.type == FRAME_METHOD) {
        enum method method;
        struct scanner in;
        if (!method_decode(frame.payload, &method, &in, err))
            return false;
        if ((method >> 16 == CONNECTION_START >> 16) != (frame.channel == 0))
            return error_set(err, ERROR_UNEXPECTED_FRAME, "it has sent a method on the wrong channel");
        take_method(client, method, &in);
        return true;
    }
    if (!(frame.type == FRAME_HEADER ? take_header : take_body)(client, frame.payload, err))
        return false;
    struct message *message = client->message;
    if (message && client->filled == message->body_size) {
        client->message = NULL;
        client->next_frame = FRAME_METHOD;
        client->ops->received(client, message, client->tag, client->redelivered);
    }
    return true;
}

/* ---- As an outgoing connection ---- */

static size_t receive(struct outgoing *outgoing, struct bytes input)
{
    struct amqp_client *client = client_of(outgoing);
    struct error err;
    if (input.size < FRAME_HEADER_SIZE)
        return 0;
    struct frame frame = frame_at(input.data);
    /* RabbitMQ sends a message's headers in one frame, whatever their size. */
    if (frame.payload.size > MAX(client->frame_max, FRAME_MAX_DEFAULT))
        outgoing_fail(outgoing, client->expected ? "it does not speak AMQP 0-9-1" : "it has sent too large a frame");
    else if (input.size < frame.payload.size + FRAME_OVERHEAD)
        return 0;
    else if (frame.payload.data[frame.payload.size] != FRAME_END)
        outgoing_fail(outgoing, "it has sent a malformed frame");
    else if (!take_frame(client, frame, &err))
        outgoing_fail(outgoing, "%s", err.text);
    return MIN(frame.payload.size + FRAME_OVERHEAD, input.size);
}

static void connected(struct outgoing *outgoing)
{
    client_of(outgoing)->expected = CONNECTION_START;
    client_of(outgoing)->next_frame = FRAME_METHOD;
    buffer_add(link_output(outgoing->link), BYTES("AMQP\0\0\x09\x01"));
}

static void drained(struct outgoing *outgoing)
{
    client_of(outgoing)->ops->writable(client_of(outgoing));
}

static void lost(struct outgoing *outgoing)
{
    struct amqp_client *client = client_of(outgoing);
    message_release(client->message);
    client->message = NULL;
    client->awaited = 0;
    client->is_probing = client->is_blocked = client->is_oversized = false;
    client->ops->lost(client);
}

void amqp_client_init(struct amqp_client *client, const struct amqp_client_ops *ops, struct worker *worker,
                      const char *role)
{
    static const struct outgoing_ops outgoing_ops = {connected, receive, frame_add_heartbeat, drained, lost};
    *client = (struct amqp_client){.ops = ops};
    outgoing_init(&client->outgoing, &outgoing_ops, worker, role);
}

/* Tells the peer, if it is connected. */
static void amqp_client_disconnect(struct amqp_client *client)
{
    if (!client->expected)
        send_on(client, 0, CONNECTION_CLOSE, ARGUMENTS({REPLY_SUCCESS}, {.string = BYTES("Goodbye")}, {0}, {0}));
    outgoing_disconnect(&client->outgoing);
}

void amqp_client_free(struct amqp_client *client)
{
    amqp_client_disconnect(client);
    outgoing_free(&client->outgoing);
    buffer_free(&client->names);
}
