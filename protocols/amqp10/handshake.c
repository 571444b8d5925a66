/* From the protocol header, through SASL, to the open. Until a client has logged in, it learns nothing but refusals. */
#include "broker/broker.h"
#include "broker/model/parameter.h"
#include "core/message/table.h"
#include "protocols/amqp10/connection.h"

#define SASL_HEADER BYTES("AMQP\x03\x01\0\0")
#define AMQP_HEADER BYTES("AMQP\0\x01\0\0")
#define VHOST_PREFIX BYTES("vhost:")

enum { FRAME_MAX_HIGHEST = 8 * 1024 * 1024, IDLE_TIMEOUT_LOWEST = 100 /* Milliseconds. */ };
enum { SASL_OK, SASL_AUTH };

/* ---- SASL ---- */

static void send_mechanisms(struct amqp10_connection *connection)
{
    struct buffer names = {0};
    for (enum mechanism mechanism = 0; mechanism < MECHANISM_COUNT; mechanism++)
        if (login_offers(&connection->base, mechanism))
            buffer_format(&names, "%s ", mechanism_names[mechanism]);
    struct frame_writer frame = amqp10_begin_frame(connection, 0, TYPE_SASL_MECHANISMS);
    write_symbols(&frame.fields, buffer_bytes(&names));
    frame_writer_end(&frame);
    buffer_free(&names);
}

size_t amqp10_receive_header(struct amqp10_connection *connection, struct bytes input)
{
    bool is_first = connection->state == AMQP10_AWAITING_SASL_HEADER;
    struct bytes header = is_first ? SASL_HEADER : AMQP_HEADER;
    buffer_add(connection_output(&connection->base), header);
    connection->state = is_first ? AMQP10_AWAITING_SASL_INIT : AMQP10_AWAITING_OPEN;
    if (!bytes_start_with(input, header))
        connection_drop(&connection->base, is_first ? "it did not begin with SASL" : "its second header is wrong");
    else if (is_first)
        send_mechanisms(connection);
    return header.size;
}

static void send_outcome(struct amqp10_connection *connection, uint8_t code)
{
    struct frame_writer frame = amqp10_begin_frame(connection, 0, TYPE_SASL_OUTCOME);
    write_ubyte(&frame.fields, code);
    frame_writer_end(&frame);
}

static void finish_login(struct connection *base, enum error_code code)
{
    struct amqp10_connection *connection = amqp10_connection_of(base);
    send_outcome(connection, code ? SASL_AUTH : SASL_OK);
    connection->state = AMQP10_AWAITING_HEADER;
    if (code)
        connection_drop(base, NULL);
}

static void log_in(struct amqp10_connection *connection, struct bytes response)
{
    const char *fault = login_start(&connection->base, connection->mechanism, response, finish_login);
    if (!fault)
        return;
    send_outcome(connection, SASL_AUTH);
    connection_drop(&connection->base, fault);
}

static void receive_init(struct amqp10_connection *connection, const struct composite *init)
{
    connection->mechanism = login_find_mechanism(&connection->base, composite_bytes(init, SASL_INIT_MECHANISM));
    if (connection->mechanism != MECHANISM_PLAIN || composite_has(init, SASL_INIT_RESPONSE)) {
        log_in(connection, composite_bytes(init, SASL_INIT_RESPONSE));
        return;
    }
    struct frame_writer frame = amqp10_begin_frame(connection, 0, TYPE_SASL_CHALLENGE);
    amqp10_add_sized(write_value(&frame.fields), AMQP10_BINARY, BYTES(""));
    frame_writer_end(&frame);
    connection->state = AMQP10_AWAITING_SASL_RESPONSE;
}

/* ---- The open ---- */

static uint32_t frame_max_of(const struct amqp10_server *server)
{
    return server->frame_max ? MIN(server->frame_max, FRAME_MAX_HIGHEST) : FRAME_MAX_HIGHEST;
}

void amqp10_send_open(struct amqp10_connection *connection)
{
    const struct broker *broker = connection->base.set->broker;
    struct buffer properties = {0};
    table_add_string(&properties, BYTES("node"), bytes_of(broker_options(broker)->node_name));
    login_describe_server(&connection->base, &properties);
    struct frame_writer frame = amqp10_begin_frame(connection, 0, TYPE_OPEN);
    write_string(&frame.fields, broker_cluster_name(broker));
    write_nulls(&frame.fields, 1);
    write_uint(&frame.fields, frame_max_of(connection->server));
    write_ushort(&frame.fields, connection->channel_max);
    /* The standard asks for half of the real timeout. */
    write_uint(&frame.fields, connection->server->idle_timeout * 500U);
    write_nulls(&frame.fields, 2);
    write_symbols(&frame.fields, BYTES("LINK_PAIR_V1_0 ANONYMOUS-RELAY"));
    write_nulls(&frame.fields, 1);
    write_table(&frame.fields, buffer_bytes(&properties), AMQP10_SYMBOL);
    frame_writer_end(&frame);
    buffer_free(&properties);
}

