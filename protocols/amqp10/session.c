#include "protocols/amqp10/session.h"

#include "core/base/logger.h"
#include "protocols/amqp10/link.h"

/* Frames. Link credit and the socket bound what a client sends, so the window only has to stay out of the way. */
enum { INCOMING_WINDOW = 65536, OUTGOING_WINDOW = INT32_MAX };

static struct bytes key_of(const uint16_t *channel)
{
    return (struct bytes){(const uint8_t *)channel, sizeof *channel};
}

struct amqp10_session *amqp10_session_find(const struct amqp10_connection *connection, uint16_t channel)
{
    return HASH_FIND(&connection->sessions, key_of(&channel), struct amqp10_session, by_channel);
}

static struct amqp10_session *find(struct amqp10_connection *connection, uint16_t channel)
{
    if (!connection->last_session || connection->last_session->channel != channel)
        connection->last_session = amqp10_session_find(connection, channel);
    return connection->last_session;
}

/* ---- Waiting ---- */

static void stop_waiting(struct amqp10_session *session)
{
    request_cancel(&session->request);
    session->connection->waiting_sessions -= session->is_waiting;
    session->is_waiting = false;
    session->waiting_link = NULL;
    if (session->connection->renewing == session)
        session->connection->renewing = NULL;
}

static struct deferred_frames *find_waiting(struct connection *base, uint16_t channel)
{
    struct amqp10_session *session = find(amqp10_connection_of(base), channel);
    return session && session->is_waiting ? &session->deferred : NULL;
}

static void end_wait(struct task *task)
{
    static const struct replay_ops ops = {amqp10_dispatch, find_waiting};
    struct amqp10_session *session = CONTAINER_OF(task, struct amqp10_session, request.done);
    struct amqp10_connection *connection = session->connection;
    struct amqp10_link *link = session->waiting_link;
    uint16_t channel = session->channel;
    struct deferred_frames frames = deferred_frames_take(&session->deferred, &connection->base);
    stop_waiting(session);
    amqp10_client(session)->session_began = session->began;
    if (link && session->finish)
        session->finish(link);
    deferred_frames_replay(frames, &connection->base, channel, &ops);
    amqp10_check_sessions(connection);
}

struct request *amqp10_wait(struct amqp10_link *link, void (*finish)(struct amqp10_link *link))
{
    struct amqp10_session *session = link->session;
    assert(!session->is_waiting);
    session->is_waiting = true;
    session->connection->waiting_sessions++;
    session->request = (struct request){.done.run = end_wait};
    session->waiting_link = link;
    session->finish = finish;
    return &session->request;
}

bool amqp10_check_started(struct amqp10_link *link, bool started, struct fault *fault)
{
    if (started)
        return true;
    *fault = (struct fault){NULL, link->session->request.err};
    stop_waiting(link->session);
    return false;
}

bool amqp10_awaits_access(struct amqp10_link *link, const struct fault *fault, void (*retry)(struct amqp10_link *link))
{
    if (fault->err.code != ERROR_PENDING)
        return false;
    client_await_access(amqp10_client(link->session), &amqp10_wait(link, retry)->done);
    return true;
}

/* The deferred frames are still handled, later in this turn. */
void amqp10_abandon_wait(struct amqp10_link *link)
{
    struct amqp10_session *session = link->session;
    if (session->waiting_link != link)
        return;
    stop_waiting(session);
    request_complete(amqp10_wait(link, NULL), amqp10_loop(session));
    session->waiting_link = NULL;
}

/* ---- Ending ---- */

void amqp10_session_report_outcomes(struct amqp10_session *session)
{
    HASH_EACH (link, &session->links, struct amqp10_link, by_handle)
        amqp10_link_report_outcomes(link);
}

/* Closing the receiver first requeues its deliveries as those of a lost consumer. */
static void release(struct amqp10_session *session)
{
    receiver_cancel_all(&session->receiver);
    amqp10_transactions_forget(session);
    receiver_close(&session->receiver);
    session->is_ended = true;
    HASH_EACH (link, &session->links, struct amqp10_link, by_handle)
        amqp10_link_destroy(link);
    hash_free(&session->links);
    amqp10_dispositions_close(session);
    task_cancel(&session->send);
    task_cancel(&session->raise_fault);
    buffer_free(&session->outgoing.sections);
}

void amqp10_session_destroy(struct amqp10_session *session)
{
    struct amqp10_connection *connection = session->connection;
    release(session);
    stop_waiting(session);
    deferred_frames_free(&session->deferred, &connection->base);
    hash_remove(&connection->sessions, &session->by_channel);
    connection->last_session = NULL;
    free(session->fault);
    free(session);
}

