#include "protocols/stomp/connection.h"

#include <stdarg.h>

#include "core/base/logger.h"

/* Milliseconds. stomp.py cannot connect again if the receipt for its DISCONNECT comes before it has begun to wait for
 * that. RabbitMQ is slow enough, because it first closes a connection of its own. */
enum { DISCONNECT_DELAY = 20 };

/* ---- Answers ---- */

struct buffer *stomp_begin_frame(struct stomp_connection *connection, const char *command)
{
    struct buffer *out = connection_output(&connection->base);
    buffer_add(out, bytes_of(command));
    buffer_add_u8(out, '\n');
    return out;
}

void stomp_end_frame(struct stomp_connection *connection, struct bytes body)
{
    stomp_add_body(connection_output(&connection->base), body);
    link_end_message(connection->base.link);
}

static void add_receipt(struct stomp_connection *connection, struct bytes id)
{
    stomp_add_header(stomp_begin_frame(connection, "RECEIPT"), BYTES("receipt-id"), id);
    stomp_end_frame(connection, BYTES(""));
}

void stomp_send_receipt(struct stomp_connection *connection, struct bytes id)
{
    if (id.data && !connection->is_ending)
        add_receipt(connection, id);
}

void stomp_send_error(struct stomp_connection *connection, const char *message, struct table_entry header,
                      struct bytes detail)
{
    if (connection->is_ending)
        return;
    logger_limited(LOGGER_ERROR, "STOMP connection %s gets an error: %s: %.*s", connection_name(&connection->base).text,
                   message, BYTES_ARGS(detail));
    struct buffer *out = stomp_begin_frame(connection, "ERROR");
    stomp_add_header(out, BYTES("message"), bytes_of(message));
    buffer_add(out, BYTES("content-type:text/plain\nversion:1.0,1.1,1.2\n"));
    if (header.field.value.data)
        stomp_add_header(out, header.key, header.field.value);
    stomp_end_frame(connection, detail);
}

static struct table_entry receipt_of(const struct stomp_frame *frame)
{
    return (struct table_entry){BYTES("receipt-id"), {FIELD_STRING, stomp_header(frame, "receipt")}};
}

bool stomp_refuse(struct stomp_connection *connection, const struct stomp_frame *frame, const char *message,
                  const char *format, ...)
{
    struct error detail;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail.text, sizeof detail.text, format, arguments);
    va_end(arguments);
    stomp_send_error(connection, message, receipt_of(frame), bytes_of(detail.text));
    return true;
}

bool stomp_accept(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    stomp_send_receipt(connection, stomp_header(frame, "receipt"));
    return true;
}

/* ---- Ending ---- */

static void begin_ending(struct stomp_connection *connection)
{
    connection->is_ending = true;
    connection_pause(&connection->base, PAUSE_FOR_END);
    receiver_set_blocked(&connection->receiver, true);
}

void stomp_fail_frame(struct stomp_connection *connection, const struct stomp_frame *frame, const char *message,
                      const struct error *err)
{
    static const char *const names[ERROR_CODE_COUNT] = {
        [ERROR_INVALID] = "precondition_failed", [ERROR_EXISTS] = "precondition_failed",
        [ERROR_NOT_FOUND] = "not_found",         [ERROR_CONFLICT] = "resource_locked",
        [ERROR_DENIED] = "access_refused",       [ERROR_NOT_ALLOWED] = "not_allowed",
        [ERROR_UNAVAILABLE] = "resource_error",  [ERROR_UNSUPPORTED] = "not_implemented",
        [ERROR_SYNTAX] = "Invalid header",       [ERROR_FORCED_CLOSE] = "connection_forced",
        [ERROR_BAD_FRAME] = "Invalid frame",
    };
    message = message ? message : names[err->code];
    stomp_send_error(connection, message ? message : "internal_error", receipt_of(frame), bytes_of(err->text));
    begin_ending(connection);
    loop_defer(connection->base.loop, &connection->end);
}

void stomp_fail(struct stomp_connection *connection, const char *message, const struct error *err)
{
    static const struct stomp_frame none;
    struct procedure *procedure = connection->base.procedure;
    stomp_fail_frame(connection, procedure ? &stomp_procedure_of(procedure)->frame : &none, message, err);
}

static void end(struct task *task)
{
    connection_drop(&CONTAINER_OF(task, struct stomp_connection, end)->base, NULL);
}