static bool negotiate(struct amqp10_connection *connection, const struct composite *open, struct fault *fault)
{
    const struct amqp10_server *server = connection->server;
    uint32_t frame_max = composite_uint(open, OPEN_FRAME_MAX, UINT32_MAX);
    uint32_t idle_timeout = composite_uint(open, OPEN_IDLE_TIMEOUT, 0);
    if (frame_max < AMQP10_FRAME_MAX_LOWEST)
        return fault_set(fault, "amqp:frame-size-too-small", "max_frame_size (%u) < minimum maximum frame size (%d)",
                         frame_max, AMQP10_FRAME_MAX_LOWEST);
    if (idle_timeout && idle_timeout < IDLE_TIMEOUT_LOWEST)
        return error_set(&fault->err, ERROR_NOT_ALLOWED, "idle-time-out (%u ms) < minimum idle-time-out (%d ms)",
                         idle_timeout, IDLE_TIMEOUT_LOWEST);
    connection->outgoing_frame_max = MIN(frame_max, LINK_OUTPUT_HIGH);
    connection->channel_max =
        (uint16_t)MIN(composite_uint(open, OPEN_CHANNEL_MAX, UINT16_MAX), server->session_max - 1);
    connection->base.frame_max = frame_max_of(server);
    connection->base.heartbeat = server->idle_timeout;
    connection->base.receive_timeout = server->idle_timeout * UINT64_C(1000);
    /* Not every client halves its timeout. */
    connection->base.send_interval = idle_timeout / 2;
    return true;
}

/* A frame that waits for a permission comes here again. */
static bool keep_properties(struct amqp10_connection *connection, const struct composite *open, struct error *err)
{
    struct buffer table = {0};
    bool is_valid = amqp10_map_to_table(&table, composite_bytes(open, OPEN_PROPERTIES));
    if (is_valid && !connection->container_id.data) {
        connection->container_id = bytes_copy(composite_bytes(open, OPEN_CONTAINER_ID));
        connection->base.client_properties = bytes_copy(buffer_bytes(&table));
    }
    buffer_free(&table);
    return is_valid || error_set(err, ERROR_BAD_FRAME, "the connection's properties are malformed");
}

static bool enter(struct amqp10_connection *connection, struct bytes hostname, struct fault *fault)
{
    struct connection *base = &connection->base;
    struct broker *broker = base->set->broker;
    struct bytes vhost = bytes_start_with(hostname, VHOST_PREFIX) ? bytes_skip(hostname, VHOST_PREFIX.size)
                                                                  : bytes_of(connection->server->default_vhost);
    /* An older node could not read its messages. */
    if (!settings_check_version(BYTES("AMQP 1.0"), FEATURE_VERSION_2, broker_cluster(broker)->mesh.feature_version,
                                &fault->err))
        return false;
    if (connection_enter(base, vhost, &fault->err))
        return true;
    struct error denial;
    if (fault->err.code == ERROR_NOT_ALLOWED)
        fault->condition = vhost_find(broker, vhost) && client_check_vhost(&base->client, vhost, &denial)
                               ? CONDITION_RESOURCE_LIMIT
                               : CONDITION_UNAUTHORIZED;
    return false;
}

static void receive_open(struct amqp10_connection *connection, const struct composite *open)
{
    struct fault fault = {0};
    if (!negotiate(connection, open, &fault) || !keep_properties(connection, open, &fault.err) ||
        !enter(connection, composite_bytes(open, OPEN_HOSTNAME), &fault)) {
        if (!connection_awaits_access(&connection->base, &fault.err))
            amqp10_fail(connection, &fault);
        return;
    }
    amqp10_send_open(connection);
    connection->state = AMQP10_RUNNING;
    amqp10_watch_alarms(connection);
}

void amqp10_receive_handshake(struct amqp10_connection *connection, const struct composite *performative)
{
    struct fault fault = {0};
    if (connection->state == AMQP10_AWAITING_SASL_INIT && performative->type == TYPE_SASL_INIT) {
        receive_init(connection, performative);
    } else if (connection->state == AMQP10_AWAITING_SASL_RESPONSE && performative->type == TYPE_SASL_RESPONSE) {
        log_in(connection, composite_bytes(performative, 0));
    } else if (connection->state == AMQP10_AWAITING_OPEN && performative->type == TYPE_OPEN) {
        receive_open(connection, performative);
    } else {
        error_format(&fault.err, ERROR_BAD_STATE, "it sent %s out of turn during the handshake",
                     composite_name(performative->type));
        amqp10_fail(connection, &fault);
    }
}
