/* From the exchange of properties to Open, and Close. */
#include <stdio.h>

#include "core/base/logger.h"
#include "core/message/table.h"
#include "protocols/stream/connection.h"

static void reply_with_map(struct stream_connection *connection, struct buffer *table)
{
    size_t frame = stream_connection_begin_reply(connection, CODE_OK);
    wire_add_map(stream_connection_output(connection), buffer_bytes(table));
    buffer_end_long(stream_connection_output(connection), frame);
    buffer_free(table);
}

void serve_peer_properties(struct stream_connection *connection, struct scanner *in)
{
    bytes_free(connection->client_properties);
    connection->client_properties = wire_scan_map(in);
    struct buffer own = {0};
    login_describe_server(&connection->server->options.login, connection->server->broker, &own);
    reply_with_map(connection, &own);
}

void serve_sasl_handshake(struct stream_connection *connection, struct scanner *in)
{
    (void)in;
    struct buffer names = {0}, *out = stream_connection_output(connection);
    uint32_t count = 0;
    for (enum mechanism mechanism = 0; mechanism < MECHANISM_COUNT; mechanism++) {
        if (!login_offers(&connection->server->options.login, connection->link, mechanism))
            continue;
        wire_add_string(&names, bytes_of(mechanism_names[mechanism]));
        count++;
    }
    size_t frame = stream_connection_begin_reply(connection, CODE_OK);
    buffer_add_u32(out, count);
    buffer_add(out, buffer_bytes(&names));
    buffer_end_long(out, frame);
    buffer_free(&names);
}

/* Logs `client` in. If it does not, `*fault` says why, unless that has been logged. */
static enum stream_code authenticate(struct stream_connection *connection, struct client *client, struct scanner *in,
                                     const char **fault)
{
    const struct login_options *options = &connection->server->options.login;
    enum mechanism mechanism = login_find_mechanism(options, connection->link, wire_scan_string(in));
    struct credentials credentials;
    if (mechanism != MECHANISM_COUNT && connection->client.user && mechanism != connection->mechanism) {
        *fault = "it tried to change its authentication mechanism";
        return CODE_MECHANISM_CHANGED;
    }
    *fault = login_read_credentials(mechanism, wire_scan_bytes(in), &credentials);
    if (*fault)
        return mechanism == MECHANISM_COUNT ? CODE_NO_MECHANISM : CODE_SASL_ERROR;
    connection->mechanism = mechanism;
    enum error_code refusal =
        login_attempt(options, connection->server->broker, client, connection->link, &credentials);
    return !refusal ? CODE_OK : refusal == ERROR_NOT_ALLOWED ? CODE_LOOPBACK_ONLY : CODE_AUTHENTICATION_FAILURE;
}

static enum stream_code authenticate_again(struct stream_connection *connection, struct scanner *in, const char **fault)
{
    struct client again = {0};
    enum stream_code code = authenticate(connection, &again, in, fault);
    if (code == CODE_OK && again.user != connection->client.user) {
        *fault = "it tried to change its user";
        code = CODE_USER_CHANGED;
    }
    client_close(&again);
    return code;
}

static void send_tune(struct stream_connection *connection)
{
    struct buffer *out = stream_connection_output(connection);
    size_t frame = wire_begin(out, KEY_TUNE, 1);
    buffer_add_u32(out, connection->server->options.frame_max);
    buffer_add_u32(out, connection->server->options.heartbeat);
    buffer_end_long(out, frame);
    connection->state = SESSION_TUNING;
}

void serve_sasl_authenticate(struct stream_connection *connection, struct scanner *in)
{
    const char *fault;
    bool is_first = connection->state == SESSION_HANDSHAKE;
    enum stream_code code = is_first ? authenticate(connection, &connection->client, in, &fault)
                                     : authenticate_again(connection, in, &fault);
    stream_connection_reply(connection, code);
    if (code != CODE_OK)
        stream_connection_drop(connection, fault);
    else if (is_first)
        send_tune(connection);
}

void serve_tune(struct stream_connection *connection, struct scanner *in)
{
    connection->frame_max = scan_u32(in);
    connection->heartbeat = scan_u32(in);
    connection->state = SESSION_OPENING;
}

static void reply_with_endpoint(struct stream_connection *connection)
{
    const struct broker *broker = connection->server->broker;
    const struct cluster_node *node = node_by_id(broker, nodes_own_id(broker));
    struct stream_endpoint endpoint =
        node ? node_stream_endpoint(node, connection->link->is_tls) : (struct stream_endpoint){0};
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
    if (!login_enter(&connection->client, connection->link, "stream", wire_scan_string(in), &err)) {
        stream_connection_reply(connection, CODE_VHOST_REFUSED);
        stream_connection_drop(connection, err.text);
        return;
    }
    reply_with_endpoint(connection);
    connection->state = SESSION_RUNNING;
    stream_connection_start_heartbeat(connection);
}

void serve_close(struct stream_connection *connection, struct scanner *in)
{
    (void)in;
    logger_info("closing stream connection %s, as the client asked", link_name(connection->link).text);
    stream_connection_reply(connection, CODE_OK);
    stream_connection_drop(connection, NULL);
}
