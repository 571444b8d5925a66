#include "protocols/amqp10/link.h"

#include "core/base/logger.h"

enum { LINK_NAME_SIZE_MAX = 4096 };

static struct bytes key_of(const uint32_t *handle)
{
    return (struct bytes){(const uint8_t *)handle, sizeof *handle};
}

struct amqp10_link *amqp10_link_find(struct amqp10_session *session, uint32_t handle)
{
    if (!session->last_link || session->last_link->handle != handle)
        session->last_link = HASH_FIND(&session->links, key_of(&handle), struct amqp10_link, by_handle);
    return session->last_link;
}

/* ---- Flow control ---- */

void amqp10_link_send_flow(struct amqp10_link *link)
{
    struct frame_writer frame = amqp10_session_begin_flow(link->session);
    write_uint(&frame.fields, link->handle);
    write_uint(&frame.fields, link->delivery_count);
    write_uint(&frame.fields, link->credit);
    if (link->is_outgoing) {
        write_uint(&frame.fields, link->counted ? (uint32_t)MIN(queue_count(link->counted).ready, UINT32_MAX) : 0);
        write_flag(&frame.fields, link->drains);
    }
    frame_writer_end(&frame);
}

void amqp10_link_receive_flow(struct amqp10_link *link, const struct composite *flow)
{
    bool echoes = composite_flag(flow, FLOW_ECHO);
    if (!link->is_outgoing) {
        if (echoes)
            amqp10_link_send_flow(link);
        return;
    }
    if (amqp10_map_find(composite_bytes(flow, FLOW_PROPERTIES), BYTES("txn-id")).code != AMQP10_NULL) {
        struct fault fault;
        fault_set(&fault, "amqp:not-implemented", "transactional acquisition is not supported");
        amqp10_link_fail(link, &fault);
        return;
    }
    if (composite_has(flow, FLOW_CREDIT)) {
        uint32_t credit = composite_uint(flow, FLOW_CREDIT, 0);
        uint32_t in_flight = link->delivery_count - composite_uint(flow, FLOW_DELIVERY_COUNT, 0);
        link->credit = in_flight > INT32_MAX ? credit : credit - MIN(in_flight, credit);
    }
    link->drains = composite_flag(flow, FLOW_DRAIN);
    link->answer_due |= echoes || link->drains;
    link->kind->note_flow(link);
}

/* ---- Ending ---- */

void amqp10_link_report_outcomes(struct amqp10_link *link)
{
    if (link->state == LINK_ATTACHED && link->kind->report_outcomes)
        link->kind->report_outcomes(link);
}

static void release(struct amqp10_link *link)
{
    if (link->state == LINK_DETACHED)
        return;
    link->state = LINK_DETACHED;
    amqp10_abandon_wait(link);
    amqp10_link_stop_sending(link);
    amqp10_transaction_drop(link->session->connection, amqp10_link_unfinished_transaction(link));
    amqp10_link_drop_payload(link);
    if (link->kind->release)
        link->kind->release(link);
    amqp10_node_release(link);
    task_cancel(&link->raise_fault);
    bytes_free(link->attach_frame);
    link->attach_frame = (struct bytes){0};
}

void amqp10_link_destroy(struct amqp10_link *link)
{
    release(link);
    hash_remove(&link->session->links, &link->by_handle);
    link->session->last_link = NULL;
    bytes_free(link->name);
    bytes_free(link->address);
    bytes_free(link->filter);
    free(link->fault);
    free(link);
}

static void send_detach(struct amqp10_link *link, bool is_closed, const struct fault *fault)
{
    struct frame_writer frame = amqp10_session_frame(link->session, TYPE_DETACH);
    write_uint(&frame.fields, link->handle);
    write_flag(&frame.fields, is_closed);
    write_fault(&frame.fields, fault, link->session->connection->outgoing_frame_max);
    frame_writer_end(&frame);
}

void amqp10_link_answer_detach(struct amqp10_link *link, bool is_closed)
{
    amqp10_link_report_outcomes(link);
    if (link->state != LINK_DETACHED)
        send_detach(link, is_closed, NULL);
    amqp10_link_destroy(link);
}

/* Only the frame was checked when it arrived, so this can fail for its terminus. */
static bool read_request(const struct amqp10_link *link, struct attach_request *request, struct error *err)
{
    struct scanner in = scanner_of(link->attach_frame);
    return composite_scan(&request->attach, &in, err) &&
           composite_open(&request->terminus, &request->attach, link->is_outgoing ? ATTACH_SOURCE : ATTACH_TARGET, err);
}