static void release(struct connection *base)
{
    struct stomp_connection *connection = stomp_connection_of(base);
    connection->is_ending = true;
    receiver_cancel_all(&connection->receiver);
    stomp_publisher_close(connection);
    stomp_consumer_close(connection);
    task_cancel(&connection->end);
    timer_cancel(base->loop, &connection->disconnect);
    if (connection->last_receipt.data)
        add_receipt(connection, connection->last_receipt);
    bytes_free(connection->last_receipt);
    bytes_free(connection->session_id);
}

static void force_close(struct client *client, const struct error *reason)
{
    stomp_fail(stomp_connection_of(connection_of(client)), NULL, reason);
    connection_drop(connection_of(client), NULL);
}

static void recheck_permissions(struct client *client)
{
    receiver_recheck_permissions(&stomp_connection_of(connection_of(client))->receiver);
}

static void end_after_delay(struct timer *timer)
{
    connection_drop(&CONTAINER_OF(timer, struct stomp_connection, disconnect)->base, NULL);
}

/* Its receipt follows those of the SENDs, whose last one lets the frame be offered again. */
static bool receive_disconnect(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    if (connection->receipts.count) {
        connection_pause(&connection->base, PAUSE_FOR_BROKER);
        return false;
    }
    logger_info("closing STOMP connection %s, as the client asked", connection_name(&connection->base).text);
    begin_ending(connection);
    if (stomp_header(frame, "receipt").data) {
        connection->last_receipt = bytes_copy(stomp_header(frame, "receipt"));
        timer_set(connection->base.loop, &connection->disconnect, DISCONNECT_DELAY);
    } else {
        loop_defer(connection->base.loop, &connection->end);
    }
    return true;
}

/* ---- Frames ---- */

bool stomp_read_destination(struct stomp_connection *connection, const struct stomp_frame *frame,
                            struct stomp_destination *destination)
{
    struct bytes text = stomp_header(frame, "destination");
    struct error err;
    if (!text.data)
        return !stomp_refuse(connection, frame, "Missing destination", "\"%.*s\" must include a 'destination' header\n",
                             BYTES_ARGS(frame->command));
    return stomp_parse_destination(destination, text, connection->server->options.topic_exchange, &err) ||
           !stomp_refuse(connection, frame, err.code == ERROR_NOT_FOUND ? "Unknown destination" : "Invalid destination",
                         "%s", err.text);
}

struct stomp_procedure *stomp_begin_procedure(struct stomp_connection *connection, const struct stomp_frame *frame,
                                              void (*finish)(struct procedure *procedure, const struct error *err))
{
    struct stomp_procedure *own = procedure_create(&connection->base, sizeof *own, frame->headers, finish);
    own->frame.headers = own->procedure.command;
    return own;
}

void stomp_finish_preparation(struct procedure *procedure, const struct error *err)
{
    if (err->code)
        stomp_fail(stomp_connection_of(procedure->connection), NULL, err);
    else
        procedure_end(procedure->connection);
}

void stomp_finish_command(struct procedure *procedure, const struct error *err)
{
    if (!err->code)
        stomp_accept(stomp_connection_of(procedure->connection), &stomp_procedure_of(procedure)->frame);
    stomp_finish_preparation(procedure, err);
}

static bool dispatch(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    static const struct {
        const char *command;
        stomp_handler *handle;
    } commands[] = {{"SEND", stomp_receive_send},
                    {"ACK", stomp_receive_ack},
                    {"NACK", stomp_receive_ack},
                    {"SUBSCRIBE", stomp_receive_subscribe},
                    {"UNSUBSCRIBE", stomp_receive_unsubscribe},
                    {"BEGIN", stomp_receive_begin},
                    {"COMMIT", stomp_receive_commit},
                    {"ABORT", stomp_receive_abort},
                    {"DISCONNECT", receive_disconnect}};
    bool is_opening = connection->base.phase == PHASE_OPENING;
    for (size_t i = 0; i < LENGTH(commands); i++)
        if (bytes_equal(frame->command, bytes_of(commands[i].command)))
            return is_opening ? stomp_receive_connect(connection, frame) : commands[i].handle(connection, frame);
    if (!is_opening)
        return stomp_refuse(connection, frame, "Bad command", "Could not interpret command \"%.*s\"\n",
                            BYTES_ARGS(frame->command));
    if (stomp_is_connect(frame))
        return stomp_receive_connect(connection, frame);
    /* Any web page can have a browser on this machine post to this port. The request reads as a frame, and the frames
     * in its body must not follow. */
    stomp_fail(connection, "Illegal command", &(struct error){ERROR_BAD_FRAME, "You must log in using CONNECT first"});
    return true;
}

