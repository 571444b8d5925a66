/* The table of what a client may send, and when. */
#include "core/base/logger.h"
#include "protocols/stream/connection.h"

#define DURING(state) (1U << (state))
#define ALWAYS (~0U)

struct stream_command {
    const char *name;
    command_handler *serve;
    const char *layout; /* For wire_check(). */
    bool one_way;       /* The frame has no correlation id. */
    bool may_answer;    /* Its key may have KEY_RESPONSE. */
    bool unlisted;      /* Left out of ExchangeCommandVersions, as in RabbitMQ. */
    unsigned states;    /* Zero for STREAM_RUNNING alone. */
    uint16_t later_versions;
};

static command_handler serve_command_versions, serve_heartbeat;

static const struct stream_command commands[KEY_COUNT] = {
    [KEY_DECLARE_PUBLISHER] = {"DeclarePublisher", serve_declare_publisher, .layout = "1ss"},
    [KEY_PUBLISH] = {"Publish", serve_publish, "14", .one_way = true, .later_versions = 1},
    [KEY_QUERY_SEQUENCE] = {"QueryPublisherSequence", serve_query, .layout = "ss"},
    [KEY_DELETE_PUBLISHER] = {"DeletePublisher", serve_delete_publisher, .layout = "1"},
    [KEY_SUBSCRIBE] = {"Subscribe", serve_subscribe, .layout = "1so2?m"},
    [KEY_CREDIT] = {"Credit", serve_credit, "12", .one_way = true},
    [KEY_STORE_OFFSET] = {"StoreOffset", serve_store_offset, "ss8", .one_way = true},
    [KEY_QUERY_OFFSET] = {"QueryOffset", serve_query, .layout = "ss"},
    [KEY_UNSUBSCRIBE] = {"Unsubscribe", serve_unsubscribe, .layout = "1"},
    [KEY_CREATE] = {"Create", serve_create, .layout = "sm"},
    [KEY_DELETE] = {"Delete", serve_delete, .layout = "s"},
    [KEY_METADATA] = {"Metadata", serve_metadata, .layout = "l"},
    [KEY_PEER_PROPERTIES] = {"PeerProperties", serve_peer_properties, "m", .unlisted = true,
                             .states = DURING(STREAM_HANDSHAKE)},
    [KEY_SASL_HANDSHAKE] = {"SaslHandshake", serve_sasl_handshake, "", .unlisted = true, .states = ALWAYS},
    [KEY_SASL_AUTHENTICATE] = {"SaslAuthenticate", serve_sasl_authenticate, "sb", .unlisted = true,
                               .states = DURING(STREAM_HANDSHAKE) | DURING(STREAM_RUNNING)},
    [KEY_TUNE] = {"Tune", serve_tune, "44", .one_way = true, .may_answer = true, .unlisted = true,
                  .states = DURING(STREAM_TUNING)},
    [KEY_OPEN] = {"Open", serve_open, "s", .unlisted = true, .states = DURING(STREAM_OPENING)},
    [KEY_CLOSE] = {"Close", serve_close, "2s", .states = ALWAYS},
    [KEY_HEARTBEAT] = {"Heartbeat", serve_heartbeat, "", .one_way = true, .states = ALWAYS},
    [KEY_ROUTE] = {"Route", serve_route, .layout = "ss"},
    [KEY_PARTITIONS] = {"Partitions", serve_partitions, .layout = "s"},
    [KEY_CONSUMER_UPDATE] = {"ConsumerUpdate", serve_consumer_update, "2o", .may_answer = true, .unlisted = true},
    [KEY_COMMAND_VERSIONS] = {"ExchangeCommandVersions", serve_command_versions, "v", .unlisted = true},
    [KEY_STREAM_STATS] = {"StreamStats", serve_query, .layout = "s"},
    [KEY_CREATE_SUPER_STREAM] = {"CreateSuperStream", serve_create_super_stream, .layout = "sllm"},
    [KEY_DELETE_SUPER_STREAM] = {"DeleteSuperStream", serve_delete_super_stream, .layout = "s"},
    [KEY_LIST_TRACKING] = {"ListTracking", serve_query, .layout = "s", .unlisted = true},
};

