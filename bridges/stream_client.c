#include "bridges/stream_client.h"

#include "protocols/stream/wire.h"

enum { SUBSCRIPTION_ID = 0, CORRELATION_ID = 1, HANDSHAKE_FRAME_MAX = 64 * 1024 };

/* A chunk is delivered whole, whatever size of frame has been agreed on. */
#define FRAME_MAX (128 * MIB)

static struct stream_client *client_of(struct outgoing *outgoing)
{
    return CONTAINER_OF(outgoing, struct stream_client, outgoing);
}

static struct buffer *output(struct stream_client *client)
{
    return link_output(client->outgoing.link);
}

static uint32_t bit_of(unsigned key)
{
    return key == KEY_LIST_TRACKING ? 1 : key <= KEY_STREAM_STATS && key > 0 ? UINT32_C(1) << key : 0;
}

/* ---- Asking ---- */

static void renew_deadline(struct stream_client *client)
{
    struct outgoing *outgoing = &client->outgoing;
    outgoing->deadline =
        client->awaited ? worker_loop(outgoing->worker)->now + outgoing_uri(outgoing)->connection_timeout : 0;
}

static size_t begin_request(struct stream_client *client, enum stream_key key)
{
    client->awaited |= bit_of(key);
    if (!client->outgoing.deadline)
        renew_deadline(client);
    size_t frame = wire_begin(output(client), key, 1);
    buffer_add_u32(output(client), CORRELATION_ID);
    return frame;
}

static void add_pair(struct buffer *out, struct bytes key, struct bytes value)
{
    wire_add_string(out, key);
    wire_add_string(out, value);
}

static bool ask_about(struct stream_client *client, enum stream_key key, struct bytes name)
{
    if (client->awaited & bit_of(key))
        return false;
    size_t frame = begin_request(client, key);
    if (key == KEY_METADATA)
        buffer_add_u32(output(client), 1);
    wire_add_string(output(client), name);
    buffer_end_long(output(client), frame);
    return true;
}

bool stream_client_ask_extent(struct stream_client *client)
{
    return ask_about(client, KEY_STREAM_STATS, client->stream);
}

bool stream_client_ask_tracking(struct stream_client *client)
{
    return ask_about(client, KEY_LIST_TRACKING, client->stream);
}

/* RabbitMQ is asked for its chunks of stored offsets too. Its end could not be recognised without them. */
void stream_client_subscribe(struct stream_client *client, struct stream_start start)
{
    size_t frame = begin_request(client, KEY_SUBSCRIBE);
    struct buffer *out = output(client);
    buffer_add_u8(out, SUBSCRIPTION_ID);
    wire_add_string(out, client->stream);
    buffer_add_u16(out, (uint16_t)start.kind);
    if (start.kind >= START_OFFSET)
        buffer_add_u64(out, start.value);
    buffer_add_u16(out, 1);
    buffer_add_u32(out, 1);
    if (client->has_extensions)
        add_pair(out, COPY_PROPERTY, BYTES("true"));
    else
        add_pair(out, BYTES("chunk_selector"), BYTES("all"));
    buffer_end_long(out, frame);
}

void stream_client_grant(struct stream_client *client, uint16_t credit)
{
    struct buffer *out = output(client);
    size_t frame = wire_begin(out, KEY_CREDIT, 1);
    buffer_add_u8(out, SUBSCRIPTION_ID);
    buffer_add_u16(out, credit);
    buffer_end_long(out, frame);
}

/* ---- The handshake ---- */

static void on_connected(struct outgoing *outgoing)
{
    struct stream_client *client = client_of(outgoing);
    const struct worker *worker = outgoing->worker;
    char *name = xformat("%s %.*s", worker->ops->kind, BYTES_ARGS(worker->name));
    size_t frame = begin_request(client, KEY_PEER_PROPERTIES);
    struct buffer *out = output(client);
    buffer_add_u32(out, 3);
    add_pair(out, BYTES("product"), BYTES("Leveret"));
    add_pair(out, BYTES("connection_name"), bytes_of(name));
    add_pair(out, COPY_PROPERTY, BYTES("true"));
    buffer_end_long(out, frame);
    free(name);
}

static void take_properties(struct stream_client *client, struct scanner *in)
{
    struct bytes properties = wire_scan_map(in);
    client->has_extensions = table_string(properties, COPY_PROPERTY).size > 0;
    bytes_free(properties);
    size_t frame = begin_request(client, KEY_SASL_HANDSHAKE);
    buffer_end_long(output(client), frame);
}