static void send_end(struct amqp10_session *session, const struct fault *fault)
{
    amqp10_session_report_outcomes(session);
    struct frame_writer frame = amqp10_session_frame(session, TYPE_END);
    write_fault(&frame.fields, fault, session->connection->outgoing_frame_max);
    frame_writer_end(&frame);
}

void amqp10_session_fail(struct amqp10_session *session, const struct fault *fault)
{
    logger_error("ending session %u of AMQP 1.0 connection %s: %s - %s", session->channel,
                 connection_name(&session->connection->base).text, fault_condition(fault), fault->err.text);
    send_end(session, fault);
    release(session);
}

static void raise_fault(struct task *task)
{
    struct amqp10_session *session = CONTAINER_OF(task, struct amqp10_session, raise_fault);
    amqp10_session_fail(session, session->fault);
}

void amqp10_session_raise(struct amqp10_session *session, const struct fault *fault)
{
    if (session->fault || session->is_ended)
        return;
    session->fault = memcpy(xmalloc(sizeof *fault), fault, sizeof *fault);
    session->receiver.is_blocked = true;
    loop_defer(amqp10_loop(session), &session->raise_fault);
}

void amqp10_session_recheck_permissions(struct amqp10_session *session)
{
    receiver_recheck_permissions(&session->receiver);
    HASH_EACH (link, &session->links, struct amqp10_link, by_handle)
        if (link->state == LINK_ATTACHED && link->kind->recheck_permissions)
            link->kind->recheck_permissions(link);
}

/* ---- Flow control ---- */

static void renew_window(struct amqp10_session *session, struct list_writer *fields)
{
    session->incoming_window = session->connection->is_alarmed ? 0 : INCOMING_WINDOW;
    write_uint(fields, session->incoming_window);
}

struct frame_writer amqp10_session_begin_flow(struct amqp10_session *session)
{
    struct frame_writer frame = amqp10_session_frame(session, TYPE_FLOW);
    write_uint(&frame.fields, session->next_incoming_id);
    renew_window(session, &frame.fields);
    write_uint(&frame.fields, session->next_outgoing_id);
    write_uint(&frame.fields, OUTGOING_WINDOW);
    return frame;
}

void amqp10_session_send_flow(struct amqp10_session *session)
{
    struct frame_writer frame = amqp10_session_begin_flow(session);
    frame_writer_end(&frame);
}

static struct amqp10_link *require_link(struct amqp10_session *session, uint32_t handle, struct fault *fault)
{
    struct amqp10_link *link = amqp10_link_find(session, handle);
    if (!link)
        fault_set(fault, "amqp:session:unattached-handle", "Unattached link handle: %u", handle);
    return link;
}

static bool receive_flow(struct amqp10_session *session, const struct composite *flow, struct fault *fault)
{
    uint32_t expected = composite_uint(flow, FLOW_NEXT_INCOMING_ID, 0),
             in_flight = session->next_outgoing_id - expected;
    uint32_t window = composite_uint(flow, FLOW_INCOMING_WINDOW, 0);
    if (in_flight > INT32_MAX)
        return fault_set(fault, "amqp:session:window-violation",
                         "next-incoming-id from FLOW (%u) leads next-outgoing-id (%u)", expected,
                         session->next_outgoing_id);
    session->remote_incoming_window = window - MIN(in_flight, window);
    session->next_incoming_id = composite_uint(flow, FLOW_NEXT_OUTGOING_ID, 0);
    session->remote_outgoing_window = composite_uint(flow, FLOW_OUTGOING_WINDOW, 0);
    amqp10_send_due(session);
    if (!composite_has(flow, FLOW_HANDLE)) {
        if (composite_flag(flow, FLOW_ECHO))
            amqp10_session_send_flow(session);
        return true;
    }
    struct amqp10_link *link = require_link(session, composite_uint(flow, FLOW_HANDLE, 0), fault);
    if (link && link->state == LINK_ATTACHED)
        amqp10_link_receive_flow(link, flow);
    return link != NULL;
}

static bool receive_transfer(struct amqp10_session *session, const struct amqp10_frame *frame, struct fault *fault)
{
    session->next_incoming_id++;
    session->remote_outgoing_window -= session->remote_outgoing_window > 0;
    session->incoming_window -= session->incoming_window > 0;
    if (session->incoming_window <= INCOMING_WINDOW / 2 && !session->connection->is_alarmed)
        amqp10_session_send_flow(session);
    struct amqp10_link *link = require_link(session, composite_uint(&frame->performative, TRANSFER_HANDLE, 0), fault);
    if (link && link->state == LINK_ATTACHED)
        amqp10_link_receive_transfer(link, frame);
    else if (link)
        amqp10_transaction_drop_frame(session->connection, &frame->performative);
    return link != NULL;
}

