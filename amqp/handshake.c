/* From the protocol header to connection.open-ok. Until a client has logged in, it learns nothing but refusals. */
#include "amqp/connection.h"
#include "core/message/table.h"

#define PROTOCOL_HEADER BYTES("AMQP\0\0\x09\x01")
#define PROTOCOL_HEADER_0_9 BYTES("AMQP\x01\x01\0\x09")
#define AMQP10_SASL_HEADER BYTES("AMQP\x03\x01\0\0")

/* The upper bound on frames, also when zero (no limit) is negotiated. */
enum { FRAME_MAX_HIGHEST = 8 * 1024 * 1024 };

static const char *const capabilities[] = {
    "publisher_confirms",           "exchange_exchange_bindings", "basic.nack",
    "consumer_cancel_notify",       "connection.blocked",         "consumer_priorities",
    "authentication_failure_close", "per_consumer_qos",           "direct_reply_to",
};

static void send_start(struct amqp_connection *connection)
{
    struct buffer properties = {0}, mechanisms = {0};
    size_t nested = table_begin(&properties, BYTES("capabilities"), FIELD_TABLE);
    for (size_t i = 0; i < LENGTH(capabilities); i++)
        table_add_boolean(&properties, bytes_of(capabilities[i]), true);
    buffer_end_long(&properties, nested);
    login_describe_server(&connection->base, &properties);
    for (enum mechanism mechanism = 0; mechanism < MECHANISM_COUNT; mechanism++)
        if (login_offers(&connection->base, mechanism))
            buffer_format(&mechanisms, "%s%s", mechanisms.size ? " " : "", mechanism_names[mechanism]);
    amqp_send(connection, CONNECTION_START,
              ARGUMENTS({0}, {9}, {.string = buffer_bytes(&properties)}, {.string = buffer_bytes(&mechanisms)},
                        {.string = BYTES("en_US")}));
    buffer_free(&properties);
    buffer_free(&mechanisms);
}

/* Its fifth byte says which layer begins: plain frames, TLS or SASL. */
static bool is_amqp10_header(struct bytes input)
{
    return bytes_start_with(input, BYTES("AMQP")) && bytes_start_with(bytes_skip(input, 5), BYTES("\x01\0\0"));
}

static size_t hand_over(struct amqp_connection *connection, struct bytes input)
{
    struct link *link = connection->base.link;
    connection_give_up_link(&connection->base);
    connection->options->accept_amqp10(connection->options->amqp10, link);
    return link->user->receive(link->user, input);
}

size_t handshake_receive_header(struct amqp_connection *connection, struct bytes input)
{
    if (input.size < PROTOCOL_HEADER.size)
        return 0;
    if (connection->options->accept_amqp10 && is_amqp10_header(input))
        return hand_over(connection, input);
    connection->state = CONNECTION_STARTING;
    if (!bytes_start_with(input, PROTOCOL_HEADER) && !bytes_start_with(input, PROTOCOL_HEADER_0_9)) {
        /* As in RabbitMQ, only another revision of 0-9 is offered 0-9-1. */
        bool is_revision = bytes_start_with(input, BYTES("AMQP\0\0\x09"));
        buffer_add(connection_output(&connection->base), is_revision ? PROTOCOL_HEADER : AMQP10_SASL_HEADER);
        connection_drop(&connection->base, "it speaks neither AMQP 0-9-1 nor AMQP 1.0");
        return input.size;
    }
    send_start(connection);
    return PROTOCOL_HEADER.size;
}

static bool has_capability(struct bytes properties, struct bytes name)
{
    struct field field;
    return table_find(properties, BYTES("capabilities"), &field) && field.type == FIELD_TABLE &&
           table_find(field.value, name, &field) && field_is_true(field);
}

static void refuse_login(struct amqp_connection *connection)
{
    struct error err;
    error_format(&err, ERROR_DENIED,
                 "Login was refused using authentication mechanism %s. For details see the broker logfile.",
                 connection->base.mechanism);
    if (connection->takes_login_failure)
        amqp_fail(connection, &err, METHOD_NONE);
    else
        connection_drop(&connection->base, NULL);
}