static size_t receive(struct connection *base, struct bytes input)
{
    struct stomp_connection *connection = stomp_connection_of(base);
    bool is_running = base->phase == PHASE_RUNNING;
    size_t size_max = connection->server->options.frame_size_max;
    struct stomp_syntax syntax = {is_running ? size_max : MIN(size_max, STOMP_HEAD_SIZE_MAX),
                                  is_running && connection->version == STOMP_1_0};
    struct stomp_frame frame;
    struct error err;
    /* A body that comes in many pieces is searched for its end only once. */
    struct bytes news = bytes_skip(input, connection->searched_size);
    if (connection->searched_size && input.size < syntax.size_max && !memchr(news.data, '\0', news.size)) {
        connection->searched_size = input.size;
        return 0;
    }
    if (!stomp_parse(&frame, input, syntax, &connection->server->headers, &err)) {
        stomp_fail(connection, NULL, &err);
        return 0;
    }
    connection->searched_size = frame.command.size && !frame.size ? input.size : 0;
    return frame.size && (frame.command.size == 0 || dispatch(connection, &frame)) ? frame.size : 0;
}

static void add_heartbeat(struct buffer *out)
{
    buffer_add_u8(out, '\n');
}

/* ---- For operators ---- */

static const struct stomp_connection *stomp_of(const struct client *client)
{
    return stomp_connection_of(connection_of(client));
}

static void report_connection(const struct client *client, struct connection_report *report)
{
    static const char *const names[][3] = {{"STOMP 1.0", "STOMP 1.1", "STOMP 1.2"},
                                           {"Web STOMP 1.0", "Web STOMP 1.1", "Web STOMP 1.2"}};
    const struct stomp_connection *connection = stomp_of(client);
    *report = connection_report(&connection->base);
    report->protocol = names[connection->base.link->is_websocket][connection->version];
}

/* Its consumers are reported as those of one channel. */
static bool report_channel(const struct client *client, uint32_t from, struct channel_report *report)
{
    const struct stomp_connection *connection = stomp_of(client);
    if (from > connection->session.number)
        return false;
    *report = (struct channel_report){connection->session.number, .consumer_count = connection->receiver.tags.count};
    return true;
}

static const struct receiver *receiver_of(const struct client *client, uint16_t number)
{
    return &stomp_of(client)->receiver;
}

static void describe_connection(const struct client *client, struct buffer *table)
{
    table_add_string(table, BYTES("session_id"), stomp_of(client)->session_id);
    stomp_describe_subscriptions(stomp_of(client), table);
}

/* ---- The server ---- */

void stomp_server_accept(struct stomp_server *server, struct link *link)
{
    static const struct reporter reporter = {report_connection, report_channel, receiver_of,
                                             .describe_connection = describe_connection};
    static const struct connection_ops ops = {
        .protocol = PROTOCOL_STOMP,
        .name = "STOMP",
        .heartbeat_size = 1,
        .reporter = &reporter,
        .receive = receive,
        .add_heartbeat = add_heartbeat,
        .release = release,
        .force_close = force_close,
        .recheck_permissions = recheck_permissions,
    };
    struct stomp_connection *connection = xmalloc(sizeof *connection);
    *connection = (struct stomp_connection){.server = server,
                                            .session = {&connection->base.client, &connection->base, .number = 1},
                                            .end.run = end,
                                            .disconnect.fire = end_after_delay};
    connection_open(&connection->base, &ops, &server->set, link);
    connection->base.frame_max = server->options.frame_size_max;
    stomp_publisher_init(connection);
    stomp_consumer_init(connection);
}

void stomp_server_init(struct stomp_server *server, struct broker *broker, const struct stomp_options *options)
{
    *server = (struct stomp_server){.set = {broker, &server->options.login, options->max_message_size,
                                            .consumer_timeout = options->consumer_timeout},
                                    .options = *options};
    list_init(&server->set.connections);
}

void stomp_server_close(struct stomp_server *server)
{
    buffer_free(&server->headers);
    buffer_free(&server->table);
}