static void send_attach(struct amqp10_link *link, const struct composite *attach, struct attach_reply reply)
{
    struct frame_writer frame = amqp10_session_frame(link->session, TYPE_ATTACH);
    write_encoded(&frame.fields, composite_encoded(attach, ATTACH_NAME));
    write_uint(&frame.fields, link->handle);
    write_flag(&frame.fields, !link->is_outgoing);
    write_ubyte(&frame.fields, (uint8_t)link->send_mode);
    write_ubyte(&frame.fields, link->settles_second ? RECEIVE_SECOND : RECEIVE_FIRST);
    write_encoded(&frame.fields, link->is_outgoing ? reply.terminus : composite_encoded(attach, ATTACH_SOURCE));
    write_encoded(&frame.fields, link->is_outgoing ? composite_encoded(attach, ATTACH_TARGET) : reply.terminus);
    write_nulls(&frame.fields, 2);
    if (link->is_outgoing) {
        write_uint(&frame.fields, link->delivery_count);
        write_encoded(&frame.fields, composite_encoded(attach, ATTACH_MESSAGE_SIZE_MAX));
    } else {
        write_nulls(&frame.fields, 1);
        write_ulong(&frame.fields, link->message_size_max);
    }
    if (reply.capabilities.size)
        write_symbols(&frame.fields, reply.capabilities);
    else
        write_nulls(&frame.fields, 1);
    write_nulls(&frame.fields, 1);
    write_encoded(&frame.fields, reply.echoes_properties ? composite_encoded(attach, ATTACH_PROPERTIES) : BYTES(""));
    frame_writer_end(&frame);
}

/* A link is refused by an attach without the broker's terminus, and then a detach. */
void amqp10_link_fail(struct amqp10_link *link, const struct fault *fault)
{
    struct amqp10_session *session = link->session;
    if (fault_ends_session(fault)) {
        amqp10_session_fail(session, fault);
        return;
    }
    logger_limited(LOGGER_WARNING, "%s link '%.*s' of AMQP 1.0 connection %s: %s - %s",
                   link->state == LINK_ATTACHING ? "refusing" : "detaching", BYTES_ARGS(link->name),
                   connection_name(&session->connection->base).text, fault_condition(fault), fault->err.text);
    if (link->state == LINK_ATTACHING) {
        struct attach_request request;
        read_request(link, &request, &(struct error){0});
        send_attach(link, &request.attach, (struct attach_reply){0});
    }
    amqp10_link_report_outcomes(link);
    send_detach(link, true, fault);
    release(link);
}

static void raise_fault(struct task *task)
{
    struct amqp10_link *link = CONTAINER_OF(task, struct amqp10_link, raise_fault);
    struct fault fault = *link->fault;
    amqp10_link_fail(link, &fault);
}

void amqp10_link_raise(struct amqp10_link *link, const struct fault *fault)
{
    if (link->state == LINK_DETACHED)
        return;
    if (fault_ends_session(fault)) {
        amqp10_session_raise(link->session, fault);
        return;
    }
    if (link->fault)
        return;
    link->fault = memcpy(xmalloc(sizeof *fault), fault, sizeof *fault);
    loop_defer(amqp10_loop(link->session), &link->raise_fault);
}

/* ---- Attaching ---- */

void amqp10_link_accept(struct amqp10_link *link, const struct attach_request *request, struct attach_reply reply)
{
    if (reply.terminus.size == 0)
        reply.terminus = composite_encoded(&request->attach, link->is_outgoing ? ATTACH_SOURCE : ATTACH_TARGET);
    send_attach(link, &request->attach, reply);
    link->state = LINK_ATTACHED;
    if (!link->is_outgoing)
        amqp10_link_renew_credit(link);
}

static bool check_request(const struct amqp10_link *link, const struct attach_request *request, struct error *err)
{
    const struct composite *attach = &request->attach;
    enum composite_type type = request->terminus.type;
    if (composite_bytes(attach, ATTACH_NAME).size > LINK_NAME_SIZE_MAX)
        return error_set(err, ERROR_SYNTAX, "a link's name may have at most %d bytes", LINK_NAME_SIZE_MAX);
    if (composite_number(attach, ATTACH_SEND_MODE, 0) > SEND_MIXED ||
        composite_number(attach, ATTACH_RECEIVE_MODE, 0) > RECEIVE_SECOND)
        return error_set(err, ERROR_SYNTAX, "the link has an unknown settle mode");
    if (composite_bytes(attach, ATTACH_UNSETTLED).size || composite_flag(attach, ATTACH_INCOMPLETE_UNSETTLED))
        return error_set(err, ERROR_UNSUPPORTED, "Link recovery not supported");
    if (link->is_outgoing)
        return type == TYPE_SOURCE || error_set(err, ERROR_SYNTAX, "a receiver needs a source");
    return type == TYPE_TARGET || type == TYPE_COORDINATOR || error_set(err, ERROR_SYNTAX, "a sender needs a target");
}