size_t stream_begin_reply(struct stream_connection *connection, enum stream_code code)
{
    stream_count_response(connection, code);
    struct buffer *out = stream_output(connection);
    size_t frame = wire_begin(out, connection->key | KEY_RESPONSE, 1);
    buffer_add_u32(out, connection->correlation);
    buffer_add_u16(out, (uint16_t)code);
    return frame;
}

void stream_reply(struct stream_connection *connection, enum stream_code code)
{
    buffer_end_long(stream_output(connection), stream_begin_reply(connection, code));
}

enum stream_code stream_refusal(const struct stream_connection *connection, const struct error *err)
{
    bool is_routine = (err->code == ERROR_NOT_FOUND && !commands[connection->key].one_way) || err->code == ERROR_EXISTS;
    if (!is_routine)
        logger_limited(LOGGER_WARNING, "%s refused on stream connection %s: %s", commands[connection->key].name,
                       link_name(connection->base.link).text, err->text);
    return wire_code_of(err);
}

void stream_refuse(struct stream_connection *connection, const struct error *err)
{
    if (connection_awaits_access(&connection->base, err))
        return;
    enum stream_code code = stream_refusal(connection, err);
    if (!commands[connection->key].one_way)
        stream_reply(connection, code);
}

static void serve_heartbeat(struct stream_connection *connection, struct scanner *in)
{
}

static bool is_listed(const struct stream_command *command)
{
    return command->serve && !command->unlisted;
}

static void serve_command_versions(struct stream_connection *connection, struct scanner *in)
{
    for (uint32_t left = scan_u32(in); left > 0; left--) {
        uint16_t key = scan_u16(in);
        scan_u16(in);
        if (scan_u16(in) >= 2 && key == KEY_DELIVER)
            connection->deliver_version = 2;
    }
    struct buffer *out = stream_output(connection);
    size_t frame = stream_begin_reply(connection, CODE_OK);
    uint32_t count = 0;
    for (size_t key = 0; key < KEY_COUNT; key++)
        count += is_listed(&commands[key]);
    buffer_add_u32(out, count);
    for (size_t key = 0; key < KEY_COUNT; key++)
        if (is_listed(&commands[key]))
            put_u16(put_u16(put_u16(buffer_extend(out, 6), (uint16_t)key), 1), 1 + commands[key].later_versions);
    buffer_end_long(out, frame);
}

static const struct stream_command *find_command(uint16_t key, uint16_t version)
{
    const struct stream_command *command = (key & ~KEY_RESPONSE) < KEY_COUNT ? &commands[key & ~KEY_RESPONSE] : NULL;
    if (!command || !command->serve || (key & KEY_RESPONSE && !command->may_answer))
        return NULL;
    return version >= 1 && version <= 1 + command->later_versions ? command : NULL;
}

void commands_dispatch(struct stream_connection *connection, struct bytes frame)
{
    struct scanner in = scanner_of(frame);
    uint16_t key = scan_u16(&in);
    connection->key = key & (KEY_RESPONSE - 1);
    connection->version = scan_u16(&in);
    const struct stream_command *command = find_command(key, connection->version);
    if (!command) {
        stream_fail(connection, CODE_UNKNOWN_FRAME, "unknown frame, of key 0x%04x and version %u", key,
                    connection->version);
        return;
    }
    if (!command->one_way)
        connection->correlation = scan_u32(&in);
    connection->query.request.err.code = ERROR_NONE;
    if (in.failed || !wire_check(in.rest, command->layout))
        stream_fail(connection, CODE_UNKNOWN_FRAME, "a %s frame is malformed", command->name);
    else if (!((command->states ? command->states : DURING(STREAM_RUNNING)) & DURING(connection->state)))
        stream_fail(connection, CODE_UNKNOWN_FRAME, "a %s frame came out of turn", command->name);
    else
        command->serve(connection, &in);
}
