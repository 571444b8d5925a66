/* What all links to the client share: splitting a delivery into frames, within the session's window. A large body is
 * not copied into the output at once, but as the client reads it, so that many connections need only one copy. */
#include <inttypes.h>

#include "protocols/amqp10/link.h"

/* The performative has the same size in every frame: handle, delivery id, tag, format, settled and more. */
enum {
    TRANSFER_FIELD_COUNT = 6,
    TRANSFER_FIELDS_SIZE = 5 + 5 + 6 + 1 + 1 + 1,
    TRANSFER_OVERHEAD = AMQP10_FRAME_HEAD_SIZE + DESCRIPTOR_SIZE + 3 + TRANSFER_FIELDS_SIZE,
};

/* Bounds what a client holds of a stream, whose consumers have no other bound than their credit. */
enum { UNSETTLED_MAX = 2 * 1024 * 1024, SECTIONS_KEPT_MAX = 4096 /* Bytes. */ };

static uint8_t *put_performative(uint8_t *at, const struct outgoing_transfer *transfer, bool has_more)
{
    at = put_u8(put_u8(put_u8(at, AMQP10_DESCRIBED), AMQP10_ULONG_SMALL), TYPE_TRANSFER);
    at = put_u8(put_u8(put_u8(at, AMQP10_LIST), TRANSFER_FIELDS_SIZE + 1), TRANSFER_FIELD_COUNT);
    at = put_u32(put_u8(at, AMQP10_UINT), transfer->link->handle);
    at = put_u32(put_u8(at, AMQP10_UINT), transfer->delivery_id);
    at = put_u32(amqp10_put_size(at, AMQP10_BINARY, sizeof(uint32_t)), transfer->delivery_id);
    at = put_u8(put_u8(at, AMQP10_UINT_ZERO), transfer->link->send_mode == SEND_SETTLED ? AMQP10_TRUE : AMQP10_FALSE);
    return put_u8(at, has_more ? AMQP10_TRUE : AMQP10_FALSE);
}

static size_t size_of(const struct outgoing_transfer *transfer)
{
    return transfer->sections.size + transfer->body.body.size;
}

static void add_frame(struct amqp10_session *session)
{
    struct outgoing_transfer *transfer = &session->outgoing;
    size_t skipped = transfer->sent_size, left = size_of(transfer) - skipped;
    size_t size = MIN(left, session->connection->outgoing_frame_max - TRANSFER_OVERHEAD);
    uint8_t *at = buffer_extend(connection_output(&session->connection->base), TRANSFER_OVERHEAD + size);
    at = amqp10_put_frame_head(at, TRANSFER_OVERHEAD + size, FRAME_KIND_AMQP, session->channel);
    at = put_performative(at, transfer, size < left);
    transfer->sent_size += size;
    session->next_outgoing_id++;
    session->remote_incoming_window--;

    struct bytes sections = buffer_bytes(&transfer->sections);
    struct bytes pieces[] = {
        {sections.data, transfer->body.position}, transfer->body.body, bytes_skip(sections, transfer->body.position)};
    for (size_t i = 0; i < LENGTH(pieces) && size > 0; i++) {
        struct bytes rest = bytes_skip(pieces[i], MIN(skipped, pieces[i].size));
        skipped -= pieces[i].size - rest.size;
        rest.size = MIN(rest.size, size);
        at = put_bytes(at, rest);
        size -= rest.size;
    }
}

static void end_transfer(struct outgoing_transfer *transfer)
{
    message_release(transfer->message);
    transfer->message = NULL;
    transfer->link = NULL;
    if (transfer->sections.capacity > SECTIONS_KEPT_MAX)
        buffer_free(&transfer->sections);
}

/* If the socket is what lacks room, the session is told when that has passed. */
static bool has_room(struct amqp10_session *session)
{
    struct connection *connection = &session->connection->base;
    if (session->remote_incoming_window == 0 || !link_congested(connection->link))
        return session->remote_incoming_window > 0;
    list_add(&connection->drain_waiters, &session->send.link);
    return false;
}

static void continue_transfer(struct amqp10_session *session)
{
    struct outgoing_transfer *transfer = &session->outgoing;
    while (transfer->sent_size < size_of(transfer) && has_room(session))
        add_frame(session);
    if (transfer->sent_size == size_of(transfer))
        end_transfer(transfer);
}

static bool must_block(const struct amqp10_session *session)
{
    return session->fault || session->outgoing.link || session->remote_incoming_window == 0 ||
           session->receiver.unacked.count >= UNSETTLED_MAX;
}

struct buffer *amqp10_begin_delivery(struct amqp10_link *link)
{
    link->session->outgoing.sections.size = 0;
    return &link->session->outgoing.sections;
}

bool amqp10_send_delivery(struct amqp10_link *link, uint64_t tag, struct amqp10_body_place body,
                          struct message *message)
{
    struct amqp10_session *session = link->session;
    struct outgoing_transfer *transfer = &session->outgoing;
    transfer->body = body;
    if (link->message_size_max && size_of(transfer) > link->message_size_max) {
        struct fault fault;
        fault_set(&fault, CONDITION_MESSAGE_SIZE, "message size (%zu bytes) > maximum message size (%" PRIu64 " bytes)",
                  size_of(transfer), link->message_size_max);
        /* The next delivery would show a gap in the ids. */
        amqp10_session_raise(session, &fault);
        return false;
    }
    transfer->link = link;
    transfer->delivery_id = (uint32_t)(tag - 1);
    transfer->message = message ? message_hold(message) : NULL;
    transfer->sent_size = 0;
    link->delivery_count++;
    link->credit--;
    add_frame(session);
    continue_transfer(session);
    session->receiver.is_blocked = must_block(session);
    return true;
}

/* A flow tells how many deliveries have been sent, so it must not overtake the end of one. */
void amqp10_send_due(struct amqp10_session *session)
{
    if (session->fault)
        return;
    if (session->outgoing.link)
        continue_transfer(session);
    LIST_EACH (link, &session->due_links, struct amqp10_link, in_due) {
        bool has_more = link->kind->send_next != NULL;
        while (has_more && !session->fault && !session->outgoing.link && has_room(session))
            has_more = link->kind->send_next(link);
        if (session->outgoing.link == link)
            continue;
        if (link->flow_due)
            amqp10_link_send_flow(link);
        link->flow_due = false;
        if (!has_more)
            list_remove(&link->in_due);
    }
    receiver_set_blocked(&session->receiver, must_block(session));
}

static void send_soon(struct amqp10_session *session)
{
    task_cancel(&session->send);
    loop_defer(amqp10_loop(session), &session->send);
}

void amqp10_link_mark_due(struct amqp10_link *link)
{
    list_add(&link->session->due_links, &link->in_due);
    send_soon(link->session);
}

void amqp10_link_answer_flow(struct amqp10_link *link)
{
    if (link->drains) {
        link->delivery_count += link->credit;
        link->credit = 0;
    }
    link->answer_due = false;
    link->flow_due = true;
    list_add(&link->session->due_links, &link->in_due);
}

void amqp10_link_stop_sending(struct amqp10_link *link)
{
    list_remove(&link->in_due);
    if (link->session->outgoing.link == link)
        end_transfer(&link->session->outgoing);
    /* Its deliveries may also have been what blocked the session. */
    send_soon(link->session);
}