static void try_attach(struct amqp10_link *link)
{
    struct attach_request request;
    struct fault fault = {0};
    if (!read_request(link, &request, &fault.err) || !check_request(link, &request, &fault.err) ||
        !link->kind->attach(link, &request, &fault)) {
        if (!amqp10_awaits_access(link, &fault, try_attach))
            amqp10_link_fail(link, &fault);
    } else if (link->state == LINK_ATTACHED) {
        bytes_free(link->attach_frame);
        link->attach_frame = (struct bytes){0};
    }
}

void amqp10_link_continue_attach(struct amqp10_link *link)
{
    if (request_failed(&link->session->request))
        amqp10_link_fail(link, &(struct fault){NULL, link->session->request.err});
    else
        try_attach(link);
}

static const struct link_kind *choose_kind(const struct composite *attach)
{
    bool is_outgoing = composite_flag(attach, ATTACH_IS_RECEIVER);
    struct composite terminus;
    bool is_valid = composite_open(&terminus, attach, is_outgoing ? ATTACH_SOURCE : ATTACH_TARGET, &(struct error){0});
    if (is_valid && !is_outgoing && terminus.type == TYPE_COORDINATOR)
        return &amqp10_coordinator;
    if (is_valid && bytes_equal(composite_bytes(&terminus, TERMINUS_ADDRESS), MANAGEMENT_ADDRESS))
        return is_outgoing ? &amqp10_responses : &amqp10_requests;
    return is_outgoing ? &amqp10_consumer : &amqp10_publisher;
}

static struct amqp10_link *create(struct amqp10_session *session, const struct amqp10_frame *frame)
{
    const struct composite *attach = &frame->performative;
    const struct link_kind *kind = choose_kind(attach);
    struct bytes name = composite_bytes(attach, ATTACH_NAME);
    struct amqp10_link *link = xcalloc(1, kind->size);
    *link = (struct amqp10_link){
        .kind = kind,
        .session = session,
        .handle = composite_uint(attach, ATTACH_HANDLE, 0),
        .is_outgoing = composite_flag(attach, ATTACH_IS_RECEIVER),
        .name = bytes_copy((struct bytes){name.data, MIN(name.size, LINK_NAME_SIZE_MAX)}),
        .attach_frame = bytes_copy(bytes_skip(frame->whole, 4 * (size_t)frame->whole.data[4])),
        .send_mode = (enum send_mode)MIN(composite_number(attach, ATTACH_SEND_MODE, SEND_MIXED), SEND_MIXED),
        .settles_second = composite_number(attach, ATTACH_RECEIVE_MODE, RECEIVE_FIRST) == RECEIVE_SECOND,
        .raise_fault.run = raise_fault,
    };
    if (link->is_outgoing) {
        link->send_mode = link->send_mode == SEND_SETTLED ? SEND_SETTLED : SEND_UNSETTLED;
        link->message_size_max = composite_number(attach, ATTACH_MESSAGE_SIZE_MAX, 0);
    } else {
        link->delivery_count = composite_uint(attach, ATTACH_DELIVERY_COUNT, 0);
        link->message_size_max = session->connection->base.set->max_message_size;
    }
    hash_add(&session->links, &link->by_handle, key_of(&link->handle));
    return link;
}

bool amqp10_link_attach(struct amqp10_session *session, const struct amqp10_frame *frame, struct fault *fault)
{
    uint32_t handle = composite_uint(&frame->performative, ATTACH_HANDLE, 0);
    struct amqp10_link *former = amqp10_link_find(session, handle);
    if (handle > session->handle_max)
        return fault_set(fault, CONDITION_FRAMING, "link handle value (%u) exceeds maximum link handle value (%u)",
                         handle, session->handle_max);
    if (former && former->state != LINK_DETACHED)
        return fault_set(fault, "amqp:session:handle-in-use", "link handle %u is in use", handle);
    /* Not every client answers the broker's detach. */
    if (former)
        amqp10_link_destroy(former);
    try_attach(create(session, frame));
    return true;
}
