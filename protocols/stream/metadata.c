/* Which streams and super streams there are, and where. */
#include "broker/ops/super_stream.h"
#include "protocols/stream/connection.h"

enum { NO_BROKER = 0xFFFF };

/* ---- Creating and deleting ---- */

static void finish_change(struct stream_connection *connection)
{
    const struct request *request = &connection->query.request;
    stream_reply(connection, request_failed(request) ? stream_refusal(connection, &request->err) : CODE_OK);
}

static void answer_change(struct stream_connection *connection, bool started)
{
    if (started)
        stream_await(connection, finish_change);
    else
        stream_refuse(connection, &connection->query.request.err);
}

static bool scan_arguments(struct scanner *in, struct buffer *arguments, struct error *err)
{
    for (uint32_t left = scan_u32(in); left > 0; left--) {
        struct bytes key = wire_scan_string(in);
        if (!settings_add_stream_argument(arguments, key, wire_scan_string(in), err))
            return false;
    }
    return true;
}

void serve_create(struct stream_connection *connection, struct scanner *in)
{
    struct request *request = &connection->query.request;
    struct bytes name = wire_scan_string(in);
    struct buffer arguments = {0};
    answer_change(connection,
                  scan_arguments(in, &arguments, &request->err) &&
                      broker_create_stream(&connection->base.client, name, buffer_bytes(&arguments), request));
    buffer_free(&arguments);
}

void serve_delete(struct stream_connection *connection, struct scanner *in)
{
    answer_change(connection,
                  broker_delete_stream(&connection->base.client, wire_scan_string(in), &connection->query.request));
}

void serve_create_super_stream(struct stream_connection *connection, struct scanner *in)
{
    struct request *request = &connection->query.request;
    struct super_stream_spec spec = {.name = wire_scan_string(in)};
    struct buffer arguments = {0};
    spec.partitions = wire_scan_list(in);
    spec.binding_keys = wire_scan_list(in);
    bool valid = scan_arguments(in, &arguments, &request->err);
    spec.arguments = buffer_bytes(&arguments);
    answer_change(connection, valid && broker_create_super_stream(&connection->base.client, &spec, request));
    buffer_free(&arguments);
    ring_free(&spec.partitions);
    ring_free(&spec.binding_keys);
}

void serve_delete_super_stream(struct stream_connection *connection, struct scanner *in)
{
    answer_change(connection, broker_delete_super_stream(&connection->base.client, wire_scan_string(in),
                                                         &connection->query.request));
}

/* ---- Partitions ---- */

static void reply_with_streams(struct stream_connection *connection, bool found, struct ring *streams)
{
    struct buffer *out = stream_output(connection);
    size_t frame = stream_begin_reply(connection, found ? CODE_OK : CODE_NO_STREAM);
    buffer_add_u32(out, streams->count);
    for (size_t i = 0; i < streams->count; i++)
        wire_add_string(out, (RING_AT(streams, struct declared_queue *, i))->identity.spec.name);
    buffer_end_long(out, frame);
    ring_free(streams);
}

void serve_route(struct stream_connection *connection, struct scanner *in)
{
    struct bytes key = wire_scan_string(in), name = wire_scan_string(in);
    struct ring streams = RING_OF(struct declared_queue *);
    struct error missing;
    reply_with_streams(connection, super_stream_route(connection->base.client.vhost, name, key, &streams, &missing),
                       &streams);
}

void serve_partitions(struct stream_connection *connection, struct scanner *in)
{
    struct ring streams = RING_OF(struct declared_queue *);
    struct error missing;
    reply_with_streams(connection,
                       super_stream_partitions(connection->base.client.vhost, wire_scan_string(in), &streams, &missing),
                       &streams);
}

/* ---- Metadata ---- */

/* An answer, as it is gathered. */
struct metadata {
    struct broker *broker;
    bool for_tls;
    struct members nodes; /* A node's place here is its reference. */
    struct buffer brokers, streams;
    bool lacks_leader;
};

/* NO_BROKER for a node that a client should not be sent to. */
static uint16_t refer_to(struct metadata *metadata, uint64_t id)
{
    size_t place = members_find(&metadata->nodes, id);
    if (place < metadata->nodes.count)
        return (uint16_t)place;
    const struct cluster_node *node = node_by_id(metadata->broker, id);
    if (!node || node_is_forgotten(node) || !node_is_available(metadata->broker, node))
        return NO_BROKER;
    struct stream_endpoint endpoint = node_stream_endpoint(node, metadata->for_tls);
    if (endpoint.port == 0)
        return NO_BROKER;
    members_put(&metadata->nodes, id, true);
    buffer_add_u16(&metadata->brokers, (uint16_t)place);
    wire_add_string(&metadata->brokers, endpoint.host);
    buffer_add_u32(&metadata->brokers, endpoint.port);
    return (uint16_t)place;
}

static void add_members(struct metadata *metadata, const struct declared_queue *stream)
{
    struct members members = stream ? placement_of(stream).members : (struct members){0};
    uint16_t leader = stream ? refer_to(metadata, stream->leader) : NO_BROKER, replicas[MEMBERS_MAX];
    uint32_t count = 0;
    for (size_t i = 0; i < members.count; i++) {
        uint16_t replica = members_votes(&members, i) ? refer_to(metadata, member_node(members.ids[i])) : NO_BROKER;
        if (replica != NO_BROKER && replica != leader)
            replicas[count++] = replica;
    }
    metadata->lacks_leader |= stream && leader == NO_BROKER;
    buffer_add_u16(&metadata->streams, leader);
    buffer_add_u32(&metadata->streams, count);
    for (size_t i = 0; i < count; i++)
        buffer_add_u16(&metadata->streams, replicas[i]);
}

static void send_metadata(struct stream_connection *connection, const struct metadata *metadata)
{
    struct buffer *out = stream_output(connection);
    size_t frame = wire_begin(out, KEY_METADATA | KEY_RESPONSE, 1);
    buffer_add_u32(out, connection->correlation);
    buffer_add_u32(out, metadata->nodes.count);
    buffer_add(out, buffer_bytes(&metadata->brokers));
    buffer_add(out, buffer_bytes(&metadata->streams));
    buffer_end_long(out, frame);
}

void serve_metadata(struct stream_connection *connection, struct scanner *in)
{
    struct metadata metadata = {.broker = connection->base.set->broker, .for_tls = connection->base.link->is_tls};
    uint32_t count = scan_u32(in);
    buffer_add_u32(&metadata.streams, count);
    for (; count > 0; count--) {
        struct bytes name = wire_scan_string(in);
        const struct declared_queue *stream = stream_find(connection->base.client.vhost, name);
        wire_add_string(&metadata.streams, name);
        buffer_add_u16(&metadata.streams, stream ? CODE_OK : CODE_NO_STREAM);
        add_members(&metadata, stream);
    }
    /* An election is soon over, and some clients give up on a stream that has no leader. */
    if (!metadata.lacks_leader || !stream_await_leader(connection))
        send_metadata(connection, &metadata);
    buffer_free(&metadata.brokers);
    buffer_free(&metadata.streams);
}