/* ---- Frames ---- */

static void on_send(struct task *task)
{
    amqp10_send_due(CONTAINER_OF(task, struct amqp10_session, send));
}

static void begin(struct amqp10_connection *connection, uint16_t channel, const struct composite *begin)
{
    struct amqp10_session *session = xmalloc(sizeof *session);
    *session = (struct amqp10_session){
        .connection = connection,
        .channel = channel,
        .began = ++connection->base.client.sessions_begun,
        .base = {&connection->base.client, &connection->base, .number = channel},
        .handle_max = MIN(composite_uint(begin, BEGIN_HANDLE_MAX, UINT32_MAX), connection->server->link_max - 1),
        .next_incoming_id = composite_uint(begin, BEGIN_NEXT_OUTGOING_ID, 0),
        .remote_incoming_window = composite_uint(begin, BEGIN_INCOMING_WINDOW, 0),
        .remote_outgoing_window = composite_uint(begin, BEGIN_OUTGOING_WINDOW, 0),
        .send.run = on_send,
        .raise_fault.run = raise_fault,
    };
    receiver_init(&session->receiver, &session->base, &amqp10_receiver_ops);
    list_init(&session->due_links);
    amqp10_dispositions_init(session);
    hash_add(&connection->sessions, &session->by_channel, key_of(&session->channel));
    connection->channel_end = MAX(connection->channel_end, channel + 1U);
    amqp10_send_due(session);

    struct frame_writer frame = amqp10_session_frame(session, TYPE_BEGIN);
    write_ushort(&frame.fields, channel);
    write_uint(&frame.fields, session->next_outgoing_id);
    renew_window(session, &frame.fields);
    write_uint(&frame.fields, OUTGOING_WINDOW);
    write_uint(&frame.fields, session->handle_max);
    frame_writer_end(&frame);
}

static void receive_without_session(struct amqp10_connection *connection, const struct amqp10_frame *frame)
{
    struct fault fault;
    if (frame->channel > connection->channel_max) {
        fault_set(&fault, CONDITION_FRAMING, "channel number (%u) exceeds maximum channel number (%u)", frame->channel,
                  connection->channel_max);
    } else if (frame->performative.type != TYPE_BEGIN || composite_has(&frame->performative, BEGIN_REMOTE_CHANNEL)) {
        fault_set(&fault, "amqp:illegal-state", "%s on channel %u, which has no session",
                  composite_name(frame->performative.type), frame->channel);
    } else {
        begin(connection, frame->channel, &frame->performative);
        return;
    }
    amqp10_fail(connection, &fault);
}

static void receive_detach(struct amqp10_session *session, const struct composite *detach)
{
    struct amqp10_link *link = amqp10_link_find(session, composite_uint(detach, DETACH_HANDLE, 0));
    /* As in RabbitMQ, a second detach does no harm. */
    if (link)
        amqp10_link_answer_detach(link, composite_flag(detach, DETACH_CLOSED));
}

/* Returns false for a fault of the session. If it returns true, the session may have failed already. */
static bool handle_frame(struct amqp10_session *session, const struct amqp10_frame *frame, struct fault *fault)
{
    switch (frame->performative.type) {
    case TYPE_TRANSFER:
        return receive_transfer(session, frame, fault);
    case TYPE_DISPOSITION:
        return amqp10_receive_disposition(session, &frame->performative, fault);
    case TYPE_FLOW:
        return receive_flow(session, &frame->performative, fault);
    case TYPE_ATTACH:
        return amqp10_link_attach(session, frame, fault);
    case TYPE_DETACH:
        receive_detach(session, &frame->performative);
        return true;
    default:
        return error_set(&fault->err, ERROR_BAD_STATE, "channel %u has a session already", session->channel);
    }
}

void amqp10_session_receive(struct amqp10_connection *connection, const struct amqp10_frame *frame)
{
    struct amqp10_session *session = find(connection, frame->channel);
    struct fault fault;
    fault.condition = NULL;
    if (!session) {
        receive_without_session(connection, frame);
    } else if (session->is_waiting) {
        deferred_frames_add(&session->deferred, &connection->base, frame->whole);
        if (deferred_frames_are_full(&connection->base))
            connection_pause(&connection->base, PAUSE_FOR_BROKER);
    } else if (frame->performative.type == TYPE_END) {
        if (!session->is_ended)
            send_end(session, NULL);
        amqp10_session_destroy(session);
    } else if (session->is_ended) {
        amqp10_transaction_drop_frame(connection, &frame->performative);
    } else {
        connection->base.client.session_began = session->began;
        if (handle_frame(session, frame, &fault))
            return;
        amqp10_transaction_drop_frame(connection, &frame->performative);
        amqp10_session_fail(session, &fault);
    }
}