static void finish_login(struct connection *base, enum error_code code)
{
    struct amqp_connection *connection = amqp_connection_of(base);
    if (code) {
        refuse_login(connection);
        return;
    }
    const struct amqp_options *options = connection->options;
    amqp_send(connection, CONNECTION_TUNE,
              ARGUMENTS({options->channel_max}, {options->frame_max}, {options->heartbeat}));
    connection->state = CONNECTION_TUNING;
}

static void start_ok(struct amqp_connection *connection, struct scanner *in)
{
    struct bytes properties = scan_long(in), mechanism = scan_short(in), response = scan_long(in);
    connection->takes_cancel = has_capability(properties, BYTES("consumer_cancel_notify"));
    connection->takes_blocked = has_capability(properties, BYTES("connection.blocked"));
    connection->takes_login_failure = has_capability(properties, BYTES("authentication_failure_close"));

    connection->base.client_properties = bytes_copy(properties);
    const char *fault =
        login_start(&connection->base, login_find_mechanism(&connection->base, mechanism), response, finish_login);
    if (fault)
        connection_drop(&connection->base, fault);
}

/* Zero means no limit, on either side. */
static bool check_negotiated(const char *name, uint32_t value, uint32_t lowest, uint32_t offered, struct error *err)
{
    if (value != 0 && value < lowest)
        return error_set(err, ERROR_NOT_ALLOWED, "negotiated %s = %u is lower than the minimum allowed value (%u)",
                         name, value, lowest);
    if (offered != 0 && (value == 0 || value > offered))
        return error_set(err, ERROR_NOT_ALLOWED, "negotiated %s = %u is higher than the maximum allowed value (%u)",
                         name, value, offered);
    return true;
}

static void tune_ok(struct amqp_connection *connection, struct scanner *in)
{
    const struct amqp_options *options = connection->options;
    uint16_t channel_max = scan_u16(in);
    uint32_t frame_max = scan_u32(in);
    struct error err;
    if (!check_negotiated("frame_max", frame_max, FRAME_MAX_LOWEST, options->frame_max, &err) ||
        !check_negotiated("channel_max", channel_max, 1, options->channel_max, &err)) {
        connection_drop(&connection->base, err.text);
        return;
    }
    connection->channel_max = channel_max ? channel_max : UINT16_MAX;
    connection->base.frame_max = frame_max ? MIN(frame_max, FRAME_MAX_HIGHEST) : FRAME_MAX_HIGHEST;
    connection_set_heartbeat(&connection->base, scan_u16(in));
    connection->state = CONNECTION_OPENING;
}

static void open_vhost(struct amqp_connection *connection, struct scanner *in)
{
    struct error err;
    if (!connection_enter(&connection->base, scan_short(in), &err)) {
        if (!connection_awaits_access(&connection->base, &err))
            amqp_fail(connection, &err, CONNECTION_OPEN);
        return;
    }
    amqp_send(connection, CONNECTION_OPEN_OK, ARGUMENTS({.string = BYTES("")}));
    connection->state = CONNECTION_RUNNING;
}

void handshake_receive(struct amqp_connection *connection, enum method method, struct scanner *in)
{
    struct error err;
    if (connection->state == CONNECTION_STARTING && method == CONNECTION_START_OK) {
        start_ok(connection, in);
    } else if (connection->state == CONNECTION_TUNING && method == CONNECTION_TUNE_OK) {
        tune_ok(connection, in);
    } else if (connection->state != CONNECTION_OPENING) {
        connection_drop(&connection->base, "it sent a method out of turn during the handshake");
    } else if (method == CONNECTION_OPEN) {
        open_vhost(connection, in);
    } else {
        error_format(&err, ERROR_BAD_STATE, "unexpected method in connection state opening");
        amqp_fail(connection, &err, method);
    }
}
