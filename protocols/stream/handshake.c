/* From the exchange of properties to Open, and Close. */
#include <stdio.h>

#include "core/base/logger.h"
#include "core/message/table.h"
#include "protocols/stream/connection.h"

static void reply_with_map(struct session *session, struct buffer *table)
{
    size_t frame = session_begin_reply(session, CODE_OK);
    wire_add_map(session_output(session), buffer_bytes(table));
    buffer_end_long(session_output(session), frame);
    buffer_free(table);
}

void serve_peer_properties(struct session *session, struct scanner *in)
{
    bytes_free(session->client_properties);
    session->client_properties = wire_scan_map(in);
    struct buffer own = {0};
    login_describe_server(&session->server->options.login, session->server->broker, &own);
    reply_with_map(session, &own);
}

void serve_sasl_handshake(struct session *session, struct scanner *in)
{
    (void)in;
    struct buffer names = {0}, *out = session_output(session);
    uint32_t count = 0;
    for (enum mechanism mechanism = 0; mechanism < MECHANISM_COUNT; mechanism++) {
        if (!login_offers(&session->server->options.login, session->link, mechanism))
            continue;
        wire_add_string(&names, bytes_of(mechanism_names[mechanism]));
        count++;
    }
    size_t frame = session_begin_reply(session, CODE_OK);
    buffer_add_u32(out, count);
    buffer_add(out, buffer_bytes(&names));
    buffer_end_long(out, frame);
    buffer_free(&names);
}

/* Logs `client` in. If it does not, `*fault` says why, unless that has been logged. */
static enum stream_code authenticate(struct session *session, struct client *client, struct scanner *in,
                                     const char **fault)
{
    const struct login_options *options = &session->server->options.login;
    enum mechanism mechanism = login_find_mechanism(options, session->link, wire_scan_string(in));
    struct credentials credentials;
    if (mechanism != MECHANISM_COUNT && session->client.user && mechanism != session->mechanism) {
        *fault = "it tried to change its authentication mechanism";
        return CODE_MECHANISM_CHANGED;
    }
    *fault = login_read_credentials(mechanism, wire_scan_bytes(in), &credentials);
    if (*fault)
        return mechanism == MECHANISM_COUNT ? CODE_NO_MECHANISM : CODE_SASL_ERROR;
    session->mechanism = mechanism;
    enum reply_code refusal = login_attempt(options, session->server->broker, client, session->link, &credentials);
    return !refusal ? CODE_OK : refusal == REPLY_NOT_ALLOWED ? CODE_LOOPBACK_ONLY : CODE_AUTHENTICATION_FAILURE;
}

static enum stream_code authenticate_again(struct session *session, struct scanner *in, const char **fault)
{
    struct client again = {0};
    enum stream_code code = authenticate(session, &again, in, fault);
    if (code == CODE_OK && again.user != session->client.user) {
        *fault = "it tried to change its user";
        code = CODE_USER_CHANGED;
    }
    client_close(&again);
    return code;
}

static void send_tune(struct session *session)
{
    struct buffer *out = session_output(session);
    size_t frame = wire_begin(out, KEY_TUNE, 1);
    buffer_add_u32(out, session->server->options.frame_max);
    buffer_add_u32(out, session->server->options.heartbeat);
    buffer_end_long(out, frame);
    session->state = SESSION_TUNING;
}

void serve_sasl_authenticate(struct session *session, struct scanner *in)
{
    const char *fault;
    bool is_first = session->state == SESSION_GREETING;
    enum stream_code code =
        is_first ? authenticate(session, &session->client, in, &fault) : authenticate_again(session, in, &fault);
    session_reply(session, code);
    if (code != CODE_OK)
        session_drop(session, fault);
    else if (is_first)
        send_tune(session);
}

void serve_tune(struct session *session, struct scanner *in)
{
    session->frame_max = scan_u32(in);
    session->heartbeat = scan_u32(in);
    session->state = SESSION_OPENING;
}

static void reply_with_endpoint(struct session *session)
{
    const struct broker *broker = session->server->broker;
    const struct cluster_node *node = node_by_id(broker, nodes_own_id(broker));
    struct stream_endpoint endpoint =
        node ? node_stream_endpoint(node, session->link->is_tls) : (struct stream_endpoint){0};
    struct buffer properties = {0};
    char port[sizeof "65535"];
    snprintf(port, sizeof port, "%u", endpoint.port);
    table_add_string(&properties, BYTES("advertised_host"), endpoint.host);
    table_add_string(&properties, BYTES("advertised_port"), bytes_of(port));
    reply_with_map(session, &properties);
}

void serve_open(struct session *session, struct scanner *in)
{
    struct error err;
    if (!login_enter(&session->client, session->link, "stream", wire_scan_string(in), &err)) {
        session_reply(session, CODE_VHOST_REFUSED);
        session_drop(session, err.text);
        return;
    }
    reply_with_endpoint(session);
    session->state = SESSION_RUNNING;
    session_start_heartbeat(session);
}

void serve_close(struct session *session, struct scanner *in)
{
    (void)in;
    logger_info("closing stream connection %s, as the client asked", link_name(session->link).text);
    session_reply(session, CODE_OK);
    session_drop(session, NULL);
}
