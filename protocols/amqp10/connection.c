#include "protocols/amqp10/connection.h"

#include "broker/broker.h"
#include "core/base/logger.h"
#include "protocols/amqp10/session.h"

enum { CLOSE_TIMEOUT = 3000, LAST_WORK_TIMEOUT = 30000 }; /* Milliseconds. */

/* Before the open. It leaves room for a token. */
enum { INITIAL_FRAME_MAX = 64 * 1024 };

/* What may still arrive after the windows have been closed for an alarm. Beyond it, the socket is not read. */
#define ALARM_MARGIN (4 * MIB)

/* ---- Alarms ---- */

void amqp10_watch_alarms(struct amqp10_connection *connection)
{
    struct alarms *alarms = broker_alarms(connection->base.set->broker);
    connection->is_alarmed = alarms->raised;
    connection->size_since_alarm = 0;
    if (connection->is_alarmed)
        alarms_await_clear(alarms, &connection->alarm_changed);
    else
        alarms_await_raised(alarms, &connection->alarm_changed);
}

static void on_alarm_changed(struct task *task)
{
    struct amqp10_connection *connection = CONTAINER_OF(task, struct amqp10_connection, alarm_changed);
    amqp10_watch_alarms(connection);
    HASH_EACH (session, &connection->sessions, struct amqp10_session, by_channel)
        if (!session->is_ended)
            amqp10_session_send_flow(session);
}

void amqp10_admit_publish(struct amqp10_connection *connection, size_t size)
{
    if (connection_may_publish(&connection->base))
        return;
    connection->size_since_alarm += size;
    if (!broker_alarms(connection->base.set->broker)->raised || connection->size_since_alarm > ALARM_MARGIN)
        connection_hold_publisher(&connection->base);
}

/* ---- Ending ---- */

static void end_sessions(struct amqp10_connection *connection)
{
    task_cancel(&connection->alarm_changed);
    /* All consumers stop first, so that what one requeues goes to none of the others. */
    HASH_EACH (session, &connection->sessions, struct amqp10_session, by_channel)
        receiver_cancel_all(&session->receiver);
    HASH_EACH (session, &connection->sessions, struct amqp10_session, by_channel)
        amqp10_session_destroy(session);
    hash_free(&connection->sessions);
    hash_free(&connection->transactions);
}

static void release(struct connection *base)
{
    struct amqp10_connection *connection = amqp10_connection_of(base);
    end_sessions(connection);
    bytes_free(connection->container_id);
}

static void send_close(struct amqp10_connection *connection, const struct fault *fault)
{
    HASH_EACH (session, &connection->sessions, struct amqp10_session, by_channel)
        amqp10_session_report_outcomes(session);
    if (connection->state == AMQP10_AWAITING_OPEN)
        amqp10_send_open(connection);
    struct frame_writer frame = amqp10_begin_frame(connection, 0, TYPE_CLOSE);
    write_fault(&frame.fields, fault, connection->outgoing_frame_max);
    frame_writer_end(&frame);
}

void amqp10_fail(struct amqp10_connection *connection, const struct fault *fault)
{
    struct connection *base = &connection->base;
    if (connection->state < AMQP10_AWAITING_OPEN)
        connection_drop(base, fault->err.text);
    if (base->phase >= PHASE_CLOSING)
        return;
    logger_write(fault->err.code == ERROR_FORCED_CLOSE ? LOGGER_INFO : LOGGER_ERROR,
                 "closing AMQP 1.0 connection %s: %s - %s", connection_name(base).text, fault_condition(fault),
                 fault->err.text);
    send_close(connection, fault);
    connection->state = AMQP10_AWAITING_CLOSE;
    end_sessions(connection);
    connection_begin_closing(base);
    connection_set_deadline(base, CLOSE_TIMEOUT);
    if (connection->input_ended)
        connection_drop(base, NULL);
}

static void force_close(struct client *client, const struct error *reason)
{
    amqp10_fail(amqp10_connection_of(connection_of(client)), &(struct fault){NULL, *reason});
}

static void on_timed_out(struct connection *base)
{
    struct fault fault;
    fault_set(&fault, CONDITION_RESOURCE_LIMIT, "no frame received from client within idle timeout threshold");
    send_close(amqp10_connection_of(base), &fault);
}

static void answer_close(struct amqp10_connection *connection)
{
    logger_info("closing AMQP 1.0 connection %s, as the client asked", connection_name(&connection->base).text);
    send_close(connection, NULL);
    connection_drop(&connection->base, NULL);
}

/* What was sent before the end is still carried out. */
static void on_ended(struct connection *base, const char *reason)
{
    struct amqp10_connection *connection = amqp10_connection_of(base);
    connection->input_ended = true;
    if (connection->waiting_sessions == 0)
        connection_drop(base, base->phase >= PHASE_CLOSING ? NULL : reason);
    else
        connection_set_deadline(base, LAST_WORK_TIMEOUT);
}

void amqp10_check_sessions(struct amqp10_connection *connection)
{
    if (connection->base.phase != PHASE_RUNNING)
        return;
    if (connection->input_ended && connection->waiting_sessions == 0)
        connection_drop(&connection->base, "the client closed the TCP connection");
    else if (!deferred_frames_are_full(&connection->base))
        connection_resume(&connection->base, PAUSE_FOR_BROKER);
}

