/* From the exchange of properties to Open, and Close. */
#include <stdio.h>

#include "core/base/logger.h"
#include "core/message/table.h"
#include "protocols/stream/connection.h"

static void reply_with_map(struct stream_connection *connection, struct buffer *table)
{
    size_t frame = stream_begin_reply(connection, CODE_OK);
    wire_add_map(stream_output(connection), buffer_bytes(table));
    buffer_end_long(stream_output(connection), frame);
    buffer_free(table);
}

void serve_peer_properties(struct stream_connection *connection, struct scanner *in)
{
    bytes_free(connection->base.client_properties);
    connection->base.client_properties = wire_scan_map(in);
    struct buffer own = {0};
    login_describe_server(&connection->base, &own);
    if (table_string(connection->base.client_properties, COPY_PROPERTY).size &&
        cluster_supports(broker_cluster(connection->base.set->broker), FEATURE_VERSION_2))
        table_add_string(&own, COPY_PROPERTY, BYTES("true"));
    reply_with_map(connection, &own);
}

void serve_sasl_handshake(struct stream_connection *connection, struct scanner *in)
{
    struct buffer names = {0}, *out = stream_output(connection);
    uint32_t count = 0;
    for (enum mechanism mechanism = 0; mechanism < MECHANISM_COUNT; mechanism++) {
        if (!login_offers(&connection->base, mechanism))
            continue;
        wire_add_string(&names, bytes_of(mechanism_names[mechanism]));
        count++;
    }
    size_t frame = stream_begin_reply(connection, CODE_OK);
    buffer_add_u32(out, count);
    buffer_add(out, buffer_bytes(&names));
    buffer_end_long(out, frame);
    buffer_free(&names);
}

static void send_tune(struct stream_connection *connection)
{
    struct buffer *out = stream_output(connection);
    size_t frame = wire_begin(out, KEY_TUNE, 1);
    buffer_add_u32(out, connection->options->frame_max);
    buffer_add_u32(out, connection->options->heartbeat);
    buffer_end_long(out, frame);
    connection->state = STREAM_TUNING;
}

static void finish_login(struct connection *base, enum error_code code)
{
    struct stream_connection *connection = stream_connection_of(base);
    static const enum stream_code codes[ERROR_CODE_COUNT] = {[ERROR_NONE] = CODE_OK,
                                                             [ERROR_NOT_ALLOWED] = CODE_LOOPBACK_ONLY,
                                                             [ERROR_CONFLICT] = CODE_USER_CHANGED,
                                                             [ERROR_NOT_FOUND] = CODE_VHOST_REFUSED};
    stream_reply(connection, codes[code] ? codes[code] : CODE_AUTHENTICATION_FAILURE);
    if (code)
        connection_drop(base, NULL);
    else if (connection->state == STREAM_HANDSHAKE)
        send_tune(connection);
}

void serve_sasl_authenticate(struct stream_connection *connection, struct scanner *in)
{
    struct connection *base = &connection->base;
    enum mechanism mechanism = login_find_mechanism(base, wire_scan_string(in));
    bool is_offered = mechanism != MECHANISM_COUNT;
    bool is_changed = is_offered && base->mechanism && base->mechanism != mechanism_names[mechanism];
    const char *fault = is_changed ? "it tried to change its authentication mechanism"
                                   : login_start(base, mechanism, wire_scan_bytes(in), finish_login);
    if (!fault)
        return;
    enum stream_code code = is_offered ? CODE_SASL_ERROR : CODE_NO_MECHANISM;
    stream_reply(connection, is_changed ? CODE_MECHANISM_CHANGED : code);
    connection_drop(base, fault);
}

void serve_tune(struct stream_connection *connection, struct scanner *in)
{
    connection->base.frame_max = scan_u32(in);
    connection_set_heartbeat(&connection->base, scan_u32(in));
    connection->state = STREAM_OPENING;
}

static void reply_with_endpoint(struct stream_connection *connection)
{
    const struct broker *broker = connection->base.set->broker;
    const struct cluster_node *node = node_by_id(broker, nodes_own_id(broker));
    struct stream_endpoint endpoint =
        node ? node_stream_endpoint(node, connection->base.link->is_tls) : (struct stream_endpoint){0};
    struct buffer properties = {0};
    char port[sizeof "65535"];
    snprintf(port, sizeof port, "%u", endpoint.port);
    table_add_string(&properties, BYTES("advertised_host"), endpoint.host);
    table_add_string(&properties, BYTES("advertised_port"), bytes_of(port));
    reply_with_map(connection, &properties);
}

void serve_open(struct stream_connection *connection, struct scanner *in)
{
    struct error err;
    if (!connection_enter(&connection->base, wire_scan_string(in), &err)) {
        if (connection_awaits_access(&connection->base, &err))
            return;
        stream_reply(connection, CODE_VHOST_REFUSED);
        connection_drop(&connection->base, err.text);
        return;
    }
    reply_with_endpoint(connection);
    connection->state = STREAM_RUNNING;
}

void serve_close(struct stream_connection *connection, struct scanner *in)
{
    logger_info("closing stream connection %s, as the client asked", link_name(connection->base.link).text);
    stream_reply(connection, CODE_OK);
    connection_drop(&connection->base, NULL);
}