static void log_in(struct stream_client *client)
{
    const struct uri *uri = outgoing_uri(&client->outgoing);
    size_t frame = begin_request(client, KEY_SASL_AUTHENTICATE);
    struct buffer *out = output(client);
    wire_add_string(out, uri->logs_in_by_certificate ? BYTES("EXTERNAL") : BYTES("PLAIN"));
    size_t response = buffer_begin_long(out);
    if (!uri->logs_in_by_certificate) {
        buffer_add_u8(out, 0);
        buffer_add(out, uri->user.data ? uri->user : BYTES("guest"));
        buffer_add_u8(out, 0);
        buffer_add(out, uri->user.data ? uri->password : BYTES("guest"));
    }
    buffer_end_long(out, response);
    buffer_end_long(out, frame);
    client->awaited |= bit_of(KEY_TUNE);
}

static void tune(struct stream_client *client, struct scanner *in)
{
    const struct uri *uri = outgoing_uri(&client->outgoing);
    struct buffer *out = output(client);
    size_t frame = wire_begin(out, KEY_TUNE | KEY_RESPONSE, 1);
    buffer_add_u32(out, scan_u32(in));
    buffer_add_u32(out, uri->heartbeat);
    buffer_end_long(out, frame);
    client->outgoing.heartbeat = uri->heartbeat;
    client->awaited &= ~bit_of(KEY_TUNE);
    ask_about(client, KEY_OPEN, uri->vhost);
}

/* ---- Finding a replica ---- */

static void end_redirection(struct stream_client *client)
{
    if (!client->redirected)
        return;
    bytes_free(client->redirected->host);
    client->redirected->host = client->given_host;
    client->redirected->port = client->given_port;
    client->redirected = NULL;
}

void stream_client_connect(struct stream_client *client)
{
    if (!client->outgoing.link && !client->outgoing.dial.state)
        end_redirection(client);
    outgoing_connect(&client->outgoing);
}

static void redirect(struct stream_client *client, struct bytes host, uint16_t port)
{
    struct outgoing *outgoing = &client->outgoing;
    struct uri *uri = client->redirected = (struct uri *)outgoing_uri(outgoing);
    client->given_host = uri->host;
    client->given_port = uri->port;
    uri->host = bytes_copy(host);
    uri->port = port;
    outgoing_disconnect(outgoing);
    /* The next attempt takes the same URI of the list. */
    outgoing->attempts--;
    outgoing_connect(outgoing);
}

/* The answer lists only nodes that have a replica. Successive failures lead to each of them in turn. */
static void take_metadata(struct stream_client *client, struct scanner *in)
{
    uint32_t count = scan_u32(in), port = 0;
    struct bytes host = {0};
    for (uint32_t i = 0; count && i <= client->outgoing.failures % count && !in->failed; i++) {
        scan_u16(in);
        host = wire_scan_string(in);
        port = scan_u32(in);
    }
    if (in->failed || host.size == 0 || host.size > UINT8_MAX || memchr(host.data, 0, host.size) || port > UINT16_MAX)
        outgoing_fail(&client->outgoing, "no replica of stream '%.*s' is available", BYTES_ARGS(client->stream));
    else
        redirect(client, host, (uint16_t)port);
}

/* ---- Receiving ---- */

static void take_statistics(struct stream_client *client, struct scanner *in)
{
    struct range offsets = {0};
    for (uint32_t left = scan_u32(in); left > 0 && !in->failed; left--) {
        struct bytes key = wire_scan_string(in);
        uint64_t value = scan_u64(in);
        if (value > INT64_MAX)
            continue;
        if (bytes_equal(key, BYTES("first_chunk_id")))
            offsets.first = value;
        else if (bytes_equal(key, BYTES("committed_chunk_id")) || bytes_equal(key, BYTES("committed_offset")))
            offsets.end = MAX(offsets.end, value + 1);
    }
    if (!in->failed)
        client->ops->extent(client, offsets);
}

static void take_refusal(struct stream_client *client, unsigned key, uint16_t code)
{
    struct outgoing *outgoing = &client->outgoing;
    client->is_missing = code == CODE_NO_STREAM;
    if (key == KEY_SUBSCRIBE && code == CODE_NOT_AVAILABLE && !client->redirected)
        ask_about(client, KEY_METADATA, client->stream);
    else if (key == KEY_SASL_AUTHENTICATE)
        outgoing_fail(outgoing, "it refuses the login");
    else if (key == KEY_OPEN)
        outgoing_fail(outgoing, "it refuses access to the vhost");
    else if (code == CODE_NO_STREAM)
        outgoing_fail(outgoing, "it has no stream '%.*s'", BYTES_ARGS(client->stream));
    else if (code == CODE_ACCESS_REFUSED)
        outgoing_fail(outgoing, "it refuses access to stream '%.*s'", BYTES_ARGS(client->stream));
    else if (code == CODE_NOT_AVAILABLE)
        outgoing_fail(outgoing, "stream '%.*s' is not available there", BYTES_ARGS(client->stream));
    else
        outgoing_fail(outgoing, "it refuses command %u with code %u", key, code);
}