static void recheck_permissions(struct client *client)
{
    HASH_EACH (session, &amqp10_connection_of(connection_of(client))->sessions, struct amqp10_session, by_channel)
        amqp10_session_recheck_permissions(session);
}

/* ---- Frames ---- */

bool amqp10_read_frame(struct amqp10_frame *frame, struct bytes frames, struct error *err)
{
    frame->whole = (struct bytes){frames.data, load_u32(frames.data)};
    frame->channel = load_u16(frames.data + 6);
    struct scanner in = scanner_of(bytes_skip(frame->whole, 4 * (size_t)frames.data[4]));
    frame->performative.type = TYPE_NONE;
    if (in.rest.size && !composite_scan(&frame->performative, &in, err))
        return false;
    frame->payload = in.rest;
    return in.rest.size == 0 || frame->performative.type == TYPE_TRANSFER ||
           error_set(err, ERROR_BAD_FRAME, "%zu bytes follow a performative other than transfer", in.rest.size);
}

/* Returns false if the frame must be offered again. */
static bool handle_frame(struct amqp10_connection *connection, const struct amqp10_frame *frame)
{
    enum composite_type type = frame->performative.type;
    struct fault fault;
    if (type == TYPE_NONE)
        return true;
    if (connection->state == AMQP10_AWAITING_CLOSE) {
        if (type == TYPE_CLOSE)
            connection_drop(&connection->base, NULL);
    } else if (connection->state != AMQP10_RUNNING) {
        amqp10_receive_handshake(connection, &frame->performative);
    } else if (type >= TYPE_BEGIN && type <= TYPE_END) {
        amqp10_session_receive(connection, frame);
    } else if (type != TYPE_CLOSE) {
        fault_set(&fault, "amqp:illegal-state", "%s is not expected on an open connection", composite_name(type));
        amqp10_fail(connection, &fault);
    } else if (connection->waiting_sessions) {
        connection_pause(&connection->base, PAUSE_FOR_BROKER);
        return false;
    } else {
        answer_close(connection);
    }
    return true;
}

size_t amqp10_dispatch(struct connection *base, struct bytes frames)
{
    struct amqp10_connection *connection = amqp10_connection_of(base);
    struct amqp10_frame frame;
    struct fault fault;
    fault.condition = NULL;
    if (!amqp10_read_frame(&frame, frames, &fault.err))
        amqp10_fail(connection, &fault);
    else if (!handle_frame(connection, &frame))
        return 0;
    return frame.whole.size;
}

static bool check_head(const struct amqp10_connection *connection, const uint8_t *head, struct fault *fault)
{
    uint32_t size = load_u32(head), body_start = 4U * head[4];
    enum frame_kind kind = connection->state < AMQP10_AWAITING_HEADER ? FRAME_KIND_SASL : FRAME_KIND_AMQP;
    if (size > connection->base.frame_max)
        return fault_set(fault, CONDITION_FRAMING, "frame size (%u bytes) > maximum frame size (%u bytes)", size,
                         connection->base.frame_max);
    if (body_start < AMQP10_FRAME_HEAD_SIZE || body_start > size)
        return fault_set(fault, CONDITION_FRAMING, "a frame of %u bytes has its body at byte %u", size, body_start);
    return head[5] == kind || fault_set(fault, CONDITION_FRAMING, "a frame of type %u is not expected here", head[5]);
}

static size_t receive(struct connection *base, struct bytes input)
{
    struct amqp10_connection *connection = amqp10_connection_of(base);
    struct fault fault;
    if (input.size < AMQP10_FRAME_HEAD_SIZE)
        return 0;
    if (connection->state == AMQP10_AWAITING_SASL_HEADER || connection->state == AMQP10_AWAITING_HEADER)
        return amqp10_receive_header(connection, input);
    /* The next frame cannot be found, so there is no waiting for an answer. */
    if (!check_head(connection, input.data, &fault)) {
        amqp10_fail(connection, &fault);
        connection_drop(base, NULL);
        return 0;
    }
    return input.size < load_u32(input.data) ? 0 : amqp10_dispatch(base, input);
}

static void add_heartbeat(struct buffer *out)
{
    amqp10_put_frame_head(buffer_extend(out, AMQP10_FRAME_HEAD_SIZE), AMQP10_FRAME_HEAD_SIZE, FRAME_KIND_AMQP, 0);
}

void amqp10_accept(const struct amqp10_server *server, struct link *link)
{
    static const struct connection_ops ops = {
        .protocol = PROTOCOL_AMQP_10,
        .name = "AMQP 1.0",
        .heartbeat_size = AMQP10_FRAME_HEAD_SIZE,
        .reporter = &amqp10_reporter,
        .receive = receive,
        .add_heartbeat = add_heartbeat,
        .release = release,
        .force_close = force_close,
        .recheck_permissions = recheck_permissions,
        .ended = on_ended,
        .timed_out = on_timed_out,
    };
    struct amqp10_connection *connection = xcalloc(1, sizeof *connection);
    connection_open(&connection->base, &ops, server->set, link);
    connection->server = server;
    connection->base.frame_max = INITIAL_FRAME_MAX;
    connection->outgoing_frame_max = AMQP10_FRAME_MAX_LOWEST;
    connection->alarm_changed.run = on_alarm_changed;
}