static void take_answer(struct stream_client *client, unsigned key, struct scanner *in)
{
    scan_u32(in);
    uint16_t code = key == KEY_METADATA ? CODE_OK : scan_u16(in);
    if (in->failed)
        return;
    client->awaited &= ~bit_of(key);
    if (code != CODE_OK) {
        take_refusal(client, key, code);
    } else if (key == KEY_PEER_PROPERTIES) {
        take_properties(client, in);
    } else if (key == KEY_SASL_HANDSHAKE) {
        log_in(client);
    } else if (key == KEY_OPEN) {
        client->ops->opened(client);
    } else if (key == KEY_SUBSCRIBE) {
        client->is_subscribed = true;
        client->is_missing = false;
    } else if (key == KEY_METADATA) {
        take_metadata(client, in);
    } else if (key == KEY_STREAM_STATS) {
        take_statistics(client, in);
    } else if (key == KEY_LIST_TRACKING) {
        client->ops->tracking(client, in->rest);
    }
}

static void take_chunk(struct stream_client *client, struct scanner *in)
{
    struct bytes data;
    scan_u8(in);
    struct chunk chunk = chunk_scan_delivered(in->rest, client->has_extensions, &data);
    if (chunk.malformed)
        outgoing_fail(&client->outgoing, "it has sent a chunk that is malformed or fails its checksum");
    else
        client->ops->chunk(client, &chunk, data);
}

static void take_frame(struct stream_client *client, struct scanner *in)
{
    unsigned key = scan_u16(in), answered = key & (KEY_RESPONSE - 1);
    scan_u16(in);
    if (key == KEY_DELIVER && client->is_subscribed)
        take_chunk(client, in);
    else if (answered == KEY_TUNE && client->awaited & bit_of(KEY_TUNE))
        tune(client, in);
    else if (key & KEY_RESPONSE && client->awaited & bit_of(answered))
        take_answer(client, answered, in);
    else if (key == KEY_METADATA_UPDATE)
        outgoing_fail(&client->outgoing, "stream '%.*s' has been deleted or moved", BYTES_ARGS(client->stream));
    else if (key == KEY_CLOSE)
        outgoing_fail(&client->outgoing, "it has closed the connection");
    else if (key != KEY_HEARTBEAT)
        outgoing_fail(&client->outgoing, "it has sent an unexpected frame, of key 0x%04x", key);
    if (client->outgoing.link && in->failed)
        outgoing_fail(&client->outgoing, "it has sent a malformed frame, of key 0x%04x", key);
    else if (client->outgoing.link && key != KEY_HEARTBEAT)
        renew_deadline(client);
}

static size_t receive(struct outgoing *outgoing, struct bytes input)
{
    struct stream_client *client = client_of(outgoing);
    struct scanner in = scanner_of(input);
    size_t size = scan_u32(&in);
    if (size > (client->is_subscribed ? FRAME_MAX : HANDSHAKE_FRAME_MAX))
        outgoing_fail(outgoing, "it has sent a frame that is too large, or does not speak the stream protocol");
    struct scanner frame = scanner_of(scan_bytes(&in, size));
    if (in.failed || !outgoing->link)
        return 0;
    take_frame(client, &frame);
    return sizeof(uint32_t) + size;
}

/* ---- As an outgoing connection ---- */

static void add_heartbeat(struct buffer *out)
{
    buffer_end_long(out, wire_begin(out, KEY_HEARTBEAT, 1));
}

/* A user that waits for room tries again at its next tick. */
static void on_drained(struct outgoing *outgoing)
{
}

static void on_lost(struct outgoing *outgoing)
{
    struct stream_client *client = client_of(outgoing);
    client->is_subscribed = false;
    client->awaited = 0;
    client->ops->lost(client);
}

void stream_client_init(struct stream_client *client, const struct stream_client_ops *ops, struct worker *worker)
{
    static const struct outgoing_ops outgoing_ops = {on_connected, receive, add_heartbeat, on_drained, on_lost};
    *client = (struct stream_client){.ops = ops};
    outgoing_init(&client->outgoing, &outgoing_ops, worker, "source");
}

void stream_client_free(struct stream_client *client)
{
    outgoing_disconnect(&client->outgoing);
    end_redirection(client);
    outgoing_free(&client->outgoing);
}
